//! Warm pools: proven, never-used pods with their streams open.

mod tend;

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

pub use tend::tend;

use super::nodes::Nodes;
use super::pod::{Sandbox, Scope};
use crate::api::PoolStatus;
use crate::plan::{Origin, Shape};

/// About how long a deleted pod takes to free its place.
const GIVE_WAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Pools {
    all: Mutex<Vec<Pool>>,
    gave_way_at: Mutex<Option<Instant>>,
    changed: Notify,
}

struct Pool {
    shape: Shape,
    wanted: usize,
    longest_timeout_seconds: u64,
    idle: VecDeque<Sandbox>,
    /// Pods that are being started, or proven again.
    busy: usize,
    failure: Option<Failure>,
    /// Never sent on. Dropped with the pool, it ends the work on the pool's pods.
    alive: watch::Sender<()>,
}

struct Failure {
    message: String,
    /// A control did not hold, which no run of the policy would get past either.
    isolation: bool,
    pause: Duration,
    at: Instant,
}

fn is_usable(sandbox: &Sandbox, nodes: &Nodes) -> bool {
    sandbox.is_alive() && !nodes.is_unavailable(&sandbox.node)
}

impl Pools {
    /// The oldest warm pod of this shape, on a node that has not failed if there is one.
    pub fn take(&self, shape: &Shape, scope: Scope, nodes: &Nodes) -> Option<Sandbox> {
        let avoided = nodes.avoided();
        let mut pools = self.all.lock();
        let idle = &mut pools.iter_mut().find(|pool| pool.shape == *shape)?.idle;
        let suits = |(_, sandbox): &(usize, &Sandbox)| {
            is_usable(sandbox, nodes) && (scope != Scope::Sockets || sandbox.allows_sockets())
        };
        let (at, _) =
            idle.iter().enumerate().filter(suits).min_by_key(|(_, sandbox)| avoided.contains(&sandbox.node))?;
        let sandbox = idle.remove(at);
        self.changed.notify_one();
        sandbox
    }

    /// Retires one warm pod, for a run that finds no room.
    pub fn give_way(&self) {
        let mut gave_way_at = self.gave_way_at.lock();
        if gave_way_at.is_none_or(|at| at.elapsed() > GIVE_WAY) {
            *gave_way_at = Some(Instant::now());
            let mut pools = self.all.lock();
            if let Some(mut sandbox) =
                pools.iter_mut().max_by_key(|pool| pool.idle.len()).and_then(|pool| pool.idle.pop_front())
            {
                sandbox.pod.urgent = true;
            }
        }
    }

    pub fn is_giving_way(&self) -> bool {
        self.gave_way_at.lock().is_some_and(|at| at.elapsed() < GIVE_WAY * 3)
    }

    /// Why a pool of this policy can prove no pod. One that has proven pods has only met a faulty node.
    pub fn unproven(&self, origin: &Origin) -> Option<String> {
        let pools = self.all.lock();
        let empty = pools.iter().filter(|pool| pool.shape.origin == *origin && pool.idle.is_empty());
        let mut failures = empty.filter_map(|pool| pool.failure.as_ref());
        failures.find(|failure| failure.isolation).map(|failure| failure.message.clone())
    }

    pub fn statuses(&self) -> Vec<(Origin, PoolStatus)> {
        let count = |pods: usize| u32::try_from(pods).unwrap_or(u32::MAX);
        let status = |pool: &Pool| PoolStatus {
            runtime: pool.shape.runtime.name.clone(),
            proxy: pool.shape.proxy,
            wanted: count(pool.wanted),
            ready: count(pool.idle.len()),
            message: pool.failure.as_ref().map(|failure| failure.message.clone()).unwrap_or_default(),
        };
        self.all.lock().iter().map(|pool| (pool.shape.origin.clone(), status(pool))).collect()
    }
}
