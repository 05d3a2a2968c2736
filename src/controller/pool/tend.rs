//! Keeps the pools as the policies ask: full, fresh and proven.

use std::collections::VecDeque;
use std::time::Duration;

use sandboxrun_protocol::{Report, Request};
use tokio::time::{Instant, timeout};

use super::{Failure, Pool, is_usable};
use crate::api::{NetworkMode, Reason};
use crate::controller::pod::{self, Claim, NoPod, Order, Sandbox, Scope};
use crate::controller::{Cluster, Outcome, run};
use crate::plan::{Ceilings, Shape};

/// Limit: The warm pods that are starting at once. More only slow each other, and the runs beside them.
const AT_ONCE: usize = 4;
/// Limit: How long a warm pod may take to start.
const START_PATIENCE: Duration = Duration::from_mins(10);
/// Limit: How long a runtime's `preload` may take.
const PRELOAD_PATIENCE: Duration = Duration::from_mins(2);

pub async fn tend(cluster: &'static Cluster) {
    let mut world = cluster.world.subscribe();
    loop {
        follow_policies(cluster);
        cluster.lull.wait(Duration::from_secs(2)).await;
        retire_and_reprove(cluster);
        if !cluster.queue.is_short_of_quota() && !cluster.pools.is_giving_way() {
            refill(cluster);
        }
        tokio::select! {
            _ = world.changed() => {}
            () = cluster.pools.changed.notified() => {}
            () = tokio::time::sleep(Duration::from_millis(500)) => {}
        }
    }
}

/// A pool whose policy was edited has another shape, so the old one is dropped here with its pods.
fn follow_policies(cluster: &Cluster) {
    let world = cluster.world.borrow().clone();
    let mut pools = cluster.pools.all.lock();
    let mut old = std::mem::take(&mut *pools);
    // A proof shows nothing once the fence has been open.
    for policy in world.policies().filter(|policy| world.fence.is_ok() && world.missing_class(policy).is_none()) {
        for (shape, wanted) in Shape::pools(policy) {
            let kept = old.iter().position(|pool| pool.shape == shape).map(|at| old.swap_remove(at));
            pools.push(kept.unwrap_or_else(|| Pool {
                shape,
                wanted: wanted as usize,
                longest_timeout_seconds: Ceilings::highest(&policy.spec.limits).timeout_seconds,
                idle: VecDeque::new(),
                busy: 0,
                failure: None,
                alive: tokio::sync::watch::Sender::new(()),
            }));
        }
    }
}

fn retire_and_reprove(cluster: &'static Cluster) {
    let max_age = Duration::from_secs(cluster.config.warm_max_age_seconds);
    let reprove = Duration::from_secs(cluster.config.reprove_seconds);
    for pool in cluster.pools.all.lock().iter_mut() {
        pool.idle.retain(|sandbox| is_usable(sandbox, &cluster.nodes) && sandbox.scheduled_at.elapsed() < max_age);
        if let Some(mut sandbox) = pool
            .idle
            .iter()
            .position(|sandbox| sandbox.proven_at.elapsed() > reprove)
            .and_then(|at| pool.idle.remove(at))
        {
            let shape = pool.shape.clone();
            work_on(cluster, pool, async move {
                let proof = timeout(START_PATIENCE, sandbox.prove(cluster, &shape, scope(&shape), &drop)).await;
                proof.map_err(|_| NoPod::Lost("the node's control pod does not start".into()))?.map(|()| sandbox)
            });
        }
    }
}

fn scope(shape: &Shape) -> Scope {
    if shape.proxy { Scope::Sockets } else { Scope::MaybeSockets }
}

