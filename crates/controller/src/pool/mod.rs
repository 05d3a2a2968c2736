//! Warm pools: proven, never-used pods with their streams open.

mod demand;
mod loaded;
mod reconcile;
mod room;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
pub use reconcile::Reconciler;
use sandboxrun_api::PoolStatus;
use sandboxrun_api::plan::{PodTemplate, PolicyRevision};
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::DropGuard;

use crate::sandbox::{Pods, QuotaRefusal, Sandbox, Scope, Shortage, can_resize};
use crate::state::Nodes;

/// How long the room that warm pods gave up is left to the run: for their deletion, and the scheduler's next try.
pub const ROOM_KEPT_FOR: Duration = Duration::from_secs(8);
/// About how long a quota takes to count a deleted pod out.
const QUOTA_LAG: Duration = Duration::from_secs(1);
/// Limit: How long a node's warm pods are spared after they were retired for a run that then did not start there.
const UNSURE_PAUSE: Duration = Duration::from_mins(10);

pub struct Pools {
    nodes: Arc<Nodes>,
    pods: Arc<Pods>,
    state: Mutex<State>,
    changed: Notify,
    /// A pod has become ready, or has failed to.
    arrived: Notify,
}

#[derive(Default)]
struct State {
    pools: Vec<Pool>,
    demand: demand::Demand,
    gave_way_at: Option<Instant>,
    /// By node, when its warm pods were last retired without being sure to make room.
    unsure_at: HashMap<String, Instant>,
    /// Why no pool is being refilled.
    paused: Option<&'static str>,
}

struct Pool {
    shape: PodTemplate,
    /// Set for the one pod that has a workspace loaded, and so serves that workspace or nobody.
    workspace: Option<loaded::Reservation>,
    wanted: usize,
    /// The longest that a run of the policy can keep a pod.
    longest_span: Duration,
    idle: VecDeque<Sandbox>,
    /// Pods that are being started, or proven again.
    busy: Vec<Busy>,
    failure: Option<Failure>,
}

/// What a pod must be like.
pub struct Need<'a> {
    pub shape: &'a PodTemplate,
    pub scope: Scope,
    /// How long it must last.
    pub span: Duration,
}

impl Pool {
    /// `workspace` is a UID.
    fn serves(&self, workspace: Option<&str>, shape: &PodTemplate) -> bool {
        self.workspace.as_ref().map(|reserved| &*reserved.uid) == workspace && self.shape.is_same_pod(shape)
    }
}

struct Busy {
    id: u64,
    /// Why the scheduler has no node for the pod.
    unschedulable: Option<String>,
    /// Dropping it ends the work and deletes the pod.
    _work: DropGuard,
}

struct Failure {
    message: String,
    /// A control did not hold, which no run of the policy would get past either.
    isolation: bool,
    pause: Duration,
    at: Instant,
}

impl Pools {
    pub fn new(nodes: Arc<Nodes>, pods: Arc<Pods>) -> Self {
        Self { nodes, pods, state: Mutex::default(), changed: Notify::new(), arrived: Notify::new() }
    }

    /// A run needs a pod of this shape, whether or not one is warm.
    pub fn record_demand(&self, shape: &PodTemplate) {
        self.state.lock().demand.record_run(shape, Instant::now());
    }

    /// The oldest warm pod of this shape that will last `span`, on a node that has not failed if there is one.
    pub fn take(&self, need: &Need) -> Option<Sandbox> {
        self.take_from(None, need)
    }

    /// A warm pod that can be resized to this shape, if its runtime's pools follow demand. No pool gives up its last.
    pub fn take_smaller(&self, need: &Need) -> Option<Sandbox> {
        need.shape.runtime.max_warm_pods?;
        let has_one =
            |pool: &&Pool| pool.workspace.is_none() && pool.idle.len() > 1 && can_resize(&pool.shape, need.shape);
        let shape = self.state.lock().pools.iter().filter(has_one).max_by_key(|pool| pool.idle.len())?.shape.clone();
        self.take(&Need { shape: &shape, ..*need })
    }

    fn take_from(&self, workspace: Option<&str>, need: &Need) -> Option<Sandbox> {
        let avoided = self.nodes.avoided();
        let mut state = self.state.lock();
        let idle = &mut state.pools.iter_mut().find(|pool| pool.serves(workspace, need.shape))?.idle;
        let suits = |(_, sandbox): &(usize, &Sandbox)| {
            self.is_usable(sandbox, need.span) && (need.scope != Scope::Sockets || sandbox.allows_sockets())
        };
        let (at, _) =
            idle.iter().enumerate().filter(suits).min_by_key(|(_, sandbox)| avoided.contains(&sandbox.node))?;
        self.changed.notify_one();
        idle.remove(at)
    }

