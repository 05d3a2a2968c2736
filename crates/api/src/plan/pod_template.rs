//! All that a pod is made from.

use serde::{Deserialize, Serialize};

use super::limits::ResolvedLimits;
use crate::{Isolation, Runtime, SandboxPolicy, Scheduling};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodTemplate {
    #[serde(rename = "origin")]
    pub policy: PolicyRevision,
    pub runtime: Runtime,
    pub isolation: Isolation,
    pub scheduling: Scheduling,
    pub cpu_millis: u64,
    pub memory_bytes: u64,
    pub scratch_bytes: u64,
    /// The pod gets the label by which a NetworkPolicy lets it reach the proxy.
    pub proxy: bool,
}

/// One version of one policy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyRevision {
    pub name: String,
    pub uid: String,
    pub generation: i64,
}

impl PolicyRevision {
    pub fn of(policy: &kube::core::ObjectMeta) -> Self {
        Self {
            name: policy.name.clone().unwrap_or_default(),
            uid: policy.uid.clone().unwrap_or_default(),
            generation: policy.generation.unwrap_or_default(),
        }
    }
}

impl PodTemplate {
    pub fn new(policy: &SandboxPolicy, runtime: &Runtime, limits: &ResolvedLimits, proxy: bool) -> Self {
        Self {
            policy: PolicyRevision::of(&policy.metadata),
            runtime: Runtime { installed: Vec::new(), ..runtime.clone() },
            isolation: policy.spec.isolation.clone(),
            scheduling: policy.spec.scheduling.clone(),
            cpu_millis: limits.cpu_millis,
            memory_bytes: limits.memory_bytes,
            scratch_bytes: limits.scratch_bytes,
            proxy,
        }
    }

    /// Returns whether a pod of one template can serve a run of the other. The policy's generation and the sizes of
    /// its pools make no difference.
    pub fn is_same_pod(&self, other: &Self) -> bool {
        // These fields are compared first only because the full comparison has to copy both templates.
        let may_be_same = self.policy.uid == other.policy.uid
            && self.runtime.name == other.runtime.name
            && self.cpu_millis == other.cpu_millis
            && self.memory_bytes == other.memory_bytes
            && self.proxy == other.proxy;

        may_be_same && self.without_generation_and_pools() == other.without_generation_and_pools()
    }

    fn without_generation_and_pools(&self) -> Self {
        let mut template = self.clone();
        template.policy.generation = 0;
        template.runtime = self.runtime.without_pools();
        template
    }

    /// Returns the template and the size of each pool that a policy asks for.
    pub fn pools(policy: &SandboxPolicy) -> Vec<(Self, u32)> {
        let limits = ResolvedLimits::defaults(&policy.spec.limits);
        let mut pools = Vec::new();
        for runtime in &policy.spec.runtimes {
            for (proxy, size) in [(false, runtime.warm_pods), (true, runtime.warm_proxy_pods)] {
                if size > 0 && !policy.spec.suspend {
                    pools.push((Self::new(policy, runtime, &limits, proxy), size));
                }
            }
        }
        pools
    }
}
