//! Gets a run that has its slot a pod of its own: a warm one or a new one, claimed for that run.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::{Api, Client};
use parking_lot::Mutex;
use sandboxrun_api::plan::PolicyRevision;
use sandboxrun_api::{self as api, NetworkMode, Reason, SandboxPolicy};
use tokio::time::{Instant, sleep};

use super::decide::StartStep;
use super::handle::RunHandle;
use crate::admission::Queue;
use crate::kube::pause_after;
use crate::outcome::Outcome;
use crate::pool::{Need, Pools, ROOM_KEPT_FOR};
use crate::sandbox::{Claim, Launcher, PodRequest, Progress, Purpose, Sandbox, Scope, StartError};

/// Limit: The pods whose container fails before it has any code, after which the run is `StartFailed`.
const BROKEN_PODS: usize = 3;

pub struct Acquirer {
    pools: Arc<Pools>,
    launcher: Arc<Launcher>,
    queue: Arc<Queue>,
    policies: Api<SandboxPolicy>,
}

/// A claimed pod, and its record for the run's status.
pub struct Claimed {
    pub sandbox: Sandbox,
    pub record: api::Sandbox,
}

pub enum AcquireError {
    /// The run must go back to the queue.
    Quota {
        smaller_pods_fit: bool,
    },
    /// The watch has yet to show an edit of the policy.
    PolicyChanged,
    Failed(Outcome),
}

impl Acquirer {
    pub fn new(pools: Arc<Pools>, launcher: Arc<Launcher>, queue: Arc<Queue>, client: Client) -> Self {
        Self { pools, launcher, queue, policies: Api::all(client) }
    }

    /// May be dropped at any point: the pod goes with it.
    pub async fn acquire(&self, handle: &RunHandle, step: &StartStep, claim: &Claim) -> Result<Claimed, AcquireError> {
        self.pools.record_demand(&claim.plan.shape);
        let mut broken = 0;
        loop {
            let attempt =
                async { self.claim(handle, self.sandbox(handle, step.deadline, claim).await?, claim).await }.await;
            broken += usize::from(matches!(attempt, Err(StartError::Broken(_))));
            match attempt {
                Ok(claimed) => return claimed.ok_or(AcquireError::PolicyChanged),
                Err(StartError::Failed(outcome)) => return Err(AcquireError::Failed(outcome)),
                Err(StartError::Quota(refusal)) => {
                    let room_is_being_made = self.pools.give_way_in_quota(&refusal);
                    return Err(AcquireError::Quota { smaller_pods_fit: refusal.leaves_room() && !room_is_being_made });
                }
                Err(StartError::Broken(why)) if broken == BROKEN_PODS => {
                    return Err(AcquireError::Failed(Outcome::new(Reason::StartFailed, why)));
                }
                Err(error) => {
                    note(handle, format!("{error}; trying another pod"));
                    sleep(Duration::from_millis(250)).await;
                }
            }
        }
    }

    async fn sandbox(&self, handle: &RunHandle, deadline: Timestamp, claim: &Claim) -> Result<Sandbox, StartError> {
        let shape = &claim.plan.shape;
        let scope = if claim.plan.mode == NetworkMode::None { Scope::NoSockets } else { Scope::Sockets };
        let need = Need { shape, scope, span: claim.pod_deadline() };
        let loaded = match &claim.workspace {
            Some(workspace) => self.pools.take_loaded(&workspace.uid, &need).await,
            None => None,
        };
        if let Some(warm) = loaded.or_else(|| self.pools.take(&need)) {
            self.queue.quota_admitted();
            return Ok(warm);
        }
        if let Some(mut smaller) = self.pools.take_smaller(&need) {
            match self.launcher.resize(&mut smaller, shape).await {
                Ok(()) => {
                    self.queue.quota_admitted();
                    return Ok(smaller);
                }
                Err(error) => tracing::warn!(%error, "cannot resize a warm pod; starting a new one"),
            }
        }
        let gave_way_at = Mutex::new(None::<Instant>);
        let progress = |progress: Progress<'_>| match progress {
            Progress::Created => self.queue.quota_admitted(),
            Progress::Waiting(why) => note(handle, why),
            Progress::Unschedulable { why, pod, shortage } => {
                let mut gave_way_at = gave_way_at.lock();
                // The scheduler takes a moment to use room that was made.
                if gave_way_at.is_none_or(|at| at.elapsed() > ROOM_KEPT_FOR)
                    && self.pools.give_way_on_a_node(pod, shortage)
                {
                    *gave_way_at = Some(Instant::now());
                }
                note(handle, why);
            }
        };
        let left: Duration = deadline.duration_since(Timestamp::now()).try_into().unwrap_or_default();
        let request = PodRequest {
            template: shape,
            lifetime: left + claim.pod_deadline(),
            scope,
            purpose: Purpose::Run,
            progress: &progress,
        };
        let sandbox = Box::pin(self.launcher.launch(&request)).await?;
        if gave_way_at.lock().is_some() {
            self.pools.room_was_used(&sandbox.node);
        }
        Ok(sandbox)
    }

    /// `None` if the policy has changed. A failure of the API server is not the pod's fault, so the pod is kept.
    async fn claim(
        &self,
        handle: &RunHandle,
        mut sandbox: Sandbox,
        claim: &Claim,
    ) -> Result<Option<Claimed>, StartError> {
        let origin = &claim.plan.shape.origin;
        loop {
            // The watch of policies may lag an edit that was made before this run was created.
            match tokio::join!(self.launcher.claim(&mut sandbox, claim), self.policies.get_metadata_opt(&origin.name)) {
                (_, Ok(policy))
                    if policy.as_ref().is_none_or(|policy| PolicyRevision::of(&policy.metadata) != *origin) =>
                {
                    return Ok(None);
                }
                (Ok(record), Ok(_)) => return Ok(Some(Claimed { sandbox, record })),
                (Err(StartError::Api(error)), _) | (Ok(_), Err(error)) => {
                    note(handle, format!("the pod cannot be claimed yet, because the API server fails: {error}"));
                    pause_after(&error).await;
                }
                (Err(error), _) => return Err(error),
            }
        }
    }
}

fn note(handle: &RunHandle, why: String) {
    handle.set_note(Some(Outcome::new(Reason::Starting, why)));
}
