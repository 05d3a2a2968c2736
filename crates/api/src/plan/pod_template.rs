//! All that a pod is made from.

use serde::{Deserialize, Serialize};

use super::ResolvedLimits;
use crate::{Isolation, Runtime, SandboxPolicy, Scheduling};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodTemplate {
    pub origin: PolicyRevision,
    pub runtime: Runtime,
    pub isolation: Isolation,
    pub scheduling: Scheduling,
    pub cpu_millis: u64,
    pub memory_bytes: u64,
    pub scratch_bytes: u64,
    /// The pod stands under the NetworkPolicy that lets it reach the proxy.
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
    pub fn new(policy: &SandboxPolicy, runtime: &Runtime, ceilings: &ResolvedLimits, proxy: bool) -> Self {
        Self {
            origin: PolicyRevision::of(&policy.metadata),
            runtime: Runtime { installed: Vec::new(), ..runtime.clone() },
            isolation: policy.spec.isolation.clone(),
            scheduling: policy.spec.scheduling.clone(),
            cpu_millis: ceilings.cpu_millis,
            memory_bytes: ceilings.memory_bytes,
            scratch_bytes: ceilings.scratch_bytes,
            proxy,
        }
    }

    /// Whether a pod of one shape serves a run of the other. The policy's version and its pools' sizes make no difference.
    pub fn is_same_pod(&self, other: &Self) -> bool {
        let pod_alone = |shape: &Self| {
            let mut shape = shape.clone();
            (shape.origin.generation, shape.runtime) = (0, shape.runtime.without_pools());
            shape
        };
        self.origin.uid == other.origin.uid
            && self.runtime.name == other.runtime.name
            && (self.cpu_millis, self.memory_bytes, self.proxy) == (other.cpu_millis, other.memory_bytes, other.proxy)
            && pod_alone(self) == pod_alone(other)
    }

    /// The shape and the size of each pool that a policy asks for.
    pub fn pools(policy: &SandboxPolicy) -> Vec<(Self, u32)> {
        let ceilings = ResolvedLimits::defaults(&policy.spec.limits);
        let mut pools = Vec::new();
        for runtime in &policy.spec.runtimes {
            for (proxy, size) in [(false, runtime.warm_pods), (true, runtime.warm_proxy_pods)] {
                if size > 0 && !policy.spec.suspend {
                    pools.push((Self::new(policy, runtime, &ceilings, proxy), size));
                }
            }
        }
        pools
    }
}
