//! From a plan to a bound run: vet it, lock its workspace, get a slot, reserve its budget, get a pod, and bind the run to that pod.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use sandboxrun_api::plan::{Money, Plan};
use sandboxrun_api::{self as api, Reason, RunStatus, Usage};
use tokio::time::{Instant, sleep, timeout};

use super::acquire::{AcquireError, Acquirer, Claimed};
use super::api::{Priority, RunApi, SMALL_STATUS};
use super::bound::{Bound, JustBound};
use super::decide::{StartStep, Step};
use super::egress;
use super::handle::RunHandle;
use super::object::Run;
use super::observe::{Decider, WATCH_LAG};
use super::vet::Vetter;
use crate::admission::{BudgetError, Ledgers, Permit, Queue, Reservation};
use crate::kube::{Urgency, pause_after};
use crate::outcome::Outcome;
use crate::sandbox::{Claim, ClaimedWorkspace};
use crate::state::{Activity, Services};

pub struct Starter {
    pub decider: Decider,
    pub api: Arc<RunApi>,
    pub vetter: Vetter,
    pub queue: Arc<Queue>,
    pub ledgers: Arc<Ledgers>,
    pub services: Arc<Services>,
    pub acquirer: Acquirer,
    pub activity: Arc<Activity>,
}

pub enum Start {
    Bound(Box<Bound>, Box<JustBound>, Permit),
    Failed(Outcome),
    /// Something has changed, so the next step must be decided anew.
    Interrupted,
}

/// All that a run needs to be bound.
struct Prepared {
    slot: Permit,
    claim: Box<Claim>,
    claimed: Claimed,
}

/// A run's final plan, and the workspace that it starts from.
struct Planned {
    plan: Plan,
    workspace: Option<ClaimedWorkspace>,
    /// Under this key, a pod may be waiting with the workspace's files.
    reserved_key: Option<String>,
}

impl Starter {
    /// Shows `note` in the status of a run that cannot start yet, until another step is due. An error ends the run.
    pub async fn wait(&self, handle: &RunHandle, step: &Step, note: &Outcome) -> Result<(), Outcome> {
        let report = async {
            if note.reason == Reason::AwaitingApproval
                && let Some(workspace) = &handle.workspace
            {
                Box::pin(workspace.pin_for_approval(handle.run().view())).await?;
            }
            handle.set_note(Some(note.clone()));
            self.api.keep_reporting(handle).await;
            Ok(())
        };
        tokio::select! {
            biased;
            _ = self.decider.step_after(handle, step) => Ok(()),
            failed = report => failed,
        }
    }

    pub async fn start(&self, handle: &RunHandle, step: &Step, start: &StartStep) -> Start {
        handle.set_note(None);
        let prepared = tokio::select! {
            biased;
            _ = self.decider.step_after(handle, step) => return Start::Interrupted,
            prepared = self.prepare(handle, step, start) => prepared,
            // Progress is reported concurrently, so it never delays the start.
            () = self.api.keep_reporting(handle) => return Start::Interrupted,
        };
        match prepared {
            Ok(prepared) => Box::pin(self.bind(handle, step, *prepared)).await,
            Err(outcome) => Start::Failed(outcome),
        }
    }

    /// This may be cancelled at any point, which frees the slot and deletes the pod.
    async fn prepare(&self, handle: &RunHandle, step: &Step, start: &StartStep) -> Result<Box<Prepared>, Outcome> {
        self.vetter.vet(handle).await?;
        let planned = Box::pin(lock_workspace(handle, &start.plan)).await?;

        let joined = self.queue.join(handle.run().lane(), handle.position, start.caps);
        let mut slot = joined.map_err(|full| Outcome::new(Reason::StartFailed, full))?;

        let mut is_admitted = false;
        loop {
            if let Some(why) = slot.waits_for(start.caps) {
                handle.set_note(Some(Outcome::new(Reason::Queued, why)));
            }
            slot.slot().await;
            // A suspension frees slots, and the runs that get them must not take pods while a live read confirms it.
            while self.decider.cached_step(handle, &handle.run()) != *step {
                sleep(WATCH_LAG).await;
            }
            self.activity.record_activity();

            if !is_admitted {
                is_admitted = true;
                Box::pin(self.admit_bind(handle)).await;
            }
            let claim = Box::pin(self.reserve(handle, start, &planned)).await?;
            let reserved_key = planned.reserved_key.as_deref();
            match Box::pin(self.acquirer.acquire(handle, start, &claim, reserved_key)).await {
                Ok(claimed) => return Ok(Box::new(Prepared { slot, claim, claimed })),
                Err(AcquireError::Failed(outcome)) => return Err(outcome),
                Err(AcquireError::Quota { smaller_pods_fit }) => slot.quota_refused(start.caps, smaller_pods_fit),
                // The watch will show the edit, which changes the step.
                Err(AcquireError::PolicyChanged) => std::future::pending().await,
            }
        }
    }

