//! Pods that are prepared for one expected run, and that no other run may take.
//!
//! Each is a pool of one, so it is proven again, and retired to make room, as warm pods are.

use std::time::Duration;

use sandboxrun_api::NetworkMode;
use sandboxrun_api::plan::PolicyRevision;
use tokio::time::{Instant, timeout};

use super::pools::{Need, Pools};
use super::reconcile::Reconciler;
use super::state::{Pool, Reserved};
use super::warm::proof_scope;
use crate::sandbox::{Claim, ProofScope, Sandbox, StartError};

pub struct ReserveRequest<'a> {
    /// Only a run that names this key gets the pod.
    pub key: &'a str,
    /// The claim that this run is expected to make.
    pub claim: &'a Claim,
    pub kept_for: Duration,
    /// When a policy would have more reserved pods than this, its oldest are deleted.
    pub most_per_policy: usize,
}

impl Pools {
    /// A pod that is still being prepared is waited for, because starting over would take longer.
    pub async fn take_reserved(&self, key: &str, need: &Need<'_>) -> Option<Sandbox> {
        let is_coming = |pool: &Pool| {
            pool.serves(Some(key), need.template) && pool.busy.iter().any(|busy| busy.unschedulable.is_none())
        };
        loop {
            let arrived = self.arrived.notified();
            if !self.state.lock().pools.iter().any(is_coming) {
                return self.take_from(Some(key), need);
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
    /// Takes a warm pod or starts one, and runs `prepare` on it in the background. It does nothing if the key has such a pod.
    pub fn reserve<F>(&self, request: &ReserveRequest<'_>, prepare: impl FnOnce(Sandbox) -> F + Send + 'static)
    where
        F: Future<Output = Result<Sandbox, StartError>> + Send + 'static,
    {
        let ReserveRequest { key, claim, kept_for, most_per_policy } = *request;
        let template = &claim.plan.template;
        if most_per_policy == 0 || self.reason_to_pause().is_some() {
            return;
        }
        if self.pools.state.lock().pools.iter().any(|pool| pool.serves(Some(key), template) && pool.size() > 0) {
            return;
        }

        let pod_deadline = claim.pod_deadline();
        let scope = if claim.plan.mode == NetworkMode::None { proof_scope(template) } else { ProofScope::Sockets };
        let warm = self.pools.take(&Need { template, scope, time_left: pod_deadline + kept_for });

        let id = rand::random();
        let start_new = self.starter().start(id, template.clone(), pod_deadline);
        let work = async move {
            let sandbox = match warm {
                Some(warm) => warm,
                None => start_new.await?,
            };
            prepare(sandbox).await
        };

        let pools = &mut self.pools.state.lock().pools;
        pools.retain(|pool| !pool.serves(Some(key), template));
        pools.retain(|pool| pool.reserved.is_none() || pool.size() > 0);
        drop_oldest(pools, &template.policy, most_per_policy);

        let mut pool = Pool::new(template.clone(), pod_deadline);
        pool.reserved = Some(Reserved { key: key.to_owned(), since: Instant::now(), kept_for });
        self.work_on(&mut pool, id, work);
        pools.push(pool);
    }
}

/// Drops the policy's oldest reserved pods, so that with one more it has at most `most`.
fn drop_oldest(pools: &mut Vec<Pool>, policy: &PolicyRevision, most: usize) {
    let reserved_at = |pool: &Pool| {
        let reserved = pool.reserved.as_ref()?;
        (pool.template.policy.uid == policy.uid).then_some(reserved.since)
    };
    let mut times: Vec<_> = pools.iter().filter_map(reserved_at).collect();
    times.sort();
    if let Some(last_to_go) = times.len().checked_sub(most) {
        pools.retain(|pool| reserved_at(pool).is_none_or(|since| since > times[last_to_go]));
    }
}
