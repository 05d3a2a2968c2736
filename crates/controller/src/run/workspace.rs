//! A run's use of its workspace: its turn, the snapshot that it starts from, and what becomes of its changes.

use std::sync::Arc;

use sandboxrun_api::plan::{self, Footprint, Plan};
use sandboxrun_api::{CauseCode, Reason, RunWorkspace, SandboxPolicy, SaveFailure};
use sandboxrun_workspace::snapshot::SnapshotId;

use super::handle::RunHandle;
use super::object::Run;
use crate::kube::Tasks;
use crate::metrics::Metrics;
use crate::outcome::Outcome;
use crate::pool::Reconciler;
use crate::sandbox::{Claim, ClaimedWorkspace};
use crate::state::StateWatch;
use crate::workspace::{
    Head, NotSaved, Objects, Saved, Settled, Snapshots, Standing, Tracked, Turn, Turns, Unusable, Writer,
};

#[derive(Clone)]
pub struct Workspaces {
    pub objects: Objects,
    pub snapshots: Arc<Snapshots>,
    pub turns: Arc<Turns>,
    pub tracked: Arc<Tracked>,
    pub pools: Reconciler,
    pub metrics: Arc<Metrics>,
    pub tasks: Tasks,
}

/// What a bound run's status is to say of its workspace.
pub struct Change {
    pub status: RunWorkspace,
    /// Why the workspace is as it was before a run that was to write it.
    pub not_saved: Option<String>,
}

/// The workspace that a run starts from, and the run's plan with the limits that this calls for.
pub struct Attached {
    pub workspace: Option<ClaimedWorkspace>,
    pub plan: Plan,
}

impl Workspaces {
    pub fn join(&self, run: &Run) -> Option<Turn> {
        let asked = run.spec.workspace.as_ref()?;
        let recorded = run.status.workspace.as_ref().and_then(|workspace| workspace.sequence);
        let sequence = recorded.or_else(|| run.meta.resource_version.as_ref()?.parse().ok()).unwrap_or(0);
        let standing = match (asked.read_only, run.is_bound()) {
            (true, _) => Standing::Aside,
            (false, true) => Standing::Holding,
            (false, false) => Standing::Waiting,
        };
        let turn = self.turns.join(run.namespace(), &asked.name, sequence, standing);
        run.snapshot_before().into_iter().for_each(|before| turn.pin(before));
        Some(turn)
    }

    /// Chooses the snapshot and the limits that the approver is shown. Others go first meanwhile, since an approval can
    /// take hours.
    pub async fn pin_for_approval(&self, handle: &RunHandle, state: &StateWatch) -> Result<(), Outcome> {
        let (run, Some(turn)) = (handle.run(), handle.turn()) else { return Ok(()) };
        turn.stand_aside();
        if turn.pinned().is_none() {
            let head = self.head(&run).await?;
            raise_limits(handle, &*policy_of(&run, state).await, &head)?;
            turn.pin(head.workspace.snapshot);
        }
        Ok(())
    }

    /// Waits for the run's turn, and finds the snapshot that it starts from.
    pub async fn attach(&self, handle: &RunHandle, plan: &Plan, state: &StateWatch) -> Result<Attached, Outcome> {
        let Some(turn) = handle.turn() else { return Ok(Attached { workspace: None, plan: plan.clone() }) };
        if plan.writes_workspace() && !turn.try_take() {
            handle.set_note(Some(Outcome::new(Reason::Queued, "the run waits for earlier runs in its workspace")));
            turn.take().await;
        }
        let run = handle.run();
        let mut head = self.head(&run).await?;
        let policy = policy_of(&run, state).await;
        match run.snapshot_before() {
            Some(approved) if approved != head.workspace.snapshot && plan.writes_workspace() => {
                let why =
                    "the workspace has changed since the snapshot that was shown for approval; create the run again";
                return Err(Outcome::new(Reason::Denied, why));
            }
            // The limits were fixed with it.
            Some(approved) => head.workspace.snapshot = approved,
            None => raise_limits(handle, &policy, &head)?,
        }
        let plan = plan::plan(&plan::with_limits(&run.spec, &handle.raised_limits()), &policy)?;
        turn.pin(head.workspace.snapshot);
        Ok(Attached { workspace: Some(head.workspace), plan })
    }