    /// Waits until etcd can spare the write that binds the run. This comes before the claim, which starts the pod's deadline.
    async fn admit_bind(&self, handle: &RunHandle) {
        let mut admitted = std::pin::pin!(self.api.admit(handle, Urgency::Foreground, SMALL_STATUS));
        if timeout(Duration::from_secs(1), &mut admitted).await.is_err() {
            let why = "the run is large, and waits for its share of the chart's controller.statusBytesPerMinute";
            handle.set_note(Some(Outcome::new(Reason::Queued, why)));
            admitted.await;
        }
    }

    /// Makes the run's claim, and reserves the most that the run can cost in the policy's budget.
    async fn reserve(&self, handle: &RunHandle, start: &StartStep, planned: &Planned) -> Result<Box<Claim>, Outcome> {
        let run = handle.run();
        let plan = &planned.plan;
        if plan.template.proxy {
            self.services.proxy().await.map_err(|why| Outcome::new(Reason::StartFailed, why))?;
        }

        let claim = Box::new(Claim {
            run: handle.subject().clone(),
            plan: plan.clone(),
            transfers: plan.storage.is_some() || !plan.wheels.is_empty() || !run.spec.files.is_empty(),
            workspace: planned.workspace.clone(),
            pass: plan.egress.clone().map(|allowed| egress::access(&run, allowed)),
        });

        let Some(budget) = &plan.budget else { return Ok(claim) };
        let reservation = Reservation {
            run_uid: run.uid(),
            requester: run.spec.requester.as_deref().unwrap_or_default(),
            most: plan.rate.map_or(Money(0), |rate| rate.most()),
            ends_by: start.deadline + claim.pod_deadline(),
        };
        loop {
            match self.ledgers.reserve(run.spec.policy(), budget, &reservation).await {
                Ok(()) => return Ok(claim),
                Err(BudgetError::Api(error)) => pause_after(&error).await,
                Err(why @ BudgetError::Overspent(_)) => return Err(Outcome::new(Reason::Denied, why)),
                Err(why @ BudgetError::Unreadable(_)) => return Err(Outcome::new(Reason::StartFailed, why)),
            }
        }
    }

    /// This is never cancelled, because a write whose answer was lost may have bound the run to this pod.
    async fn bind(&self, handle: &RunHandle, step: &Step, prepared: Prepared) -> Start {
        let Prepared { slot, claim, claimed: Claimed { mut sandbox, record } } = prepared;
        let is_ours = |run: &Run| run.is_running_in(Some(&record.pod_uid));
        let mut in_doubt = false;
        let with_payload = loop {
            let run = handle.run();
            let pod_will_do = sandbox.is_alive() && sandbox.time_left() >= claim.least_time_left();
            let attempt = if in_doubt || run.is_bound() {
                self.api.read(handle, Priority::Start).await
            } else if pod_will_do && self.decider.cached_step(handle, &run) == *step {
                self.api.write(handle, &run, &bound_status(handle, &run, &record), Priority::Start).await
            } else {
                return Start::Interrupted;
            };

            in_doubt = attempt.is_err();
            let known = handle.run();
            match attempt {
                Ok(Some(with_payload)) if is_ours(&with_payload) => break with_payload,
                Ok(_) if known.gone || (known.is_bound() && !is_ours(&known)) => return Start::Interrupted,
                Ok(_) => {}
                Err(error) => pause_after(&error).await,
            }
        };

        self.api.metrics.bound(&claim.plan.template.policy.name, record.warm);
        self.api.metrics.stage("queue", handle.seen_at.elapsed());
        sandbox.pod.urgent = true;
        let bound = Bound { pod: sandbox.pod, claim: *claim, since: Instant::now() };
        Start::Bound(Box::new(bound), Box::new(JustBound { link: sandbox.link, with_payload }), slot)
    }
}

/// Waits for the workspace's lock, plans the run again with the workspace's image and size, and gets its volume.
async fn lock_workspace(handle: &RunHandle, plan: &Plan) -> Result<Box<Planned>, Outcome> {
    let Some(workspace) = &handle.workspace else {
        return Ok(Box::new(Planned { plan: plan.clone(), workspace: None, reserved_key: None }));
    };
    workspace.lock(|why| handle.set_note(Some(why))).await;
    let mut attached = workspace.attach(handle.run().view()).await?;
    let reserved_key =
        Box::pin(workspace.place(handle.subject(), &mut attached, |why| handle.set_note(Some(why)))).await?;
    Ok(Box::new(Planned { plan: attached.plan, workspace: Some(attached.claimed), reserved_key: Some(reserved_key) }))
}

fn bound_status(handle: &RunHandle, run: &Run, record: &api::Sandbox) -> RunStatus {
    let now = Timestamp::now();
    RunStatus {
        sandbox: Some(record.clone()),
        started_at: Some(Time(now)),
        usage: Some(Usage { queued_millis: handle.seen_at.elapsed().as_millis().try_into().ok(), ..Usage::default() }),
        ..handle.unfinished_status(run, &Outcome::new(Reason::Running, ""), now)
    }
}
