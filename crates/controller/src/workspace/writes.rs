//! Applies the changes that clients have queued, each exactly once.

use sandboxrun_api::workspace::{MAX_WRITES, Write, WriteAttempts, WriteOutcome};
use sandboxrun_api::{plan, text};
use sandboxrun_workspace::snapshot::{SnapshotError, SnapshotId, Staged};
use serde_json::{Value, json};
use tokio::sync::MutexGuard;

use super::failure::Failure;
use super::lock::LockState;
use super::object::Workspace;
use super::objects::with_snapshot;
use super::worker::Workers;
use crate::audit;
use crate::state::PolicyError;

/// Limit: How many controllers may die while they apply one write, after the first. The write is then refused.
const MAX_ATTEMPTS: u32 = 2;

enum Effect {
    /// The write was applied, and these fields of the status change.
    Applied(Value),
    /// An earlier write had the same key.
    Repeated,
    Refused,
}

impl Workers {
    pub async fn apply_next_write(&self, seen: &Workspace) -> Result<(), Failure> {
        let sequence = seen.metadata.resource_version.as_ref().and_then(|version| version.parse().ok());
        let lock = self.locks.join(seen.namespace(), seen.name(), sequence.unwrap_or(u64::MAX), LockState::Waiting);
        lock.acquire().await;

        // A run may have committed while this task waited for the lock.
        let latest = self.objects.read(seen.namespace(), seen.name()).await;
        let Some(workspace) = latest.filter(|latest| latest.uid() == seen.uid()) else { return Ok(()) };
        let Some(write) = workspace.spec.writes.first() else { return Ok(()) };
        let Some(before) = workspace.snapshot() else { return Ok(()) };

        let has_outcome = workspace.status.writes.iter().any(|outcome| outcome.staged == write.staged);
        if !has_outcome {
            self.commit_write(&workspace, write, before).await?;
        }
        drop(lock);
        Ok(self.objects.dequeue(&workspace, write).await?)
    }

    /// One update of the status holds both the outcome and the new snapshot, so no change is applied twice.
    async fn commit_write(&self, workspace: &Workspace, write: &Write, before: SnapshotId) -> Result<(), Failure> {
        let used = SnapshotId::parse(&write.staged).into_iter().chain([before]).collect();
        let _pin = self.snapshots.pins.pin(&workspace.scope(), used).await;

        let mut outcome = WriteOutcome { staged: write.staged.clone(), ..WriteOutcome::default() };
        let effect = match self.apply(workspace, write, before, &mut outcome).await {
            Ok(effect) => effect,
            // The client has been told that its write is queued, so the write waits for the policy to come back.
            Err(missing @ Failure::Policy(PolicyError::Missing(_))) => return Err(missing),
            Err(failure) => {
                outcome.message = text::excerpt(&failure.permanent_message()?, 512);
                Effect::Refused
            }
        };

        if !matches!(effect, Effect::Repeated) {
            let mut subject = workspace.audit_subject();
            subject["requester"] = json!(write.requester);
            let after = outcome.snapshot.clone().unwrap_or_else(|| before.to_string());
            audit::write("write", &subject, json!({"snapshotBefore": before.to_string(), "snapshotAfter": after}));
            self.metrics.count_change("write", outcome.snapshot.is_some());
        }

        let mut fields = if let Effect::Applied(fields) = effect { fields } else { json!({}) };
        fields["writes"] = json!(self.outcomes_with(workspace, outcome).await?);
        Ok(self
            .objects
            .compare_and_set(workspace.namespace(), workspace.name(), workspace.uid(), before, &fields)
            .await?)
    }

