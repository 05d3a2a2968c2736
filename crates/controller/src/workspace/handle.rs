//! The one way in which a run uses its workspace.
//!
//! A run calls its [`Handle`] in this order:
//!
//! 1. [`lock`](Handle::lock) waits for the earlier runs, and [`attach`](Handle::attach) chooses the snapshot.
//!    If the policy has volumes, [`place`](Handle::place) then gets one that holds it.
//! 2. [`load`](Handle::load) gets that snapshot into the run's pod.
//! 3. A [`saver`](Handle::saver) stores the code's changes in the bucket as a new snapshot.
//! 4. [`commit`](Handle::commit) makes that snapshot the workspace's, or [`abandon`](Handle::abandon) discards it.
//! 5. [`release`](Handle::release) takes the used pod, which must have stopped before its volume is used again.
//!
//! Dropping the handle releases the lock.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use kube::api::ObjectMeta;
use parking_lot::Mutex;
use sandboxrun_api::plan::{self, Footprint, Plan};
use sandboxrun_api::{CauseCode, Limits, Phase, Reason, RunSpec, RunStatus, SandboxPolicy, SaveFailure, labels};
use sandboxrun_protocol::WorkspaceJob;
use sandboxrun_workspace::snapshot::SnapshotId;
use tokio::sync::{Notify, watch};

use super::commit::{Commit, Committer};
use super::delivery::{Base, Delivery, LoadError, NotSaved, Saved};
use super::head::{self, Head};
use super::lock::{LockState, WriteLock, WriteLocks};
use super::metrics::WorkspaceMetrics;
use super::objects::Objects;
use super::preload::{Moment, preload};
use super::report::CommitReport;
use super::saver::{SaveResult, Saver};
use super::tracked::Tracked;
use super::volume::{VolumeDelivery, Volumes};
use crate::audit::Subject;
use crate::kube::Tasks;
use crate::outcome::Outcome;
use crate::pool::Reconciler;
use crate::sandbox::{Claim, ClaimedWorkspace, Link, PodGuard};
use crate::state::ClusterState;

/// A run that ends within this time is not slowed by the load of the next run's pod.
const PRELOAD_DELAY: Duration = Duration::from_millis(250);

/// What the handles of all runs share.
pub struct Workspaces {
    /// Unit tests have no pods.
    pub(super) pods: Option<PodSources>,
    pub(super) objects: Objects,
    pub(super) delivery: Arc<dyn Delivery>,
    pub(super) locks: Arc<WriteLocks>,
    pub(super) tracked: Arc<Tracked>,
    pub(super) state: watch::Receiver<ClusterState>,
    pub(super) metrics: WorkspaceMetrics,
    pub(super) tasks: Tasks,
}

pub(super) struct PodSources {
    pub pools: Reconciler,
    pub volumes: Arc<Volumes>,
}

/// One version of a run. It need not have its payload.
#[derive(Clone, Copy)]
pub struct RunView<'a> {
    pub meta: &'a ObjectMeta,
    pub spec: &'a RunSpec,
    pub status: &'a RunStatus,
}

/// One run's use of its workspace.
pub struct Handle {
    shared: Arc<Workspaces>,
    namespace: String,
    name: String,
    is_read_only: bool,
    lock: WriteLock,
    /// The limits that the workspace's size has raised above the policy's defaults.
    raised_limits: Mutex<Option<Box<Limits>>>,
    saved: SaveResult,
    /// This is used only if the run's plan has a volume.
    on_volume: Option<VolumeDelivery>,
    was_loaded: Notify,
    /// The snapshot that the run has left, once that is known.
    after: Mutex<Option<SnapshotId>>,
}

/// The snapshot that a run starts from, and the run's plan with the limits that this snapshot needs.
pub struct Attached {
    pub claimed: ClaimedWorkspace,
    pub plan: Plan,
}

impl RunView<'_> {
    /// The snapshot that the run's status names as its start. It is there once the run awaits approval or is bound.
    fn snapshot_before(self) -> Option<SnapshotId> {
        SnapshotId::parse(self.status.workspace.as_ref()?.before.as_ref()?)
    }
}

