//! Pods that wait with a workspace loaded. Each is a pool of one, so it is proven again and gives way as warm pods do.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use sandboxrun_api::plan::PolicyRevision;
use sandboxrun_api::{NetworkMode, SandboxPolicy};
use sandboxrun_workspace::snapshot::SnapshotId;
use tokio::time::{Instant, timeout};

use super::reconcile::{START_PATIENCE, scope};
use super::{Need, Pool, Pools, Reconciler};
use crate::sandbox::{Claim, Sandbox, Scope, StartError};
use crate::workspace::{Location, Snapshots};

/// Limit: How long a pod waits with a workspace loaded.
const KEPT_FOR: Duration = Duration::from_mins(5);

pub struct Reservation {
    pub uid: String,
    since: Instant,
}

impl Pool {
    pub(super) fn is_still_reserved(&self, policy: &SandboxPolicy) -> bool {
        self.workspace.as_ref().is_some_and(|reserved| reserved.since.elapsed() < KEPT_FOR)
            && self.shape.origin == PolicyRevision::of(&policy.metadata)
            && self.idle.len() + self.busy.len() > 0
    }
}

impl Pools {
    /// A pod that is being loaded is waited for, since starting over would take longer.
    pub async fn take_loaded(&self, workspace: &str, need: &Need<'_>) -> Option<Sandbox> {
        let is_coming = |pool: &Pool| {
            pool.serves(Some(workspace), need.shape) && pool.busy.iter().any(|busy| busy.unschedulable.is_none())
        };
        loop {
            let arrived = self.arrived.notified();
            if !self.state.lock().pools.iter().any(is_coming) {
                return self.take_from(Some(workspace), need);
            }
            let _ = timeout(Duration::from_millis(250), arrived).await;
        }
    }

    pub fn loaded_count(&self) -> usize {
        self.state.lock().pools.iter().filter(|pool| pool.workspace.is_some()).map(|pool| pool.idle.len()).sum()
    }
}

impl Reconciler {
    /// Loads `snapshot` into a pod like that of the run that has just ended, for the workspace's next run.
    pub fn preload(&self, claim: &Claim, snapshot: SnapshotId, snapshots: Arc<Snapshots>) {
        let most = claim.plan.workspace.as_ref().map_or(0, |workspace| workspace.rules.most_loaded());
        let Some((location, workspace)) = Location::of(claim).filter(|_| most > 0 && self.pause().is_none()) else {
            return;
        };
        let (shape, span, uid) = (claim.plan.shape.clone(), claim.pod_deadline(), workspace.uid.clone());
        if self
            .pools
            .state
            .lock()
            .pools
            .iter()
            .any(|pool| pool.serves(Some(&uid), &shape) && pool.idle.len() + pool.busy.len() > 0)
        {
            return;
        }
        let sockets = if claim.plan.mode == NetworkMode::None { scope(&shape) } else { Scope::Sockets };
        let warm = self.pools.take(&Need { shape: &shape, scope: sockets, span: span + KEPT_FOR });
        let (this, id, own_shape) = (self.clone(), rand::random(), shape.clone());
        let work = async move {
            let mut sandbox = match warm {
                Some(warm) => warm,
                None => this.warm(id, own_shape, span).await?,
            };
            match timeout(START_PATIENCE, snapshots.load_into(&mut sandbox.link, &location, snapshot)).await {
                Ok(Ok(())) => Ok(sandbox),
                Ok(Err(error)) => Err(StartError::Lost(error.to_string())),
                Err(_) => Err(StartError::Lost("a workspace took too long to load".into())),
            }
        };
        let pools = &mut self.pools.state.lock().pools;
        pools.retain(|pool| {
            !pool.serves(Some(&uid), &shape) && (pool.workspace.is_none() || pool.idle.len() + pool.busy.len() > 0)
        });
        let since = |pool: &Pool| {
            pool.workspace.as_ref().filter(|_| pool.shape.origin.uid == shape.origin.uid).map(|reserved| reserved.since)
        };
        let mut times: Vec<_> = pools.iter().filter_map(since).collect();
        times.sort();
        if let Some(last_to_go) = times.len().checked_sub(most).map(|at| times[at]) {
            pools.retain(|pool| since(pool).is_none_or(|since| since > last_to_go));
        }
        let workspace = Some(Reservation { uid, since: Instant::now() });
        let mut pool = Pool {
            shape,
            workspace,
            wanted: 0,
            longest_span: span,
            idle: VecDeque::new(),
            busy: Vec::new(),
            failure: None,
        };
        self.work_on(&mut pool, id, work);
        pools.push(pool);
    }
}