    /// Stores the new snapshot, and fills `outcome` in.
    async fn apply(
        &self,
        workspace: &Workspace,
        write: &Write,
        before: SnapshotId,
        outcome: &mut WriteOutcome,
    ) -> Result<Effect, Failure> {
        let allowed = self.allowed(workspace, Some(&write.requester)).await?;
        let access = self.snapshots.open(&allowed.location).await?;
        let change = access.stored_header(SnapshotId::parse(&write.staged).unwrap_or(before)).await?;
        let old = access.header(before).await?;

        let in_status = workspace.status.baseline.as_deref().and_then(SnapshotId::parse);
        let baseline = old.baseline().or(in_status).unwrap_or(before);
        let store = access.metered(Staged::memory(&change, &old)).await?;
        let _one_at_a_time = self.count_attempt(workspace, write, before).await?;

        let staged = store.load_staged_from(&change).await?;
        let content = Some(staged.content().to_string());
        if let Some(earlier) = store.earlier_outcome(workspace.uid(), &workspace.status, staged.key()).await? {
            if earlier.content != content {
                return Err(SnapshotError::KeyReused.into());
            }
            *outcome = WriteOutcome { staged: write.staged.clone(), ..earlier };
            return Ok(Effect::Repeated);
        }

        let old = store.load_from(old).await?;
        let new = Box::pin(store.apply(&staged, old, baseline, (&allowed.rules).into())).await?;

        // The key is recorded only now, so that a write that was refused can be sent again.
        outcome.key = Some(staged.key().to_string());
        outcome.content = content;
        outcome.snapshot = Some(new.id.to_string());
        let size_note = plan::workspace_note(&allowed.policy.spec, new.totals.bytes, new.totals.files);
        let notes: Vec<_> = size_note.as_deref().into_iter().chain(staged.note()).collect();
        outcome.note = (!notes.is_empty()).then(|| text::excerpt(&notes.join("; "), 512));

        let baseline = new.baseline().unwrap_or(baseline);
        let fields = json!({"baseline": baseline.to_string()});
        Ok(Effect::Applied(with_snapshot(fields, new.id, Some(new.totals))))
    }

    /// A write that was queued when the last leader crashed may be the cause. Such writes are applied one at a time, and each
    /// attempt is counted beforehand, so the one that crashes every leader is found and refused.
    async fn count_attempt(
        &self,
        workspace: &Workspace,
        write: &Write,
        before: SnapshotId,
    ) -> Result<Option<MutexGuard<'_, ()>>, Failure> {
        if !self.suspects.is_suspected(&write.staged) {
            return Ok(None);
        }
        let one_at_a_time = self.suspects.one_at_a_time.lock().await;
        if self.suspects.is_counted(&write.staged) {
            return Ok(Some(one_at_a_time));
        }

        let earlier = workspace.status.attempts.as_ref().filter(|attempts| attempts.staged == write.staged);
        let count = earlier.map_or(0, |attempts| attempts.count);
        if count >= MAX_ATTEMPTS {
            return Err(Failure::refused(
                "the controller crashed each time that it applied this write; tell the cluster's owner, and send fewer files at once",
            ));
        }

        let fields = json!({"attempts": WriteAttempts { staged: write.staged.clone(), count: count + 1 }});
        self.objects.compare_and_set(workspace.namespace(), workspace.name(), workspace.uid(), before, &fields).await?;
        self.suspects.mark_counted(&write.staged);
        Ok(Some(one_at_a_time))
    }

    /// Returns the status's outcomes with `new` at their end. If the list is full, its oldest moves to the bucket.
    async fn outcomes_with(&self, workspace: &Workspace, new: WriteOutcome) -> Result<Vec<WriteOutcome>, Failure> {
        let all = &workspace.status.writes;
        let (oldest, kept) = all.split_at((all.len() + 1).saturating_sub(MAX_WRITES));
        for outcome in oldest {
            let (access, _permit) = self.snapshots.open_for_records(&self.location(workspace)?).await?;
            access.store.put_receipt(workspace.uid(), &workspace.status, outcome).await?;
        }
        Ok([kept, &[new]].concat())
    }
}
