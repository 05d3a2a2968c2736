//! All that a decision about a run depends on, beside the run itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::node::v1::RuntimeClass;
use kube::Resource;
use kube::core::DeserializeGuard;
use sandboxrun_api::plan::PolicyRevision;
use sandboxrun_api::{RunSpec, SandboxPolicy, runtime_class};

use super::admission_check::{self, Admission};
use super::network_policy_check::NetworkPolicyError;

#[derive(Clone, Debug)]
pub struct ClusterState {
    pub policies: BTreeMap<String, Policy>,
    pub runtime_classes: BTreeMap<String, ClassKind>,
    /// Whether the NetworkPolicies of the sandbox namespace keep it closed.
    pub network_policies: Result<(), NetworkPolicyError>,
    pub admission: Admission,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClassKind {
    VirtualMachine,
    Other,
}

impl From<&RuntimeClass> for ClassKind {
    fn from(class: &RuntimeClass) -> Self {
        if runtime_class::is_virtual_machine(class) { Self::VirtualMachine } else { Self::Other }
    }
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub revision: PolicyRevision,
    pub read: Result<Arc<SandboxPolicy>, PolicyError>,
}

/// Why a run cannot use its policy.
#[derive(Clone, Debug, thiserror::Error)]
pub enum PolicyError {
    #[error("there is no SandboxPolicy {0:?}; set spec.policyName to one that `kubectl get sandboxpolicies` lists")]
    Missing(String),
    #[error("policy {policy:?} cannot be read; mend it, or upgrade the controller: {cause}")]
    Unreadable { policy: String, cause: String },
    #[error("policy {0:?} is suspended; ask its owner when it returns")]
    Suspended(String),
    #[error("policy {policy:?} has revoked {requester:?}; ask its owner why")]
    Revoked { policy: String, requester: String },
}

/// Policies are compared by revision, so that a write of a policy's status wakes no run.
impl PartialEq for Policy {
    fn eq(&self, other: &Self) -> bool {
        self.revision == other.revision
    }
}

/// Policies are read through a guard, because a malformed one must not stop the watch of all.
impl From<&DeserializeGuard<SandboxPolicy>> for Policy {
    fn from(guarded: &DeserializeGuard<SandboxPolicy>) -> Self {
        let revision = PolicyRevision::of(guarded.meta());
        let read = match &guarded.0 {
            Ok(policy) => Ok(Arc::new(policy.clone())),
            Err(invalid) => {
                Err(PolicyError::Unreadable { policy: revision.name.clone(), cause: invalid.error.clone() })
            }
        };
        Self { revision, read }
    }
}

impl Default for ClusterState {
    fn default() -> Self {
        Self {
            policies: BTreeMap::new(),
            runtime_classes: BTreeMap::new(),
            network_policies: Ok(()),
            admission: Admission::Unknown,
        }
    }
}

impl ClusterState {
    /// Returns the policies that can be read.
    pub fn policies(&self) -> impl Iterator<Item = &SandboxPolicy> {
        self.policies.values().filter_map(|policy| policy.read.as_deref().ok())
    }

    pub fn policy(&self, name: &str) -> Result<&Arc<SandboxPolicy>, PolicyError> {
        let policy = self.policies.get(name).ok_or_else(|| PolicyError::Missing(name.into()))?;
        policy.read.as_ref().map_err(Clone::clone)
    }

    /// The run's policy, unless it is suspended or has revoked the run's requester.
    pub fn policy_for(&self, run: &RunSpec) -> Result<&SandboxPolicy, PolicyError> {
        let policy = self.policy(run.policy())?;
        if policy.spec.suspend {
            return Err(PolicyError::Suspended(run.policy().into()));
        }
        match run.requester.as_ref().filter(|requester| policy.spec.revoked.contains(requester)) {
            Some(requester) => Err(PolicyError::Revoked { policy: run.policy().into(), requester: requester.clone() }),
            None => Ok(policy),
        }
    }

    /// Why no run at all may be dispatched.
    pub fn dispatch_blocked(&self) -> Option<String> {
        if let Err(error) = &self.network_policies {
            return Some(error.to_string());
        }
        (self.admission == Admission::Open).then(|| admission_check::OPEN.to_owned())
    }

    pub fn missing_class(&self, policy: &SandboxPolicy) -> Option<String> {
        let class = policy.spec.isolation.runtime_class_name.as_deref()?;
        if self.runtime_classes.contains_key(class) {
            return None;
        }
        Some(runtime_class::missing(class, self.runtime_classes.keys()))
    }

    /// A class that the watch has yet to show counts as one, since a pod that is too large does no harm.
    pub fn is_virtual_machine(&self, class: &str) -> bool {
        self.runtime_classes.get(class) != Some(&ClassKind::Other)
    }
}
