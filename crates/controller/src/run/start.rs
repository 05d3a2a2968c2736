//! From a plan to a bound run: vet it, get a slot, reserve its budget, get a pod, and bind the run to that pod.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use sandboxrun_api::plan::Money;
use sandboxrun_api::{self as api, Reason, RunStatus, SandboxRun, Usage};
use tokio::time::{Instant, sleep, timeout};

use super::acquire::{AcquireError, Claimed};
use super::api::{Priority, SMALL_STATUS};
use super::decide::{StartStep, Step};
use super::handle::RunHandle;
use super::monitor::{Bound, Fresh};
use super::object::Run;
use super::observe::WATCH_LAG;
use super::status::restate;
use super::workspace::Attached;
use super::{Acquirer, Decider, RunApi, Vetter, Workspaces, egress};
use crate::admission::{BudgetError, Ledgers, Permit, Queue, Reservation};
use crate::kube::{Urgency, pause_after};
use crate::outcome::Outcome;
use crate::sandbox::Claim;
use crate::state::{Activity, Services};

pub struct Starter {
    pub decider: Decider,
    pub api: Arc<RunApi>,
    pub vetter: Vetter,
    pub queue: Arc<Queue>,
    pub ledgers: Arc<Ledgers>,
    pub services: Arc<Services>,
    pub acquirer: Acquirer,
    pub workspaces: Workspaces,
    pub load: Arc<Activity>,
}

pub enum Start {
    Bound(Box<Bound>, Box<Fresh>, Permit),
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

impl Starter {
    pub async fn start(&self, handle: &RunHandle, step: &Step, start: &StartStep) -> Start {
        handle.set_note(None);
        let prepared = tokio::select! {
            biased;
            _ = self.decider.step_after(handle, step) => return Start::Interrupted,
            prepared = self.prepare(handle, step, start) => prepared,
            // Beside the work and not in its way: a run that finds a warm pod never writes a note.
            () = self.api.keep_reporting(handle) => return Start::Interrupted,
        };
        match prepared {
            Ok(prepared) => Box::pin(self.bind(handle, step, *prepared)).await,
            Err(outcome) => Start::Failed(outcome),
        }
    }

    /// May be dropped at any point: the slot and the pod go with it.
    async fn prepare(&self, handle: &RunHandle, step: &Step, start: &StartStep) -> Result<Box<Prepared>, Outcome> {
        self.vetter.vet(handle).await?;
        let attached = Box::new(Box::pin(self.workspaces.attach(handle, &start.plan, &self.decider.state)).await?);
        let joined = self.queue.join(handle.run().lane(), handle.place, start.caps);
        let mut slot = joined.map_err(|full| Outcome::new(Reason::StartFailed, full))?;
        let mut may_write = false;
        loop {
            if let Some(why) = slot.waits_for(start.caps) {
                handle.set_note(Some(Outcome::new(Reason::Queued, why)));
            }
            slot.slot().await;
            // A suspension frees slots, and the runs that get them must not take pods while a live read confirms it.
            while self.decider.cached_step(handle, &handle.run()) != *step {
                sleep(WATCH_LAG).await;
            }
            self.load.record_activity();
            if !std::mem::replace(&mut may_write, true) {
                Box::pin(self.admit_bind(handle)).await;
            }
            let claim = Box::pin(self.reserve(handle, start, &attached)).await?;
            match Box::pin(self.acquirer.acquire(handle, start, &claim)).await {
                Ok(claimed) => return Ok(Box::new(Prepared { slot, claim, claimed })),
                Err(AcquireError::Failed(outcome)) => return Err(outcome),
                Err(AcquireError::Quota { smaller_pods_fit }) => slot.quota_refused(start.caps, smaller_pods_fit),
                // The watch will show the edit, which changes the step.
                Err(AcquireError::PolicyChanged) => std::future::pending().await,
            }
        }
    }

    /// Before the claim, because the claim starts the pod's last deadline.
    async fn admit_bind(&self, handle: &RunHandle) {
        let mut admitted = std::pin::pin!(self.api.admit(handle, Urgency::Foreground, SMALL_STATUS));
        if timeout(Duration::from_secs(1), &mut admitted).await.is_err() {
            let why = "the run is large, and waits for its share of the chart's controller.statusBytesPerMinute";
            handle.set_note(Some(Outcome::new(Reason::Queued, why)));
            admitted.await;
        }
    }

    async fn reserve(&self, handle: &RunHandle, start: &StartStep, attached: &Attached) -> Result<Box<Claim>, Outcome> {
        let (run, plan) = (handle.run(), &attached.plan);
        if plan.shape.proxy {
            self.services.proxy().await.map_err(|why| Outcome::new(Reason::StartFailed, why))?;
        }
        let object = || SandboxRun { metadata: run.meta.clone(), spec: run.spec.clone(), status: None };
        let claim = Box::new(Claim {
            run: handle.subject().clone(),
            plan: plan.clone(),
            transfers: plan.storage.is_some() || !plan.wheels.is_empty() || !run.spec.files.is_empty(),
            workspace: attached.workspace.clone(),
            pass: plan.egress.clone().map(|allowed| egress::pass(&object(), allowed)),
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

    /// Never given up halfway: a write whose answer was lost may have bound the run to this pod.
    async fn bind(&self, handle: &RunHandle, step: &Step, prepared: Prepared) -> Start {
        let Prepared { slot, claim, claimed: Claimed { mut sandbox, record } } = prepared;
        let is_ours = |run: &Run| run.is_running_in(Some(&record.pod_uid));
        let mut in_doubt = false;
        let whole = loop {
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
                Ok(Some(whole)) if is_ours(&whole) => break whole,
                Ok(_) if known.gone || (known.is_bound() && !is_ours(&known)) => return Start::Interrupted,
                Ok(_) => {}
                Err(error) => pause_after(&error).await,
            }
        };
        self.api.metrics.bound(&claim.plan.shape.origin.name, record.warm);
        self.api.metrics.stage("queue", handle.seen_at.elapsed());
        sandbox.pod.urgent = true;
        let bound = Bound { pod: sandbox.pod, claim: *claim, since: Instant::now() };
        Start::Bound(Box::new(bound), Box::new(Fresh { link: sandbox.link, whole }), slot)
    }
}

fn bound_status(handle: &RunHandle, run: &Run, record: &api::Sandbox) -> RunStatus {
    let now = Timestamp::now();
    RunStatus {
        sandbox: Some(record.clone()),
        started_at: Some(Time(now)),
        usage: Some(Usage { queued_millis: handle.seen_at.elapsed().as_millis().try_into().ok(), ..Usage::default() }),
        ..handle.with_workspace(restate(run, &Outcome::new(Reason::Running, ""), now), true)
    }
}
