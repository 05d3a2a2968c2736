//! Pods that are prepared for expected runs, and that no other run may take.
//!
//! They are pools too, so they are proven again, and retired to make room, as warm pods are.

use std::time::Duration;

use sandboxrun_api::NetworkMode;
use sandboxrun_api::plan::{PodTemplate, PolicyRevision};
use tokio::time::{Instant, timeout};

use super::pools::{Need, Pools};
use super::reconcile::Reconciler;
use super::state::{Pool, Reserved};
use super::warm::proof_scope;
use crate::sandbox::{Claim, ProofScope, Sandbox, StartError};

/// Limit: How long a pod waits for the run that it is reserved for.
const KEPT_FOR: Duration = Duration::from_mins(5);
/// Limit: How long a run waits for a pod of a reserved pool that is refilled, before it starts its own and learns the cause.
const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// Limit: The kinds of pod, such as two runtimes, that are kept ready under one key.
const POOLS_PER_KEY: usize = 2;

pub struct ReserveRequest<'a> {
    /// Only a run that names this key gets the pod.
    pub key: &'a str,
    /// The pod that is reserved under this key moves to the new one if it suits, and is deleted if not.
    pub takes_over: Option<&'a str>,
    /// The claim that this run is expected to make.
    pub claim: &'a Claim,
    /// When a policy would have more reserved pods than this, its oldest are deleted.
    pub most_per_policy: usize,
}

impl Pools {
    /// A pod that is still being prepared is waited for, because starting over would take longer.
    pub async fn take_reserved(&self, key: &str, need: &Need<'_>) -> Option<Sandbox> {
        let began = Instant::now();
        let is_coming = |pool: &Pool| {
            let is_worth_waiting = pool.is_single() || began.elapsed() < LONGEST_WAIT;
            let is_starting = pool.busy.iter().any(|busy| busy.unschedulable.is_none());
            pool.serves(Some(key), need.template) && is_starting && is_worth_waiting
        };
        loop {
            let arrived = self.arrived.notified();
            let has_one_coming = self.state.lock().pools.iter().any(is_coming);
            let taken = self.take_from(Some(key), need);
            if taken.is_some() || !has_one_coming {
                return taken;
            }
            let _ = timeout(Duration::from_millis(250), arrived).await;
        }
    }

    pub fn reserved_count(&self) -> usize {
        let state = self.state.lock();
        state.pools.iter().filter(|pool| pool.reserved.is_some()).map(|pool| pool.idle.len()).sum()
    }
}

impl Reconciler {
    /// Deletes the pods that are reserved under this key.
    pub fn cancel(&self, key: &str) {
        self.pools.state.lock().pools.retain(|pool| !has_key(pool, key));
    }

    /// Keeps `count` pods ready for runs that name this key, and replaces those that are taken.
    pub fn keep_ready(&self, key: &str, template: &PodTemplate, pod_deadline: Duration, count: usize) {
        let is_paused = self.reason_to_pause().is_some();
        let pools = &mut self.pools.state.lock().pools;
        let known = pools.iter().position(|pool| pool.serves(Some(key), template)).map(|at| pools.remove(at));
        let mut pool = known.unwrap_or_else(|| Pool::new(template.clone(), pod_deadline));
        pool.template = template.clone();
        pool.reserved = Some(Reserved { key: key.to_owned(), since: Instant::now(), kept_for: KEPT_FOR });
        pool.longest_pod_deadline = pool.longest_pod_deadline.max(pod_deadline);
        pool.wanted = pool.wanted.max(count);

        if pool.size() == 0 && pool.may_start_a_pod() && !is_paused {
            let id = rand::random();
            let work = self.starter().start(id, pool.template.clone(), pool.longest_pod_deadline);
            self.work_on(&mut pool, id, work);
        }
        // The pool that was used least recently comes first.
        if pools.iter().filter(|other| has_key(other, key)).count() == POOLS_PER_KEY {
            pools.extract_if(.., |other| has_key(other, key)).next();
        }
        pools.push(pool);
    }

    /// Takes a pod or starts one, and runs `prepare` on it in the background. It does nothing if the key has such a pod.
    pub fn reserve<F>(&self, request: &ReserveRequest<'_>, prepare: impl FnOnce(Sandbox) -> F + Send + 'static)
    where
        F: Future<Output = Result<Sandbox, StartError>> + Send + 'static,
    {
        let ReserveRequest { key, takes_over, claim, most_per_policy } = *request;
        let template = &claim.plan.template;
        let has_one = |key: &str| {
            self.pools.state.lock().pools.iter().any(|pool| pool.serves(Some(key), template) && pool.size() > 0)
        };
        let cancel_earlier = || {
            if let Some(earlier) = takes_over {
                self.cancel(earlier);
            }
        };
        if most_per_policy == 0 || self.reason_to_pause().is_some() || has_one(key) {
            return cancel_earlier();
        }

        let pod_deadline = claim.pod_deadline();
        let scope = if claim.plan.mode == NetworkMode::None { proof_scope(template) } else { ProofScope::Sockets };
        let earlier = takes_over.filter(|earlier| has_one(earlier)).map(String::from);
        let mut warm = None;
        if earlier.is_none() {
            cancel_earlier();
            warm = self.pools.take(&Need { template, scope, time_left: pod_deadline + KEPT_FOR });
        }

        let id = rand::random();
        let start_new = self.starter().start(id, template.clone(), pod_deadline);
        let taken_over = earlier.is_some();
        let all_pools = self.pools.clone();
        let own_template = template.clone();
        let work = async move {
            if let Some(earlier) = earlier {
                let need = Need { template: &own_template, scope, time_left: pod_deadline };
                warm = all_pools.take_reserved(&earlier, &need).await;
            }
            let sandbox = match warm {
                Some(warm) => warm,
                None => start_new.await?,
            };
            prepare(sandbox).await
        };

        let pools = &mut self.pools.state.lock().pools;
        pools.retain(|pool| !pool.serves(Some(key), template));
        pools.retain(|pool| !pool.is_single() || pool.size() > 0);
        if !taken_over {
            drop_oldest(pools, &template.policy, most_per_policy);
        }

        let mut pool = Pool::new(template.clone(), pod_deadline);
        pool.reserved = Some(Reserved { key: key.to_owned(), since: Instant::now(), kept_for: KEPT_FOR });
        self.work_on(&mut pool, id, work);
        pools.push(pool);
    }
}

fn has_key(pool: &Pool, key: &str) -> bool {
    pool.reserved.as_ref().is_some_and(|reserved| reserved.key == key)
}

/// Drops the policy's oldest single reserved pods, so that with one more it has at most `most`.
fn drop_oldest(pools: &mut Vec<Pool>, policy: &PolicyRevision, most: usize) {
    let reserved_at = |pool: &Pool| {
        let reserved = pool.reserved.as_ref()?;
        (pool.is_single() && pool.template.policy.uid == policy.uid).then_some(reserved.since)
    };
    let mut times: Vec<_> = pools.iter().filter_map(reserved_at).collect();
    times.sort();
    if let Some(last_to_go) = times.len().checked_sub(most) {
        pools.retain(|pool| reserved_at(pool).is_none_or(|since| since > times[last_to_go]));
    }
}