impl Workspaces {
    /// Queues the run for its workspace's lock. Returns `None` for a run that has no workspace.
    pub fn handle_for(self: &Arc<Self>, run: RunView<'_>) -> Option<Handle> {
        let asked = run.spec.workspace.as_ref()?;
        let namespace = run.meta.namespace.clone().unwrap_or_default();

        // Each write of a run raises its resourceVersion, so the status keeps the first one for later leaders.
        let recorded = run.status.workspace.as_ref().and_then(|workspace| workspace.sequence);
        let sequence = recorded.or_else(|| run.meta.resource_version.as_ref()?.parse().ok()).unwrap_or(0);
        let lock_state = if asked.read_only {
            LockState::NotWaiting
        } else if run.status.phase == Phase::Running {
            LockState::Holding
        } else {
            LockState::Waiting
        };
        let lock = self.locks.join(&namespace, &asked.name, sequence, lock_state);
        if let Some(before) = run.snapshot_before() {
            lock.pin(before);
        }

        Some(Handle {
            shared: self.clone(),
            namespace,
            name: asked.name.clone(),
            is_read_only: asked.read_only,
            lock,
            raised_limits: Mutex::new(run.status.limits.clone()),
            saved: SaveResult::default(),
            on_volume: self.pods.as_ref().map(|pods| VolumeDelivery::new(pods.volumes.clone(), asked.read_only)),
            was_loaded: Notify::new(),
            after: Mutex::default(),
        })
    }

    /// Begins to hand out locks. Call it once every run that exists has its handle.
    pub fn open_locks(&self) {
        self.locks.open();
    }

    fn cached_policy(&self, name: &str) -> Option<Arc<SandboxPolicy>> {
        self.state.borrow().policy(name).ok().cloned()
    }

    /// Waits while the policy is missing. The run's task then decides on another step, which cancels this call.
    async fn policy(&self, name: &str) -> Arc<SandboxPolicy> {
        let mut changes = self.state.clone();
        loop {
            if let Ok(policy) = changes.borrow_and_update().policy(name) {
                return policy.clone();
            }
            let _ = changes.changed().await;
        }
    }
}

/// Before the run has a pod.
impl Handle {
    /// Chooses the snapshot and the limits that the approver is shown. The lock is released, since approval can take hours.
    pub async fn pin_for_approval(&self, run: RunView<'_>) -> Result<(), Outcome> {
        self.lock.release();
        if self.lock.pinned().is_some() {
            return Ok(());
        }
        let head = self.head(run).await?;
        let policy = self.shared.policy(run.spec.policy()).await;
        plan::plan_in_workspace(run.spec, &policy, head.image.as_ref())?;
        self.raise_limits(run, &policy, head.footprint)?;
        self.lock.pin(head.claimed.snapshot);
        Ok(())
    }

    /// Waits until the earlier runs and writes have ended, and first calls `on_wait` if there are any. A read-only run
    /// never waits. If this call is cancelled, the run keeps its position in the queue.
    pub async fn lock(&self, on_wait: impl FnOnce(Outcome)) {
        if self.is_read_only || self.lock.try_acquire() {
            return;
        }
        on_wait(Outcome::new(Reason::Queued, "the run waits for earlier runs in its workspace"));
        self.lock.acquire().await;
    }

    /// Chooses the snapshot that the run starts from. Call [`Self::lock`] first.
    pub async fn attach(&self, run: RunView<'_>) -> Result<Attached, Outcome> {
        let Head { mut claimed, footprint, image } = self.head(run).await?;
        let policy = self.shared.policy(run.spec.policy()).await;
        match run.snapshot_before() {
            Some(approved) if approved != claimed.snapshot && !self.is_read_only => {
                let why =
                    "the workspace has changed since the snapshot that was shown for approval; create the run again";
                return Err(Outcome::new(Reason::Denied, why));
            }
            // The limits were fixed together with the approved snapshot.
            Some(approved) => claimed.snapshot = approved,
            None => self.raise_limits(run, &policy, footprint)?,
        }

        let raised_limits = self.raised_limits.lock().as_deref().cloned().unwrap_or_default();
        let plan = plan::plan_in_workspace(&plan::with_limits(run.spec, &raised_limits), &policy, image.as_ref())?;
        self.lock.pin(claimed.snapshot);
        Ok(Attached { claimed, plan })
    }

    /// Waits for a volume that holds the snapshot if the policy has volumes, and adds it to the plan. Returns the key under
    /// which a pod may be waiting for this run.
    pub async fn place(
        &self,
        run: &Subject,
        attached: &mut Attached,
        on_wait: impl Fn(Outcome) + Sync,
    ) -> Result<String, Outcome> {
        let has_volumes = attached.plan.workspace.as_ref().is_some_and(|planned| planned.rules.volume.is_some());
        let Some(delivery) = self.on_volume.as_ref().filter(|_| has_volumes) else {
            return Ok(attached.claimed.uid.clone());
        };

        let workspace = Some(attached.claimed.clone());
        let expected = Claim { run: run.clone(), plan: attached.plan.clone(), transfers: true, workspace, pass: None };
        let volume = delivery.lease(&expected, &on_wait).await?;
        Ok(attached.plan.template.volume.insert(volume).agent.clone())
    }

