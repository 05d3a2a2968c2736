//! Keeps the pools as the policies ask: full, fresh and proven.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use sandboxrun_api::plan::{PodTemplate, ResolvedLimits};
use sandboxrun_api::{NetworkMode, Reason};
use sandboxrun_protocol::{Report, Request};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::{Busy, Failure, Pool, Pools, ROOM_KEPT_FOR, State};
use crate::kube::Tasks;
use crate::outcome::Outcome;
use crate::sandbox::{Claim, Launcher, PodRequest, Progress, Purpose, Sandbox, Scope, StartError, interpreter};
use crate::state::Activity;

/// Limit: The warm pods that are starting at once, for each node. More only slow each other, and the runs beside them.
const AT_ONCE_ON_A_NODE: usize = 4;
/// Limit: The same in the whole cluster.
const AT_ONCE: usize = 256;
/// Limit: How long a warm pod may take to start.
pub const START_PATIENCE: Duration = Duration::from_mins(10);
/// Limit: How long a runtime's `preload` may take.
const PRELOAD_PATIENCE: Duration = Duration::from_mins(2);

#[derive(Clone)]
pub struct Reconciler {
    pub(super) pools: Arc<Pools>,
    launcher: Arc<Launcher>,
    load: Arc<Activity>,
    tasks: Tasks,
}

impl Reconciler {
    pub fn new(pools: Arc<Pools>, launcher: Arc<Launcher>, load: Arc<Activity>, tasks: Tasks) -> Self {
        Self { pools, launcher, load, tasks }
    }

    pub async fn reconcile_pools(self) {
        let mut state = self.launcher.state.changes();
        loop {
            self.follow_policies();
            tokio::select! {
                () = self.load.quiet(Duration::from_secs(2)) => {}
                () = self.pools.running_low() => {}
            }
            // For the demand of the runs that came meanwhile.
            self.follow_policies();
            self.retire_and_reprove();
            self.refill();
            tokio::select! {
                _ = state.changed() => {}
                () = self.pools.changed.notified() => {}
                () = tokio::time::sleep(Duration::from_millis(500)) => {}
            }
        }
    }

    /// An edit that changes what the pods are made from drops the pool with its pods. Any other keeps or resizes it.
    fn follow_policies(&self) {
        let cluster = self.launcher.state.current().clone();
        let State { pools, demand, .. } = &mut *self.pools.state.lock();
        demand.expire(Instant::now());
        let mut old = std::mem::take(pools);
        // A proof shows nothing once a NetworkPolicy has opened the namespace.
        for policy in cluster
            .policies()
            .filter(|policy| cluster.network_policies.is_ok() && cluster.missing_class(policy).is_none())
        {
            let longest_span = Claim::longest_pod_deadline(
                &ResolvedLimits::highest(&policy.spec.limits),
                policy.spec.storage.as_ref(),
            );
            pools.extend(old.extract_if(.., |pool| pool.is_still_reserved(policy)));
            for (shape, wanted) in demand.pools(policy) {
                let kept = old.iter().position(|pool| pool.serves(None, &shape)).map(|at| old.swap_remove(at));
                let (idle, busy, failure) =
                    kept.map_or((VecDeque::new(), Vec::new(), None), |pool| (pool.idle, pool.busy, pool.failure));
                let mut pool =
                    Pool { shape, workspace: None, wanted: wanted as usize, longest_span, idle, busy, failure };
                pool.idle.drain(..pool.idle.len().saturating_sub(pool.wanted));
                pool.busy.truncate(pool.wanted - pool.idle.len());
                pool.failure.take_if(|_| pool.idle.len() == pool.wanted);
                pools.push(pool);
            }
        }
    }

    fn retire_and_reprove(&self) {
        let reprove = Duration::from_secs(self.launcher.config.reprove_seconds);
        for pool in &mut self.pools.state.lock().pools {
            pool.idle.retain(|sandbox| {
                self.pools.is_usable(sandbox, pool.longest_span) && sandbox.scheduled_at.elapsed() < self.max_age()
            });
            let due = pool.idle.iter().position(|sandbox| sandbox.proven_at.elapsed() > reprove);
            if let Some(mut sandbox) = due.and_then(|at| pool.idle.remove(at)) {
                let (launcher, shape) = (self.launcher.clone(), pool.shape.clone());
                self.work_on(pool, rand::random(), async move {
                    let proof =
                        timeout(START_PATIENCE, launcher.prove(&mut sandbox, &shape, scope(&shape), drop)).await;
                    proof
                        .map_err(|_| StartError::Lost("the node's control pod does not start".into()))?
                        .map(|()| sandbox)
                });
            }
        }
    }

    fn max_age(&self) -> Duration {
        Duration::from_secs(self.launcher.config.warm_max_age_seconds)
    }