fn refill(cluster: &'static Cluster) {
    let mut pools = cluster.pools.all.lock();
    // A pool that is failing gets one try at a time, and takes no turn from the others.
    let mut turns =
        AT_ONCE.saturating_sub(pools.iter().filter(|pool| pool.failure.is_none()).map(|pool| pool.busy).sum());
    let may_try = |pool: &Pool| {
        pool.failure.as_ref().is_none_or(|failure| pool.busy == 0 && failure.at.elapsed() > failure.pause)
    };
    while turns > 0
        && let Some(pool) = pools
            .iter_mut()
            .filter(|pool| pool.idle.len() + pool.busy < pool.wanted && may_try(pool))
            .min_by_key(|pool| pool.idle.len() + pool.busy)
    {
        turns -= 1;
        work_on(cluster, pool, warm(cluster, pool.shape.clone(), pool.longest_timeout_seconds));
    }
}

/// Runs `work` in the background and puts its pod in the pool, unless the pool goes first.
fn work_on(
    cluster: &'static Cluster,
    pool: &mut Pool,
    work: impl Future<Output = Result<Sandbox, NoPod>> + Send + 'static,
) {
    pool.busy += 1;
    let (shape, mut alive) = (pool.shape.clone(), pool.alive.subscribe());
    tokio::spawn(async move {
        let made = tokio::select! {
            made = work => made,
            _ = alive.changed() => return,
        };
        let mut pools = cluster.pools.all.lock();
        let Some(pool) = pools.iter_mut().find(|pool| pool.shape == shape && alive.has_changed().is_ok()) else {
            return;
        };
        pool.busy -= 1;
        match made {
            Ok(sandbox) => {
                pool.idle.push_back(sandbox);
                pool.failure = None;
            }
            Err(why) => fail(cluster, pool, why),
        }
        cluster.pools.changed.notify_one();
    });
}

fn fail(cluster: &Cluster, pool: &mut Pool, why: NoPod) {
    let longest = if matches!(why, NoPod::Failed(_) | NoPod::Broken(_)) {
        Duration::from_mins(1)
    } else {
        Duration::from_secs(5)
    };
    let isolation = matches!(&why, NoPod::Failed(outcome) if outcome.reason == Reason::IsolationFailed);
    if isolation {
        cluster.metrics.isolation_failures.inc();
    }
    let message = Outcome::fit(&why.into_message());
    tracing::warn!(
        policy = pool.shape.origin.name,
        runtime = pool.shape.runtime.name,
        cause = message,
        "cannot warm a pod"
    );
    let pause = pool.failure.as_ref().map_or(Duration::from_secs(1), |failure| failure.pause * 2).min(longest);
    pool.failure = Some(Failure { message, isolation, pause, at: Instant::now() });
}

async fn warm(cluster: &'static Cluster, shape: Shape, longest_timeout_seconds: u64) -> Result<Sandbox, NoPod> {
    let max_age = Duration::from_secs(cluster.config.warm_max_age_seconds);
    let waits_for = parking_lot::Mutex::new(String::new());
    let order = Order {
        shape: &shape,
        lifetime: max_age + Duration::from_mins(1) + Claim::longest_span(longest_timeout_seconds),
        scope: scope(&shape),
        for_run: false,
        progress: &|why| *waits_for.lock() = why,
    };
    let failed = |message: &str| NoPod::Failed(Outcome::new(Reason::StartFailed, message));
    let mut sandbox =
        timeout(START_PATIENCE, pod::launch(cluster, &order)).await.map_err(|_| failed(&waits_for.lock()))??;
    sandbox.warm = true;
    let launch = run::launch(&shape, if shape.proxy { NetworkMode::Proxy } else { NetworkMode::None });
    // A run in mode Proxy has variables of its own, so it could never use a prepared interpreter.
    if launch.python && !shape.proxy {
        match sandbox.link.ask(Request::Prepare(launch), PRELOAD_PATIENCE).await {
            Ok(Report::Prepared { error: None }) => {}
            Ok(Report::Prepared { error: Some(error) }) => {
                return Err(failed(&format!(
                    "the interpreter cannot be prepared; check the runtime's command and preload: {error}"
                )));
            }
            Ok(_) => return Err(NoPod::Lost("the supervisor answered out of turn".into())),
            Err(error) => return Err(NoPod::Lost(format!("the pod failed while it was preloading: {error}"))),
        }
    }
    Ok(sandbox)
}
