//! What runs ask of the pools: a warm pod, or room for a pod of their own.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use sandboxrun_api::PoolStatus;
use sandboxrun_api::plan::{PodTemplate, PolicyRevision};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::room;
use super::state::{Pool, State};
use crate::sandbox::{Pods, ProofScope, QuotaRefusal, Sandbox, Shortage, can_resize};
use crate::state::Nodes;

/// How long no pool is refilled after warm pods were retired for a run. It covers their deletion and the scheduler's retry.
pub const ROOM_KEPT_FOR: Duration = Duration::from_secs(8);
/// About how long a quota takes to stop counting a deleted pod.
const QUOTA_LAG: Duration = Duration::from_secs(1);
/// Limit: How long a node's warm pods are spared after they were retired for a run that then did not start there.
const UNSURE_PAUSE: Duration = Duration::from_mins(10);

pub struct Pools {
    pub(super) nodes: Arc<Nodes>,
    pods: Arc<Pods>,
    pub(super) state: Mutex<State>,
    /// This wakes the reconciler when a pool has gained or lost a pod.
    pub(super) changed: Notify,
    /// This wakes the runs that wait for a pod when one has become ready, or has failed to.
    pub(super) arrived: Notify,
}

/// What a run needs of a pod.
pub struct Need<'a> {
    pub template: &'a PodTemplate,
    pub scope: ProofScope,
    /// How long the pod must still last.
    pub time_left: Duration,
}

impl Pools {
    pub fn new(nodes: Arc<Nodes>, pods: Arc<Pods>) -> Self {
        Self { nodes, pods, state: Mutex::default(), changed: Notify::new(), arrived: Notify::new() }
    }

    /// Notes that a run needs such a pod, whether or not one is warm.
    pub fn record_demand(&self, template: &PodTemplate) {
        self.state.lock().demand.record_run(template, Instant::now());
    }

    /// Takes the oldest warm pod that meets the need, and prefers one on a node where no pod has failed.
    pub fn take(&self, need: &Need) -> Option<Sandbox> {
        self.take_from(None, need)
    }

    /// Takes a warm pod that can be resized to meet the need, if its runtime's pools follow demand. No pool gives its last.
    pub fn take_smaller(&self, need: &Need) -> Option<Sandbox> {
        need.template.runtime.max_warm_pods?;
        let can_spare_one =
            |pool: &&Pool| pool.reserved.is_none() && pool.idle.len() > 1 && can_resize(&pool.template, need.template);
        let template = {
            let state = self.state.lock();
            let fullest = state.pools.iter().filter(can_spare_one).max_by_key(|pool| pool.idle.len())?;
            fullest.template.clone()
        };
        self.take(&Need { template: &template, ..*need })
    }

    pub(super) fn take_from(&self, key: Option<&str>, need: &Need) -> Option<Sandbox> {
        let avoided = self.nodes.avoided();
        let mut state = self.state.lock();
        let pool = state.pools.iter_mut().find(|pool| pool.serves(key, need.template))?;

        let suits = |sandbox: &Sandbox| {
            self.is_usable(sandbox, need.time_left) && (need.scope != ProofScope::Sockets || sandbox.allows_sockets())
        };
        let suitable = pool.idle.iter().enumerate().filter(|(_, sandbox)| suits(sandbox));
        let (index, _) = suitable.min_by_key(|(_, sandbox)| avoided.contains(&sandbox.node))?;

        self.changed.notify_one();
        pool.idle.remove(index)
    }

    /// Waits until a pool that follows demand has half of its pods or fewer, or a reserved pool has none.
    pub(super) async fn running_low(&self) {
        let is_low = |pool: &Pool| {
            let follows_demand = pool.template.runtime.max_warm_pods.is_some() && pool.reserved.is_none();
            let is_used_up = pool.reserved.is_some() && pool.size() == 0;
            pool.wanted > 0 && (is_used_up || (follows_demand && pool.idle.len() * 2 <= pool.wanted))
        };
        while !self.state.lock().pools.iter().any(is_low) {
            self.changed.notified().await;
        }
    }

    pub(super) fn is_usable(&self, sandbox: &Sandbox, time_left: Duration) -> bool {
        sandbox.is_alive() && !self.nodes.is_unavailable(&sandbox.node) && sandbox.time_left() >= time_left
    }

    /// Retires warm pods of one node, if that can let the scheduler place a run's pod. Returns whether any were retired.
    pub fn make_room_on_a_node(&self, pod: &Pod, shortage: Shortage) -> bool {
        let mut nodes = self.nodes.available();
        let all_pods = self.pods.all();
        let mut state = self.state.lock();

        state.unsure_at.retain(|_, at| at.elapsed() < UNSURE_PAUSE);
        nodes.sort_by_key(|node| state.unsure_at.contains_key(node.metadata.name.as_deref().unwrap_or_default()));
        let Some(choice) = room::on_a_node(pod, shortage, &nodes, &all_pods, &state.warm_pods()) else { return false };

        if !choice.is_sure {
            if state.unsure_at.contains_key(&choice.node) {
                return false;
            }
            state.unsure_at.insert(choice.node, Instant::now());
        }
        state.retire(&choice.pods);
        true
    }

    /// Notes that the run for which warm pods were retired has its pod on this node, so they were not retired in vain.
    pub fn room_was_used(&self, node: &str) {
        self.state.lock().unsure_at.remove(node);
    }

    /// Retires warm pods, if that gets a run's pod within the quota. Returns whether room is being made.
    pub fn make_room_in_quota(&self, refusal: &QuotaRefusal) -> bool {
        let all_pods = self.pods.all();
        let mut state = self.state.lock();
        let Some(pods) = room::in_quota(refusal, &all_pods, &state.warm_pods()) else { return false };
        if !pods.is_empty() && state.made_room_at.is_none_or(|at| at.elapsed() > QUOTA_LAG) {
            state.retire(&pods);
        }
        true
    }

    /// Why a pool of this policy can prove no pod. A pool that has proven pods does not count: it only met a faulty node.
    pub fn unproven(&self, revision: &PolicyRevision) -> Option<String> {
        let state = self.state.lock();
        let empty = state.pools.iter().filter(|pool| pool.template.policy == *revision && pool.idle.is_empty());
        let mut failures = empty.filter_map(|pool| pool.failure.as_ref());
        failures.find(|failure| failure.is_isolation).map(|failure| failure.message.clone())
    }

    pub fn statuses(&self) -> Vec<(PolicyRevision, PoolStatus)> {
        let state = self.state.lock();
        let shared = state.pools.iter().filter(|pool| pool.reserved.is_none());
        shared.map(|pool| (pool.template.policy.clone(), pool.status(state.paused))).collect()
    }
}
