//! From a plan to a bound run: vet it, get a slot, reserve its budget, get a pod, claim the pod, bind the run.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Api;
use tokio::sync::watch;

use super::attend::Bound;
use super::{Life, Run, Step, decide, write};
use crate::api::{self, NetworkMode, Reason, RunStatus, SandboxPolicy, SandboxRun, Usage};
use crate::controller::budget::Reservation;
use crate::controller::pod::{self, Claim, NoPod, Order, Sandbox, Scope};
use crate::controller::queue::{Caps, Ticket};
use crate::controller::{Outcome, egress, result, services};
use crate::plan::{Money, Origin, Plan, content};

/// Payloads are read a few at a time, or a restart would read the whole backlog's at once.
static READERS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(4);
/// Limit: The pods whose container fails before it has any code, after which the run is `StartFailed`.
const BROKEN_PODS: usize = 3;

enum NotReady {
    Failed(Outcome),
    Api(kube::Error),
}

impl From<kube::Error> for NotReady {
    fn from(error: kube::Error) -> Self {
        Self::Api(error)
    }
}

fn refused(reason: Reason) -> impl Fn(String) -> NotReady {
    move |why| NotReady::Failed(Outcome::new(reason, &why))
}

type Notes = watch::Sender<Option<Outcome>>;

impl Life {
    pub(super) async fn start(&self, step: &Step, plan: &Plan) -> kube::Result<()> {
        let notes = Notes::new(None);
        let deadline = step.until().unwrap_or_default();
        let ready = tokio::select! {
            ready = self.prepare(plan, deadline, &notes) => ready,
            _ = self.step_after(step) => return Ok(()),
            () = self.keep_reporting(&notes) => return Ok(()),
        };
        match ready {
            Ok((slot, sandbox, claim, record)) => Box::pin(self.bind(step, slot, sandbox, claim, record)).await,
            Err(NotReady::Failed(outcome)) => Box::pin(self.finish_unbound(&outcome)).await?,
            Err(NotReady::Api(error)) => return Err(error),
        }
        Ok(())
    }

    /// Beside the work and not in its way: a run that finds a warm pod never writes a note.
    async fn keep_reporting(&self, notes: &Notes) {
        let mut notes = notes.subscribe();
        loop {
            let note = notes.borrow_and_update().clone();
            if let Some(note) = note
                && let Err(error) = Box::pin(self.report(&note)).await
            {
                self.pause_after(&error).await;
            } else if notes.changed().await.is_err() {
                return;
            }
        }
    }