    /// Why no pod is to be started ahead of its run.
    pub(super) fn pause(&self) -> Option<&'static str> {
        if self.load.quota_is_full() {
            return Some("runs wait for room in the sandbox namespace's ResourceQuota, and go first");
        }
        let gave_way_at = self.pools.state.lock().gave_way_at;
        gave_way_at.filter(|at| at.elapsed() < ROOM_KEPT_FOR).map(|_| "warm pods gave their room to a run")
    }

    fn refill(&self) {
        let at_once = (AT_ONCE_ON_A_NODE * self.pools.nodes.available().len()).clamp(AT_ONCE_ON_A_NODE, AT_ONCE);
        let (paused, mut state) = (self.pause(), self.pools.state.lock());
        state.paused = paused;
        if state.paused.is_some() {
            return;
        }
        // A pool that is failing, or has no node, gets one try at a time and takes no turn from the others.
        let is_stuck =
            |pool: &Pool| pool.failure.is_some() || pool.busy.iter().any(|busy| busy.unschedulable.is_some());
        let starting = state.pools.iter().filter(|pool| !is_stuck(pool)).map(|pool| pool.busy.len()).sum();
        let may_try = |pool: &Pool| {
            (!is_stuck(pool) || pool.busy.is_empty())
                && pool.failure.as_ref().is_none_or(|failure| failure.at.elapsed() > failure.pause)
        };
        let size = |pool: &Pool| pool.idle.len() + pool.busy.len();
        for _ in starting..at_once {
            let short = state.pools.iter_mut().filter(|pool| size(pool) < pool.wanted && may_try(pool));
            let Some(pool) = short.min_by_key(|pool| size(pool)) else { return };
            let id = rand::random();
            self.work_on(pool, id, self.clone().warm(id, pool.shape.clone(), pool.longest_span));
        }
    }

    /// Runs `work` in the background and puts its pod in the pool, unless the pool drops the work first.
    pub(super) fn work_on(
        &self,
        pool: &mut Pool,
        id: u64,
        work: impl Future<Output = Result<Sandbox, StartError>> + Send + 'static,
    ) {
        let (this, dropped) = (self.clone(), CancellationToken::new());
        pool.busy.push(Busy { id, unschedulable: None, _work: dropped.clone().drop_guard() });
        self.tasks.spawn("warm pod", async move {
            let Some(made) = dropped.run_until_cancelled(Box::pin(work)).await else { return };
            let mut state = this.pools.state.lock();
            let Some(pool) = state.pools.iter_mut().find(|pool| pool.busy.iter().any(|busy| busy.id == id)) else {
                return;
            };
            pool.busy.retain(|busy| busy.id != id);
            match made {
                Ok(sandbox) => {
                    pool.idle.push_back(sandbox);
                    pool.failure = None;
                }
                Err(error) => this.fail(pool, &error),
            }
            this.pools.changed.notify_one();
            this.pools.arrived.notify_waiters();
        });
    }

    fn fail(&self, pool: &mut Pool, error: &StartError) {
        let is_lasting = matches!(error, StartError::Failed(_) | StartError::Broken(_));
        let longest = if is_lasting { Duration::from_mins(1) } else { Duration::from_secs(5) };
        let isolation = matches!(error, StartError::Failed(outcome) if outcome.reason == Reason::IsolationFailed);
        if isolation {
            self.launcher.metrics.isolation_failures.inc();
        }
        let message = Outcome::fit(&error.to_string());
        tracing::warn!(
            policy = pool.shape.origin.name,
            runtime = pool.shape.runtime.name,
            cause = message,
            "cannot warm a pod"
        );
        let pause = pool.failure.as_ref().map_or(Duration::from_secs(1), |failure| failure.pause * 2).min(longest);
        pool.failure = Some(Failure { message, isolation, pause, at: Instant::now() });
    }

    pub(super) async fn warm(self, id: u64, shape: PodTemplate, longest_span: Duration) -> Result<Sandbox, StartError> {
        let (waits_for, began) = (parking_lot::Mutex::new(String::new()), Instant::now());
        let progress = |progress: Progress<'_>| {
            let unschedulable =
                if let Progress::Unschedulable { why, .. } = &progress { Some(Outcome::fit(why)) } else { None };
            if let Some(busy) =
                self.pools.state.lock().pools.iter_mut().flat_map(|pool| &mut pool.busy).find(|busy| busy.id == id)
            {
                busy.unschedulable = unschedulable;
            }
            if let Progress::Unschedulable { why, .. } | Progress::Waiting(why) = progress {
                *waits_for.lock() = why;
            }
        };
        let lifetime = self.max_age() + Duration::from_mins(1) + longest_span;
        let request = PodRequest {
            template: &shape,
            lifetime,
            scope: scope(&shape),
            purpose: Purpose::Pool,
            progress: &progress,
        };
        let launched = timeout(START_PATIENCE, self.launcher.launch(&request)).await;
        let mut sandbox = launched.map_err(|_| StartError::start_failed(waits_for.lock()))??;
        sandbox.warm = true;
        // A run in mode Proxy has variables of its own, so it could never use a prepared interpreter.
        if shape.runtime.is_python() && !shape.proxy {
            prepare(&mut sandbox, &shape).await?;
        }
        self.pools.state.lock().demand.record_start(&shape, began.elapsed());
        Ok(sandbox)
    }
}

pub fn scope(shape: &PodTemplate) -> Scope {
    if shape.proxy { Scope::Sockets } else { Scope::MaybeSockets }
}

async fn prepare(sandbox: &mut Sandbox, shape: &PodTemplate) -> Result<(), StartError> {
    match sandbox.link.ask(Request::Prepare(interpreter(shape, NetworkMode::None)), PRELOAD_PATIENCE).await {
        Ok(Report::Prepared { error: None }) => Ok(()),
        Ok(Report::Prepared { error: Some(error) }) => Err(StartError::start_failed(format!(
            "the interpreter cannot be prepared; check the runtime's command and preload: {error}"
        ))),
        Ok(_) => Err(StartError::Lost("the supervisor answered out of turn".into())),
        Err(error) => Err(StartError::Lost(format!("the pod failed while it was preloading: {error}"))),
    }
}
