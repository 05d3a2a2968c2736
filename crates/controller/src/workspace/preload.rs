//! Loads a workspace into a never-used pod ahead of its next run.

use std::sync::Arc;

use sandboxrun_workspace::snapshot::SnapshotId;
use tokio::time::timeout;

use super::delivery::{Base, Delivery};
use crate::pool::{Reconciler, ReserveRequest, START_TIMEOUT};
use crate::sandbox::{Claim, Sandbox, StartError};

/// When the pod is loaded.
#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    /// A run is still going, so no run may wait for the pod yet. It later needs only that run's changes.
    DuringRun,
    AfterRun,
}

/// Reserves a pod for the workspace, and loads `snapshot` into it. `next` is the claim that the next run is expected to make.
pub fn preload(pools: &Reconciler, delivery: Arc<dyn Delivery>, next: &Claim, snapshot: SnapshotId, moment: Moment) {
    let Some(claimed) = &next.workspace else { return };
    let Some(planned) = &next.plan.workspace else { return };
    let Some(base) = Base::of(next) else { return };
    let base = Base { snapshot, ..base };

    let early = format!("{}/early", claimed.uid);
    let request = ReserveRequest {
        key: if moment == Moment::DuringRun { &early } else { &claimed.uid },
        takes_over: (moment == Moment::AfterRun).then_some(&early),
        claim: next,
        most_per_policy: planned.rules.most_loaded(),
    };
    pools.reserve(&request, move |sandbox| load(delivery, sandbox, base));
}

async fn load(delivery: Arc<dyn Delivery>, mut sandbox: Sandbox, base: Base) -> Result<Sandbox, StartError> {
    let loaded = timeout(START_TIMEOUT, delivery.load(&mut sandbox.link, &base)).await;
    match loaded {
        Ok(Ok(())) => Ok(sandbox),
        Ok(Err(error)) => Err(StartError::Lost(error.to_string())),
        Err(_) => Err(StartError::Lost("a workspace took too long to load".into())),
    }
}
