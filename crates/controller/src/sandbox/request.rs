//! What a run or a pool asks of the launcher, and what it hears while it waits.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use sandboxrun_api::plan::PodTemplate;

use super::{NewVolume, ProofScope, Shortage};

#[derive(Clone, Copy)]
pub struct PodRequest<'a> {
    pub template: &'a PodTemplate,
    /// After this long the kubelet ends the pod, whatever became of the controller.
    pub lifetime: Duration,
    pub scope: ProofScope,
    pub purpose: Purpose,
    /// The pod is to be the agent of this volume.
    pub new_volume: Option<&'a NewVolume>,
    pub progress: &'a (dyn Fn(Progress<'_>) + Sync),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A run waits for the pod.
    Run,
    Pool,
}

/// What a pod that is starting has reached, or waits for.
pub enum Progress<'a> {
    /// The API server has admitted the pod.
    Created,
    /// The scheduler has no node for the pod. This is repeated each second while it lasts.
    Unschedulable {
        why: String,
        pod: &'a Pod,
        shortage: Shortage,
    },
    /// The node is pulling an image for the pod.
    Pulling(String),
    Waiting(String),
}

impl PodRequest<'_> {
    pub(super) fn waits_for(&self, why: String) {
        (self.progress)(Progress::Waiting(why));
    }
}