    /// May be dropped at any point: the slot and the pod go with it.
    async fn prepare(
        &self,
        plan: &Plan,
        deadline: Timestamp,
        notes: &Notes,
    ) -> Result<(Ticket, Box<Sandbox>, Box<Claim>, api::Sandbox), NotReady> {
        Box::pin(self.vet(plan)).await?;
        let caps = caps(plan);
        let mut ticket =
            self.cluster.queue.join(self.run().lane(), self.place, caps).map_err(refused(Reason::StartFailed))?;
        let note = |reason, message: &str| drop(notes.send_replace(Some(Outcome::new(reason, message))));
        let quota_is_full = "the sandbox namespace's ResourceQuota is full; the run starts when a pod there ends";
        if !ticket.has_slot() {
            let slots_are_taken = "the policy's limit on concurrent runs is reached; the run starts when one ends";
            note(Reason::Queued, if self.cluster.queue.is_short_of_quota() { quota_is_full } else { slots_are_taken });
        }
        let mut broken = 0;
        loop {
            ticket.slot().await;
            self.cluster.lull.stir();
            let claim = Box::pin(self.reserve(plan, deadline)).await?;
            let attempt = Box::pin(self.claim_a_pod(&claim, deadline, &|why| note(Reason::Starting, &why))).await;
            broken += usize::from(matches!(attempt, Err(NoPod::Broken(_))));
            match attempt {
                Ok((sandbox, record)) => return Ok((ticket, sandbox, claim, record)),
                Err(NoPod::Failed(outcome)) => return Err(NotReady::Failed(outcome)),
                Err(NoPod::Quota(_)) => {
                    note(Reason::Queued, quota_is_full);
                    ticket.quota_refused(caps);
                    self.cluster.pools.give_way();
                }
                Err(NoPod::Broken(why)) if broken == BROKEN_PODS => return Err(refused(Reason::StartFailed)(why)),
                Err(NoPod::Lost(why) | NoPod::Broken(why)) => {
                    note(Reason::Starting, &format!("{why}; trying another pod"));
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            }
        }
    }

    /// The checks that need the payload. Only a run that has such a check pays for the read.
    async fn vet(&self, plan: &Plan) -> Result<(), NotReady> {
        let policy = self
            .cluster
            .world
            .borrow()
            .policies
            .get(&plan.shape.origin.name)
            .and_then(|policy| policy.read.clone().ok());
        let guardrails = policy.as_ref().map_or(&[][..], |policy| &policy.spec.guardrails);
        if guardrails.is_empty() && self.run().spec.result_schema.is_none() {
            return Ok(());
        }

        let _turn = READERS.acquire().await;
        let Some(run) = self.read().await? else { return Ok(()) };
        content::vet(&run.spec, guardrails).map_err(refused(Reason::Denied))?;
        match run.spec.result_schema.filter(|schema| !schema.is_empty()) {
            Some(schema) => result::schema::check_schema(&schema).await.map_err(refused(Reason::Denied)),
            None => Ok(()),
        }
    }

    async fn reserve(&self, plan: &Plan, deadline: Timestamp) -> Result<Box<Claim>, NotReady> {
        let run = self.run();
        if plan.shape.proxy {
            self.cluster.services.address(self.cluster, services::PROXY).await.map_err(refused(Reason::StartFailed))?;
        }
        let object = || SandboxRun { metadata: run.meta.clone(), spec: run.spec.clone(), status: None };
        let claim = Claim {
            run: self.subject().clone(),
            plan: plan.clone(),
            transfers: plan.storage.is_some() || !plan.wheels.is_empty() || !run.spec.files.is_empty(),
            pass: plan.grant.clone().map(|grant| egress::pass(&object(), grant)),
        };
        if let Some(budget) = &plan.budget {
            let reservation = Reservation {
                run_uid: run.uid(),
                requester: run.spec.requester.as_deref().unwrap_or_default(),
                most: plan.rate.map_or(Money(0), |rate| rate.most()),
                ends_by: deadline + claim.span(),
            };
            self.cluster
                .ledgers
                .reserve(self.cluster, run.spec.policy(), budget, &reservation)
                .await?
                .map_err(NotReady::Failed)?;
        }
        Ok(Box::new(claim))
    }

    async fn claim_a_pod(
        &self,
        claim: &Claim,
        deadline: Timestamp,
        progress: &(dyn Fn(String) + Sync),
    ) -> Result<(Box<Sandbox>, api::Sandbox), NoPod> {
        let (cluster, shape) = (self.cluster, &claim.plan.shape);
        let scope = if claim.plan.mode == NetworkMode::None { Scope::NoSockets } else { Scope::Sockets };
        let mut sandbox = if let Some(warm) = cluster.pools.take(shape, scope, &cluster.nodes) {
            cluster.queue.quota_gave();
            warm
        } else {
            let left: Duration = deadline.duration_since(Timestamp::now()).try_into().unwrap_or_default();
            pod::launch(cluster, &Order { shape, lifetime: left + claim.span(), scope, for_run: true, progress })
                .await?
        };
        // The watch of policies may lag an edit that was made before this run was created.
        let policies = Api::<SandboxPolicy>::all(cluster.client.clone());
        let (record, policy) =
            tokio::join!(sandbox.claim(cluster, claim), policies.get_metadata_opt(&shape.origin.name));
        if policy?.is_none_or(|policy| Origin::of(&policy.metadata) != shape.origin) {
            return Err(NoPod::Lost("the policy has changed".into()));
        }
        Ok((Box::new(sandbox), record?))
    }

    /// Never given up halfway: a write whose answer was lost may have bound the run to this pod.
    async fn bind(&self, step: &Step, slot: Ticket, sandbox: Box<Sandbox>, claim: Box<Claim>, record: api::Sandbox) {
        let mut in_doubt = false;
        let whole = loop {
            let (run, now) = (self.run(), Timestamp::now());
            let attempt = if in_doubt || run.is_bound() {
                self.read().await
            } else if decide(&run, &self.cluster.world.borrow(), now) == *step && sandbox.is_alive() {
                self.write(&run, &self.bound_status(&run, &record, now)).await
            } else {
                return;
            };
            in_doubt = attempt.is_err();
            match attempt {
                Ok(Some(whole)) if whole.is_running_in(Some(&record.pod_uid)) => break whole,
                Ok(_)
                    if self.run().gone
                        || (self.run().is_bound() && !self.run().is_running_in(Some(&record.pod_uid))) =>
                {
                    return;
                }
                Ok(_) => {}
                Err(error) => self.pause_after(&error).await,
            }
        };
        self.cluster.metrics.bound(&claim.plan.shape.origin.name, record.warm);
        self.cluster.metrics.stage("queue", self.seen_at.elapsed());
        let bound = Bound { pod: sandbox.pod, claim, since: tokio::time::Instant::now() };
        self.attend(bound, Some((sandbox.link, whole)), None).await;
        drop(slot);
    }

    fn bound_status(&self, run: &Run, record: &api::Sandbox, now: Timestamp) -> RunStatus {
        RunStatus {
            sandbox: Some(record.clone()),
            started_at: Some(Time(now)),
            usage: Some(Usage {
                queued_millis: self.seen_at.elapsed().as_millis().try_into().ok(),
                ..Usage::default()
            }),
            ..write::restate(run, &Outcome::new(Reason::Running, ""), now)
        }
    }
}

fn caps(plan: &Plan) -> Caps {
    let most =
        |ceilings: Option<&api::Ceilings>| ceilings.and_then(|ceilings| ceilings.max_concurrent).unwrap_or(u32::MAX);
    let budget = plan.budget.as_ref();
    Caps {
        policy: plan.max_concurrent.min(most(budget.map(|budget| &budget.total))) as usize,
        requester: most(budget.map(|budget| &budget.per_requester)) as usize,
    }
}