    /// Waits until a pool that follows demand has half of its pods or fewer.
    async fn running_low(&self) {
        let is_low = |pool: &Pool| {
            pool.shape.runtime.max_warm_pods.is_some() && pool.wanted > 0 && pool.idle.len() * 2 <= pool.wanted
        };
        while !self.state.lock().pools.iter().any(is_low) {
            self.changed.notified().await;
        }
    }

    fn is_usable(&self, sandbox: &Sandbox, span: Duration) -> bool {
        sandbox.is_alive() && !self.nodes.is_unavailable(&sandbox.node) && sandbox.time_left() >= span
    }

    /// Retires warm pods of one node, if that can let the scheduler place a run's pod. Says whether any gave way.
    pub fn give_way_on_a_node(&self, pod: &Pod, shortage: Shortage) -> bool {
        let (mut nodes, all) = (self.nodes.available(), self.pods.all());
        let mut state = self.state.lock();
        state.unsure_at.retain(|_, at| at.elapsed() < UNSURE_PAUSE);
        let warm = state.warm();
        nodes.sort_by_key(|node| state.unsure_at.contains_key(node.metadata.name.as_deref().unwrap_or_default()));
        let Some(choice) = room::on_a_node(pod, shortage, &nodes, &all, &warm) else { return false };
        if !choice.is_sure {
            if state.unsure_at.contains_key(&choice.node) {
                return false;
            }
            state.unsure_at.insert(choice.node, Instant::now());
        }
        state.retire(&choice.pods);
        true
    }

    /// The run that warm pods gave way to has its pod on this node, so they were not retired in vain.
    pub fn room_was_used(&self, node: &str) {
        self.state.lock().unsure_at.remove(node);
    }

    /// Retires warm pods, if that gets a run's pod within the quota. Says whether room is being made.
    pub fn give_way_in_quota(&self, refusal: &QuotaRefusal) -> bool {
        let all = self.pods.all();
        let mut state = self.state.lock();
        let Some(pods) = room::in_quota(refusal, &all, &state.warm()) else { return false };
        if !pods.is_empty() && state.gave_way_at.is_none_or(|at| at.elapsed() > QUOTA_LAG) {
            state.retire(&pods);
        }
        true
    }

    /// Why a pool of this policy can prove no pod. One that has proven pods has only met a faulty node.
    pub fn unproven(&self, origin: &PolicyRevision) -> Option<String> {
        let state = self.state.lock();
        let empty = state.pools.iter().filter(|pool| pool.shape.origin == *origin && pool.idle.is_empty());
        let mut failures = empty.filter_map(|pool| pool.failure.as_ref());
        failures.find(|failure| failure.isolation).map(|failure| failure.message.clone())
    }

    pub fn statuses(&self) -> Vec<(PolicyRevision, PoolStatus)> {
        let state = self.state.lock();
        let count = |pods: usize| u32::try_from(pods).unwrap_or(u32::MAX);
        let status = |pool: &Pool| {
            let shape = &pool.shape;
            let unschedulable = pool.busy.iter().find_map(|busy| busy.unschedulable.as_deref());
            let failure = pool.failure.as_ref().map(|failure| failure.message.as_str());
            let paused = state.paused.filter(|_| pool.idle.len() + pool.busy.len() < pool.wanted);
            PoolStatus {
                runtime: pool.shape.runtime.name.clone(),
                proxy: pool.shape.proxy,
                size: format!("{}m, {}Mi, {}Mi", shape.cpu_millis, shape.memory_bytes >> 20, shape.scratch_bytes >> 20),
                wanted: count(pool.wanted),
                ready: count(pool.idle.len()),
                message: unschedulable.or(failure).or(paused).unwrap_or_default().to_owned(),
            }
        };
        let pools = state.pools.iter().filter(|pool| pool.workspace.is_none());
        pools.map(|pool| (pool.shape.origin.clone(), status(pool))).collect()
    }
}

impl State {
    /// In the order in which they give way: the pools all shrink to the same size before any is emptied.
    fn warm(&self) -> Vec<Arc<Pod>> {
        let ranked = self.pools.iter().flat_map(|pool| pool.idle.iter().rev().enumerate());
        let mut ranked: Vec<_> = ranked.filter_map(|(rank, sandbox)| Some((rank, sandbox.pod.view()?))).collect();
        ranked.sort_by_key(|(rank, _)| std::cmp::Reverse(*rank));
        ranked.into_iter().map(|(_, pod)| pod).collect()
    }

    fn retire(&mut self, names: &[String]) {
        self.gave_way_at = Some(Instant::now());
        for pool in &mut self.pools {
            pool.idle.retain_mut(|sandbox| {
                sandbox.pod.urgent = names.contains(&sandbox.pod.name);
                !sandbox.pod.urgent
            });
            // These would compete with the run for the room.
            pool.busy.retain(|busy| busy.unschedulable.is_none());
        }
    }
}
