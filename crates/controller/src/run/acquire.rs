//! Gets a run that has its slot a pod of its own: a warm one or a new one, claimed for that run.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::{Api, Client};
use parking_lot::Mutex;
use sandboxrun_api::plan::PolicyRevision;
use sandboxrun_api::{self as api, CauseCode, NetworkMode, Reason, SandboxPolicy};
use tokio::time::{Instant, sleep};

use super::decide::StartStep;
use super::handle::RunHandle;
use crate::admission::Queue;
use crate::kube::pause_after;
use crate::outcome::Outcome;
use crate::pool::{Need, Pools, ROOM_KEPT_FOR};
use crate::sandbox::{Claim, Launcher, PodRequest, Progress, ProofScope, Purpose, Sandbox, StartError};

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

    /// A pod that is reserved under `reserved_key` is preferred. This may be cancelled at any point, which deletes the pod.
    pub async fn acquire(
        &self,
        handle: &RunHandle,
        step: &StartStep,
        claim: &Claim,
        reserved_key: Option<&str>,
    ) -> Result<Claimed, AcquireError> {
        let template = &claim.plan.template;
        let scope = if claim.plan.mode == NetworkMode::None { ProofScope::NoSockets } else { ProofScope::Sockets };
        let need = Need { template, scope, time_left: claim.pod_deadline() };
        self.pools.record_demand(template);

        let mut broken = 0;
        loop {
            let sandbox = match self.take_warm(&need, reserved_key).await {
                Some(warm) => Ok(warm),
                None => self.launch(handle, &need, step.deadline).await,
            };
            let attempt = match sandbox {
                Ok(sandbox) => self.claim(handle, sandbox, claim).await,
                Err(error) => Err(error),
            };
            if matches!(attempt, Err(StartError::Broken(_))) {
                broken += 1;
            }

            match attempt {
                Ok(claimed) => return claimed.ok_or(AcquireError::PolicyChanged),
                Err(StartError::Failed(outcome)) => return Err(AcquireError::Failed(outcome)),
                Err(StartError::Quota(refusal)) => {
                    let room_is_being_made = self.pools.make_room_in_quota(&refusal);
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

    async fn take_warm(&self, need: &Need<'_>, reserved_key: Option<&str>) -> Option<Sandbox> {
        let reserved = match reserved_key {
            Some(key) => self.pools.take_reserved(key, need).await,
            None => None,
        };
        if let Some(warm) = reserved.or_else(|| self.pools.take(need)) {
            self.queue.quota_admitted();
            return Some(warm);
        }

        let mut smaller = self.pools.take_smaller(need)?;
        if let Err(error) = self.launcher.resize(&mut smaller, need.template).await {
            tracing::warn!(%error, "cannot resize a warm pod; starting a new one");
            return None;
        }
        self.queue.quota_admitted();
        Some(smaller)
    }

    /// Starts a new pod. `deadline` is the time by which the run must have started.
    async fn launch(&self, handle: &RunHandle, need: &Need<'_>, deadline: Timestamp) -> Result<Sandbox, StartError> {
        let made_room_at = Mutex::new(None::<Instant>);
        let progress = |progress: Progress<'_>| match progress {
            Progress::Created => self.queue.quota_admitted(),
            Progress::Waiting(why) => note(handle, why),
            Progress::Pulling(why) => {
                handle.set_note(Some(Outcome::new(Reason::Starting, why).caused_by(CauseCode::ImagePullSlow)));
            }
            Progress::Unschedulable { why, pod, shortage } => {
                let mut made_room_at = made_room_at.lock();
                // The scheduler takes a moment to use room that was made.
                if made_room_at.is_none_or(|at| at.elapsed() > ROOM_KEPT_FOR)
                    && self.pools.make_room_on_a_node(pod, shortage)
                {
                    *made_room_at = Some(Instant::now());
                }
                note(handle, why);
            }
        };

        let left: Duration = deadline.duration_since(Timestamp::now()).try_into().unwrap_or_default();
        let request = PodRequest {
            template: need.template,
            lifetime: left + need.time_left,
            scope: need.scope,
            purpose: Purpose::Run,
            new_volume: None,
            progress: &progress,
        };
        let sandbox = Box::pin(self.launcher.launch(&request)).await?;
        if made_room_at.lock().is_some() {
            self.pools.room_was_used(&sandbox.node);
        }
        Ok(sandbox)
    }

    /// Returns `None` if the policy has changed. A failure of the API server is not the pod's fault, so the pod is kept.
    async fn claim(
        &self,
        handle: &RunHandle,
        mut sandbox: Sandbox,
        claim: &Claim,
    ) -> Result<Option<Claimed>, StartError> {
        let revision = &claim.plan.template.policy;
        loop {
            // The watch of policies may lag an edit that was made before this run was created.
            let (claimed, policy) =
                tokio::join!(self.launcher.claim(&mut sandbox, claim), self.policies.get_metadata_opt(&revision.name));
            if let Ok(policy) = &policy
                && policy.as_ref().is_none_or(|policy| PolicyRevision::of(&policy.metadata) != *revision)
            {
                return Ok(None);
            }

            match (claimed, policy) {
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
