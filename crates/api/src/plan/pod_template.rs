//! All that a pod is made from.

use serde::{Deserialize, Serialize};

use super::limits::ResolvedLimits;
use crate::image::ImageRef;
use crate::{Isolation, Runtime, SandboxPolicy, Scheduling, WorkspaceImage, is_default};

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
    /// The runtime's image is one that a run brought, and so is as hostile as the code.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_own_image: bool,
    /// The image that the run's workspace keeps, with its folders.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_image: Option<WorkspaceImage>,
    /// The volume that holds the files of the run's workspace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume: Option<SharedVolume>,
}

/// A volume that a pod shares with its agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedVolume {
    /// The name of the agent's pod, from which the claim's name follows.
    pub agent: String,
    pub node: String,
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
            runtime: Runtime { installed: Vec::new(), allowed_images: Vec::new(), ..runtime.clone() },
            isolation: policy.spec.isolation.clone(),
            scheduling: policy.spec.scheduling.clone(),
            cpu_millis: limits.cpu_millis,
            memory_bytes: limits.memory_bytes,
            scratch_bytes: limits.scratch_bytes,
            proxy,
            is_own_image: false,
            kept_image: None,
            volume: None,
        }
    }

    /// Nothing of such an image runs before the code does, so it has no preload either.
    #[must_use]
    pub fn with_own_image(mut self, image: &ImageRef) -> Self {
        self.is_own_image = true;
        self.runtime.image = image.to_string();
        self.runtime.has_supervisor = false;
        self.runtime.image_environment = true;
        self.runtime.preload.clear();
        self
    }

    /// The folders of the image that the pod gets as writable ones.
    pub fn kept_folders(&self) -> &[String] {
        self.kept_image.as_ref().map_or(&[], |image| &image.folders)
    }

    /// The WORKDIR of the workspace's image.
    pub fn kept_working_dir(&self) -> Option<String> {
        self.kept_image.as_ref().map(|image| image.working_dir.clone())
    }

    /// Returns whether a pod of one template can serve a run of the other. The policy's generation and the sizes of
    /// its pools make no difference.
    pub fn is_same_pod(&self, other: &Self) -> bool {
        // These fields are compared first only because the full comparison has to copy both templates.
        let may_be_same = self.policy.uid == other.policy.uid
            && self.runtime.name == other.runtime.name
            && self.runtime.image == other.runtime.image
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