    /// Adds to an unfinished run's status what a later leader needs: its position in the lock's queue and, once the run
    /// awaits approval or is bound, its snapshot and its limits.
    pub fn add_to(&self, status: &mut RunStatus, reason: Reason) {
        let workspace = status.workspace.get_or_insert_default();
        workspace.sequence = Some(self.lock.sequence);

        let is_fixed = matches!(reason, Reason::AwaitingApproval | Reason::Running);
        if is_fixed && let Some(pinned) = self.lock.pinned() {
            workspace.before.get_or_insert(pinned.to_string());
            status.limits.clone_from(&self.raised_limits.lock());
        }
    }

    async fn head(&self, run: RunView<'_>) -> Result<Head, Outcome> {
        let caller = run.meta.annotations.as_ref().and_then(|annotations| annotations.get(labels::CALLER));
        let caller = caller.map(String::as_str);
        Ok(head::read(&self.shared.objects, &self.namespace, &self.name, run.spec.policy(), caller).await?)
    }

    fn raise_limits(&self, run: RunView<'_>, policy: &SandboxPolicy, footprint: Footprint) -> Result<(), Outcome> {
        let limits = plan::raised_limits(run.spec, &policy.spec, footprint)?;
        *self.raised_limits.lock() = (limits != Limits::default()).then(|| Box::new(limits));
        Ok(())
    }
}

/// While the run has a pod.
impl Handle {
    /// Gets the claimed snapshot into the pod, and returns what the job must say about it.
    pub async fn load(&self, link: &mut Link, claim: &Claim) -> Result<Option<WorkspaceJob>, LoadError> {
        let Some(base) = Base::of(claim) else { return Ok(None) };
        let delivery = self.delivery(claim);
        self.shared.metrics.count_load(delivery.left_to_load(link, &base));
        delivery.load(link, &base).await?;
        self.was_loaded.notify_one();

        Ok(Some(WorkspaceJob {
            snapshot: base.snapshot.to_string(),
            save: !self.is_read_only,
            max_bytes: base.limits.bytes,
            max_entries: base.limits.entries,
        }))
    }

    /// Returns `None` for a read-only run in memory, whose pod must send no changes.
    pub fn saver(&self, claim: &Claim) -> Option<Saver<'_>> {
        if let Some(delivery) = self.volume_delivery(claim) {
            delivery.follow(claim);
        } else if self.is_read_only {
            return None;
        }
        Some(Saver::new(self.delivery(claim), Base::of(claim)?, &self.saved))
    }

    fn volume_delivery(&self, claim: &Claim) -> Option<&VolumeDelivery> {
        self.on_volume.as_ref().filter(|_| claim.plan.template.volume.is_some())
    }

    fn delivery(&self, claim: &Claim) -> &dyn Delivery {
        match self.volume_delivery(claim) {
            Some(delivery) => delivery,
            None => &*self.shared.delivery,
        }
    }

    /// Starts to load the next run's pod, and waits until the workspace is deleted. Returns the outcome with which that
    /// ends the run.
    pub async fn during_run(&self, claim: &Claim) -> Outcome {
        let preload_early = async {
            self.was_loaded.notified().await;
            tokio::time::sleep(PRELOAD_DELAY).await;
            if let Some(claimed) = claim.workspace.as_ref().filter(|_| !self.is_read_only) {
                self.preload_in_memory(claim, claimed.snapshot, Moment::DuringRun);
            }
            std::future::pending().await
        };
        tokio::select! {
            outcome = self.until_deleted(claim) => outcome,
            outcome = preload_early => outcome,
        }
    }

    async fn until_deleted(&self, claim: &Claim) -> Outcome {
        let Some(claimed) = &claim.workspace else { return std::future::pending().await };
        self.shared.tracked.until_deleted(&self.shared.objects, &self.namespace, &self.name, &claimed.uid).await;
        Outcome::new(Reason::Cancelled, "the run's workspace was deleted").caused_by(CauseCode::NoWorkspace)
    }
}

/// When the run has ended.
impl Handle {
    /// Commits what the [`Saver`] stored. It must come before the run's own status is written, and it may be repeated.
    /// Returns `None` if the run's status names no snapshot to start from.
    pub async fn commit(&self, run: RunView<'_>, claim: &Claim) -> Option<CommitReport> {
        let changes = match (&claim.workspace, self.saved_within_policy(claim)) {
            (Some(claimed), Some(saved)) => saved.map(|saved| (claimed, saved)),
            _ => Err(interrupted()),
        };
        self.conclude(run, changes).await.inspect(|report| self.note_after(report))
    }

