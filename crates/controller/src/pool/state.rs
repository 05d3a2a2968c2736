//! The pools and their pods, as they are held in memory. This file does no I/O.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use sandboxrun_api::plan::{PodTemplate, PolicyRevision};
use sandboxrun_api::{PoolStatus, SandboxPolicy};
use tokio::time::Instant;
use tokio_util::sync::DropGuard;

use super::demand::Demand;
use crate::sandbox::Sandbox;

#[derive(Default)]
pub struct State {
    pub pools: Vec<Pool>,
    pub demand: Demand,
    /// When warm pods were last retired to make room for a run.
    pub made_room_at: Option<Instant>,
    /// For each node, when its warm pods were last retired though that was not sure to make room.
    pub unsure_at: HashMap<String, Instant>,
    /// Why no pool is being refilled.
    pub paused: Option<&'static str>,
}

pub struct Pool {
    pub template: PodTemplate,
    /// This is set for a pool of one pod that serves only runs with its key.
    pub reserved: Option<Reserved>,
    pub wanted: usize,
    /// The longest that a run of the policy can keep a pod.
    pub longest_pod_deadline: Duration,
    pub idle: VecDeque<Sandbox>,
    /// The pods that are being started, or proven again.
    pub busy: Vec<Busy>,
    pub failure: Option<StartFailure>,
}

pub struct Reserved {
    pub key: String,
    pub since: Instant,
    pub kept_for: Duration,
}

pub struct Busy {
    pub id: u64,
    /// Why the scheduler has no node for the pod.
    pub unschedulable: Option<String>,
    /// Dropping this ends the work and deletes the pod.
    pub _work: DropGuard,
}

/// Why a pool's latest pod did not become ready.
pub struct StartFailure {
    pub message: String,
    /// A control did not hold, which would stop every run of the policy too.
    pub is_isolation: bool,
    /// How long the pool waits before its next attempt.
    pub pause: Duration,
    pub at: Instant,
}

impl Pool {
    pub fn new(template: PodTemplate, longest_pod_deadline: Duration) -> Self {
        Self {
            template,
            reserved: None,
            wanted: 0,
            longest_pod_deadline,
            idle: VecDeque::new(),
            busy: Vec::new(),
            failure: None,
        }
    }

    pub fn size(&self) -> usize {
        self.idle.len() + self.busy.len()
    }

    /// With no `key`, only a pool that is not reserved serves.
    pub fn serves(&self, key: Option<&str>, template: &PodTemplate) -> bool {
        self.reserved.as_ref().map(|reserved| &*reserved.key) == key && self.template.is_same_pod(template)
    }

    pub fn is_still_reserved(&self, policy: &SandboxPolicy) -> bool {
        let is_recent = self.reserved.as_ref().is_some_and(|reserved| reserved.since.elapsed() < reserved.kept_for);
        is_recent && self.template.policy == PolicyRevision::of(&policy.metadata) && self.size() > 0
    }

    /// Sets the size that is wanted, and deletes the pods above it.
    pub fn resize(&mut self, wanted: usize) {
        self.wanted = wanted;
        let surplus = self.idle.len().saturating_sub(wanted);
        self.idle.drain(..surplus);
        self.busy.truncate(wanted - self.idle.len());
        if self.idle.len() == wanted {
            self.failure = None;
        }
    }

    /// Whether the pool's pods are failing, or have no node.
    pub fn is_stuck(&self) -> bool {
        self.failure.is_some() || self.busy.iter().any(|busy| busy.unschedulable.is_some())
    }

    /// How many of its pods count against the limit on warm pods that start at once.
    ///
    /// Those of a stuck pool do not, and nor does a reserved pod, which one caller can make load for minutes. Either
    /// would keep the other pools empty.
    pub fn starts_that_count(&self) -> usize {
        if self.is_stuck() || self.reserved.is_some() { 0 } else { self.busy.len() }
    }

    /// A stuck pool gets one attempt at a time, with a pause after each failure.
    pub fn may_start_a_pod(&self) -> bool {
        let has_paused = self.failure.as_ref().is_none_or(|failure| failure.at.elapsed() > failure.pause);
        self.size() < self.wanted && has_paused && (!self.is_stuck() || self.busy.is_empty())
    }

    /// `paused` says why no pool is being refilled.
    pub fn status(&self, paused: Option<&str>) -> PoolStatus {
        let unschedulable = self.busy.iter().find_map(|busy| busy.unschedulable.as_deref());
        let failure = self.failure.as_ref().map(|failure| failure.message.as_str());
        let paused = paused.filter(|_| self.size() < self.wanted);

        let template = &self.template;
        PoolStatus {
            runtime: template.runtime.name.clone(),
            image: template.is_own_image.then(|| template.runtime.image.clone()),
            proxy: template.proxy,
            size: format!(
                "{}m, {}Mi, {}Mi",
                template.cpu_millis,
                template.memory_bytes >> 20,
                template.scratch_bytes >> 20
            ),
            wanted: self.wanted.try_into().unwrap_or(u32::MAX),
            ready: self.idle.len().try_into().unwrap_or(u32::MAX),
            message: unschedulable.or(failure).or(paused).unwrap_or_default().to_owned(),
        }
    }
}

impl State {
    /// Lists the warm pods in the order in which they are retired: all pools shrink to one size before any is emptied.
    pub fn warm_pods(&self) -> Vec<Arc<Pod>> {
        let ranked = self.pools.iter().flat_map(|pool| pool.idle.iter().rev().enumerate());
        let mut ranked: Vec<_> = ranked.filter_map(|(rank, sandbox)| Some((rank, sandbox.pod.view()?))).collect();
        ranked.sort_by_key(|(rank, _)| std::cmp::Reverse(*rank));
        ranked.into_iter().map(|(_, pod)| pod).collect()
    }

    /// Deletes the named pods at once, to make room for a run.
    pub fn retire(&mut self, names: &[String]) {
        self.made_room_at = Some(Instant::now());
        for pool in &mut self.pools {
            pool.idle.retain_mut(|sandbox| {
                let is_retired = names.contains(&sandbox.pod.name);
                sandbox.pod.urgent = is_retired;
                !is_retired
            });
            // Warm pods that wait for a node would compete with the run for the room.
            pool.busy.retain(|busy| busy.unschedulable.is_none());
        }
    }
}

#[cfg(test)]
mod tests {
    use sandboxrun_api::plan::plan;
    use sandboxrun_fixtures::{policy, run};
    use serde_json::json;
    use tokio_util::sync::CancellationToken;

    use super::*;

    fn starting_one() -> Pool {
        let template = plan(&run(&json!({})), &policy(&json!({}))).unwrap().template;
        let mut pool = Pool::new(template, Duration::ZERO);
        pool.busy.push(Busy { id: 1, unschedulable: None, _work: CancellationToken::new().drop_guard() });
        pool
    }

    #[test]
    fn a_pod_that_is_reserved_or_has_no_node_does_not_keep_other_pools_from_refilling() {
        assert_eq!(starting_one().starts_that_count(), 1);

        let mut loading = starting_one();
        loading.reserved = Some(Reserved { key: "w".into(), since: Instant::now(), kept_for: Duration::ZERO });
        assert_eq!(loading.starts_that_count(), 0);

        let mut unschedulable = starting_one();
        unschedulable.busy[0].unschedulable = Some("no node has room".into());
        assert_eq!(unschedulable.starts_that_count(), 0);
    }
}
