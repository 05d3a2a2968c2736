//! Keeps the pools as the policies ask: full, fresh and proven.

use std::sync::Arc;
use std::time::Duration;

use sandboxrun_api::Reason;
use sandboxrun_api::plan::{PodTemplate, ResolvedLimits};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::pools::{Pools, ROOM_KEPT_FOR};
use super::state::{Busy, Pool, StartFailure, State};
use super::warm::{START_TIMEOUT, WarmStarter, proof_scope};
use crate::kube::Tasks;
use crate::outcome::Outcome;
use crate::sandbox::{Claim, Launcher, Sandbox, StartError};
use crate::state::Activity;

/// Limit: The warm pods that are starting at once, for each node. More only slow each other, and the runs beside them.
const AT_ONCE_ON_A_NODE: usize = 4;
/// Limit: The warm pods that are starting at once in the whole cluster.
const AT_ONCE: usize = 256;

#[derive(Clone)]
pub struct Reconciler {
    pub(super) pools: Arc<Pools>,
    launcher: Arc<Launcher>,
    activity: Arc<Activity>,
    tasks: Tasks,
}

impl Reconciler {
    pub fn new(pools: Arc<Pools>, launcher: Arc<Launcher>, activity: Arc<Activity>, tasks: Tasks) -> Self {
        Self { pools, launcher, activity, tasks }
    }

    pub async fn reconcile_pools(self) {
        let mut state = self.launcher.state.changes();
        loop {
            self.follow_policies();
            tokio::select! {
                () = self.activity.quiet(Duration::from_secs(2)) => {}
                () = self.pools.running_low() => {}
            }

            // Runs that came during the wait may have raised the demand.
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

        // A proof shows nothing once a NetworkPolicy has opened the namespace, so all warm pods are dropped.
        if cluster.network_policies.is_err() {
            return;
        }
        for policy in cluster.policies().filter(|policy| cluster.missing_class(policy).is_none()) {
            pools.extend(old.extract_if(.., |pool| pool.is_still_reserved(policy)));

            let highest = ResolvedLimits::highest(&policy.spec.limits);
            let longest_pod_deadline = Claim::longest_pod_deadline(&highest, policy.spec.storage.as_ref());
            for (template, wanted) in demand.pools(policy) {
                let mut pool = match old.iter().position(|pool| pool.serves(None, &template)) {
                    Some(index) => Pool { template, longest_pod_deadline, ..old.swap_remove(index) },
                    None => Pool::new(template, longest_pod_deadline),
                };
                pool.resize(wanted as usize);
                pools.push(pool);
            }
        }
    }

    fn retire_and_reprove(&self) {
        let reprove_after = Duration::from_secs(self.launcher.config.reprove_seconds);
        for pool in &mut self.pools.state.lock().pools {
            pool.idle.retain(|sandbox| {
                self.pools.is_usable(sandbox, pool.longest_pod_deadline)
                    && sandbox.scheduled_at.elapsed() < self.max_age()
            });

            let due = pool.idle.iter().position(|sandbox| sandbox.proven_at.elapsed() > reprove_after);
            if let Some(sandbox) = due.and_then(|index| pool.idle.remove(index)) {
                let work = reprove(self.launcher.clone(), sandbox, pool.template.clone());
                self.work_on(pool, rand::random(), work);
            }
        }
    }

    pub(super) fn starter(&self) -> WarmStarter {
        WarmStarter { pools: self.pools.clone(), launcher: self.launcher.clone(), max_age: self.max_age() }
    }

    fn max_age(&self) -> Duration {
        Duration::from_secs(self.launcher.config.warm_max_age_seconds)
    }

    /// Why no pod is to be started ahead of its run.
    pub(super) fn reason_to_pause(&self) -> Option<&'static str> {
        if self.activity.quota_is_full() {
            return Some("runs wait for room in the sandbox namespace's ResourceQuota, and go first");
        }
        let made_room_at = self.pools.state.lock().made_room_at?;
        (made_room_at.elapsed() < ROOM_KEPT_FOR).then_some("warm pods gave their room to a run")
    }

    fn refill(&self) {
        let at_once = (AT_ONCE_ON_A_NODE * self.pools.nodes.available().len()).clamp(AT_ONCE_ON_A_NODE, AT_ONCE);
        let paused = self.reason_to_pause();
        let mut state = self.pools.state.lock();
        state.paused = paused;
        if paused.is_some() {
            return;
        }

        let starting = state.pools.iter().map(Pool::starts_that_count).sum();
        for _ in starting..at_once {
            let short = state.pools.iter_mut().filter(|pool| pool.may_start_a_pod());
            let Some(pool) = short.min_by_key(|pool| pool.size()) else { return };
            let id = rand::random();
            let work = self.starter().start(id, pool.template.clone(), pool.longest_pod_deadline);
            self.work_on(pool, id, work);
        }
    }

    /// Runs `work` in the background and puts its pod in the pool, unless the pool drops the work first.
    pub(super) fn work_on(
        &self,
        pool: &mut Pool,
        id: u64,
        work: impl Future<Output = Result<Sandbox, StartError>> + Send + 'static,
    ) {
        let dropped = CancellationToken::new();
        pool.busy.push(Busy { id, unschedulable: None, _work: dropped.clone().drop_guard() });

        let this = self.clone();
        self.tasks.spawn("warm pod", async move {
            if let Some(result) = dropped.run_until_cancelled(Box::pin(work)).await {
                this.end_work(id, result);
            }
        });
    }

    fn end_work(&self, id: u64, result: Result<Sandbox, StartError>) {
        let mut state = self.pools.state.lock();
        let Some(pool) = state.pools.iter_mut().find(|pool| pool.busy.iter().any(|busy| busy.id == id)) else { return };
        pool.busy.retain(|busy| busy.id != id);
        match result {
            Ok(sandbox) => {
                pool.idle.push_back(sandbox);
                pool.failure = None;
            }
            Err(error) => self.record_failure(pool, &error),
        }

        self.pools.changed.notify_one();
        self.pools.arrived.notify_waiters();
    }

    fn record_failure(&self, pool: &mut Pool, error: &StartError) {
        let is_isolation = matches!(error, StartError::Failed(outcome) if outcome.reason == Reason::IsolationFailed);
        // A run's own image says nothing about its policy.
        let is_isolation = is_isolation && !pool.template.is_own_image;
        if is_isolation {
            self.launcher.metrics.isolation_failures.inc();
        }
        let message = Outcome::fit(&error.to_string());
        let template = &pool.template;
        tracing::warn!(
            policy = template.policy.name,
            runtime = template.runtime.name,
            cause = message,
            "cannot warm a pod"
        );

        let is_permanent = matches!(error, StartError::Failed(_) | StartError::Broken(_));
        let longest_pause = if is_permanent { Duration::from_mins(1) } else { Duration::from_secs(5) };
        let pause =
            pool.failure.as_ref().map_or(Duration::from_secs(1), |failure| failure.pause * 2).min(longest_pause);
        pool.failure = Some(StartFailure { message, is_isolation, pause, at: Instant::now() });
    }
}

async fn reprove(launcher: Arc<Launcher>, mut sandbox: Sandbox, template: PodTemplate) -> Result<Sandbox, StartError> {
    let proof = timeout(START_TIMEOUT, launcher.prove(&mut sandbox, &template, proof_scope(&template), drop)).await;
    proof.map_err(|_| StartError::Lost("the node's control pod does not start".into()))??;
    Ok(sandbox)
}
