//! A pod that is ready for one run.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use sandboxrun_api::Control;
use tokio::time::Instant;

use super::proof::Proof;
use super::{Link, PodGuard, ended};

pub struct Sandbox {
    pub pod: PodGuard,
    pub link: Link,
    pub node: String,
    pub warm: bool,
    /// No later than the kubelet's start of the pod, from which its deadline counts.
    pub scheduled_at: Instant,
    pub proven_at: Instant,
    /// The folder that code would start in.
    pub working_dir: String,
    /// The manifest that the pod was created from.
    pub(super) asked: Pod,
    /// The controls that the supervisor found to hold.
    pub(super) inside: Vec<Control>,
    pub(super) network: Proof,
}

impl Sandbox {
    /// Whether code with IP sockets may run here.
    pub fn allows_sockets(&self) -> bool {
        self.network.allows_sockets
    }

    pub fn controls(&self) -> impl Iterator<Item = Control> {
        self.inside.iter().chain(&self.network.controls).copied()
    }

    pub fn is_alive(&self) -> bool {
        ended(self.pod.view().as_deref()).is_none()
    }

    /// Until the kubelet ends the pod.
    pub fn time_left(&self) -> Duration {
        let deadline = self.pod.view().and_then(|pod| pod.spec.as_ref()?.active_deadline_seconds?.try_into().ok());
        deadline.map_or(Duration::MAX, Duration::from_secs).saturating_sub(self.scheduled_at.elapsed())
    }
}