    async fn head(&self, run: &Run) -> Result<Head, Outcome> {
        let name = run.spec.workspace.as_ref().map_or("", |asked| &asked.name);
        let head = self.objects.head(run.namespace(), name, run.spec.policy(), run.caller()).await;
        head.map_err(|why| match why {
            Unusable::Missing(_) => Outcome::new(Reason::Denied, why).caused_by(CauseCode::NoWorkspace),
            _ => Outcome::new(Reason::Denied, why),
        })
    }

    /// Waits until the workspace of a bound run is deleted, which is never if it has none.
    pub async fn deletion(&self, claim: &Claim) -> Outcome {
        let Some((claimed, planned)) = claim.workspace.as_ref().zip(claim.plan.workspace.as_ref()) else {
            return std::future::pending().await;
        };
        self.tracked.until_deleted(&self.objects, &claim.run.namespace, &planned.asked.name, &claimed.uid).await;
        Outcome::new(Reason::Cancelled, "the run's workspace was deleted").caused_by(CauseCode::NoWorkspace)
    }

    /// Moves the workspace on, before the run's status says so. `sent` is `None` if the pod's changes did not all arrive.
    pub async fn settle(&self, run: &Run, sent: Option<(&Claim, &Result<Saved, NotSaved>)>) -> Option<Change> {
        let (asked, before) = run.spec.workspace.as_ref().zip(run.snapshot_before())?;
        let before = Some(before.to_string());
        let mut status = RunWorkspace { after: before.clone(), before, ..RunWorkspace::default() };
        let saved = sent.and_then(|(claim, sent)| claim.workspace.as_ref().zip(sent.as_ref().ok()));
        let settled = if asked.read_only {
            None
        } else {
            let writer = Writer { name: run.name(), uid: run.uid(), is_approved: run.spec.approved_by.is_some() };
            Some(self.objects.settle(run.namespace(), &asked.name, writer, saved).await)
        };
        if let Some(settled) = &settled {
            self.metrics.workspace_changed("run", matches!(settled, Settled::Saved(_)));
        }
        let cause = match (settled, sent) {
            (Some(Settled::Saved(status)), _) => return Some(Change { status, not_saved: None }),
            (Some(Settled::Overtaken), _) => Some((SaveFailure::Replaced, "it was deleted or replaced during the run")),
            (Some(_), Some((_, Err(not_saved)))) => {
                status.largest.clone_from(&not_saved.largest);
                Some((not_saved.code, &*not_saved.cause))
            }
            (Some(_), _) => Some((SaveFailure::Interrupted, "the run ended before its pod had sent them")),
            (None, _) => None,
        };
        let (objects, namespace, name) = (self.objects.clone(), run.namespace().to_owned(), asked.name.clone());
        self.tasks.spawn("workspace use", async move { objects.touch(&namespace, &name).await });
        status.not_saved = cause.map(|(code, _)| code.to_string());
        let not_saved = cause
            .map(|(_, cause)| format!("the run's changes were not saved, and its workspace is as it was: {cause}"));
        Some(Change { status, not_saved })
    }

    /// Has a pod wait for the next run like this one. `plan` is what that run will get.
    pub fn preload(&self, claim: &Claim, plan: Plan, change: &Change) {
        if let Some(after) = change.status.after.as_deref().and_then(SnapshotId::parse) {
            self.pools.preload(&Claim { plan, ..claim.clone() }, after, self.snapshots.clone());
        }
    }
}

/// The plan of a run like `run`, once its workspace holds this much. `None` if there can be no such run.
pub fn next_plan(run: &Run, policy: &SandboxPolicy, footprint: Footprint) -> Option<Plan> {
    let raised = plan::raised_limits(&run.spec, &policy.spec, footprint).ok()?;
    plan::plan(&plan::with_limits(&run.spec, &raised), policy).ok()
}

fn raise_limits(handle: &RunHandle, policy: &SandboxPolicy, head: &Head) -> Result<(), Outcome> {
    let footprint = Footprint { size: head.size, files: head.files };
    handle.raise_limits(plan::raised_limits(&handle.run().spec, &policy.spec, footprint)?);
    Ok(())
}

/// Waits while the policy is missing. That calls for another step, which replaces the one in progress.
async fn policy_of(run: &Run, state: &StateWatch) -> Arc<SandboxPolicy> {
    let mut changes = state.changes();
    loop {
        if let Ok(policy) = changes.borrow_and_update().policy(run.spec.policy()) {
            return policy.clone();
        }
        let _ = changes.changed().await;
    }
}