    /// Commits nothing, for a run whose final frame is missing or cannot be believed. If an earlier leader has already
    /// committed for this run, the report says so.
    pub async fn abandon(&self, run: RunView<'_>) -> Option<CommitReport> {
        self.conclude(run, Err(interrupted())).await.inspect(|report| self.note_after(report))
    }

    fn note_after(&self, report: &CommitReport) {
        *self.after.lock() = report.status.after.as_deref().and_then(SnapshotId::parse);
    }

    /// Has a pod wait with the workspace loaded, for a next run like this one.
    pub fn preload(&self, run: RunView<'_>, claim: &Claim, report: &CommitReport) {
        let Some(snapshot) = *self.after.lock() else { return };
        let Some(plan) = self.next_plan(run, claim, report).filter(|_| claim.plan.template.volume.is_none()) else {
            return;
        };
        self.preload_in_memory(&Claim { plan, ..claim.clone() }, snapshot, Moment::AfterRun);
    }

    fn preload_in_memory(&self, next: &Claim, snapshot: SnapshotId, moment: Moment) {
        if let Some(pods) = self.shared.pods.as_ref().filter(|_| next.plan.template.volume.is_none()) {
            preload(&pods.pools, self.shared.delivery.clone(), next, snapshot, moment);
        }
    }

    /// Takes the used pod. Once that has stopped, its volume is brought back to the snapshot that the run has left.
    pub fn release(&self, pod: PodGuard, claim: &Claim) {
        if let Some(delivery) = self.volume_delivery(claim) {
            delivery.release(pod, claim, *self.after.lock());
        }
    }

    async fn conclude(
        &self,
        run: RunView<'_>,
        changes: Result<(&ClaimedWorkspace, Saved), NotSaved>,
    ) -> Option<CommitReport> {
        let before = run.snapshot_before()?;
        if self.is_read_only {
            self.record_use();
            return Some(CommitReport::unchanged(before));
        }

        let committer = Committer {
            objects: &self.shared.objects,
            namespace: &self.namespace,
            workspace_name: &self.name,
            run_name: run.meta.name.as_deref().unwrap_or_default(),
            run_uid: run.meta.uid.as_deref().unwrap_or_default(),
            is_approved: run.spec.approved_by.is_some(),
        };
        let commit = match &changes {
            Ok((claimed, saved)) => committer.commit(claimed, saved).await,
            Err(_) => committer.find_earlier().await,
        };
        self.shared.metrics.count_change("run", matches!(commit, Commit::Done(_)));

        let not_saved = match commit {
            Commit::Done(change) => return Some(CommitReport::committed(change)),
            Commit::Conflict => NotSaved::new(SaveFailure::Replaced, "it was deleted or replaced during the run"),
            Commit::Nothing => changes.err().unwrap_or_else(interrupted),
        };
        self.record_use();
        Some(CommitReport::failed(before, not_saved))
    }

    /// Refuses a snapshot that no run of the policy could load, because nobody could then delete a file from it.
    fn saved_within_policy(&self, claim: &Claim) -> Option<Result<Saved, NotSaved>> {
        let saved = self.saved.lock().clone()?;
        if let Ok(Saved { totals: Some(totals), .. }) = &saved
            && let Some(policy) = self.shared.cached_policy(&claim.plan.template.policy.name)
            && let Some(why) = plan::workspace_note(&policy.spec, totals.bytes, totals.files)
        {
            return Some(Err(NotSaved::new(SaveFailure::OverLimit, why)));
        }
        Some(saved)
    }

    /// The run may have changed the workspace's size, and so the limits of the next. Returns `None` if none could start.
    fn next_plan(&self, run: RunView<'_>, claim: &Claim, report: &CommitReport) -> Option<Plan> {
        let new_totals = match &*self.saved.lock() {
            Some(Ok(saved)) if report.failure().is_none() => saved.totals,
            _ => None,
        };
        let Some(totals) = new_totals else { return Some(claim.plan.clone()) };

        let policy = self.shared.cached_policy(run.spec.policy())?;
        let footprint = Footprint { size: totals.bytes, files: totals.files };
        let limits = plan::raised_limits(run.spec, &policy.spec, footprint).ok()?;
        let image = claim.plan.template.kept_image.as_ref();
        plan::plan_in_workspace(&plan::with_limits(run.spec, &limits), &policy, image).ok()
    }

    /// A run that commits nothing still keeps its workspace from expiring.
    fn record_use(&self) {
        let objects = self.shared.objects.clone();
        let namespace = self.namespace.clone();
        let name = self.name.clone();
        self.shared.tasks.spawn("workspace use", async move { objects.touch(&namespace, &name).await });
    }
}

fn interrupted() -> NotSaved {
    NotSaved::new(SaveFailure::Interrupted, "the run ended before its pod had sent them")
}
