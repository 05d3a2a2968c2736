//! Keeps a copy of each workspace's status in the bucket, and restores workspaces from those records.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use sandboxrun_api::WorkspaceStatus;
use sandboxrun_api::workspace::{HistoryPoint, MAX_RESTORES};
use sandboxrun_workspace::snapshot::{Record, SnapshotId};
use tokio::time::sleep;

use super::failure::Failure;
use super::object::Workspace;
use super::pins::Pin;
use super::snapshots::{Access, Location};
use super::tracked::Versions;
use super::worker::Workers;

/// Limit: How often a workspace that waits to be restored looks for its files in the bucket.
const RETRY: Duration = Duration::from_secs(5);

/// The record that the bucket is known to have.
pub(super) struct Recorded {
    location: Location,
    record: Record,
}

impl Workers {
    /// Keeps the record up to date, and returns when the workspace is gone.
    pub(super) async fn keep_record(&self, mut versions: Versions) -> Option<Recorded> {
        let mut state = self.state.changes();
        let mut recorded = None;
        while versions.has_changed().is_ok() {
            let workspace = versions.borrow_and_update().clone();
            let kept = match workspace.restores_from() {
                Some(uid) => Box::pin(self.restore_or_explain(&workspace, uid)).await,
                None => Box::pin(self.update_record(&workspace, &mut recorded)).await,
            };
            if let Err(error) = &kept {
                let namespace = workspace.namespace();
                tracing::warn!(namespace, workspace = workspace.name(), %error, "cannot keep the workspace's record; trying again");
            }
            tokio::select! {
                _ = versions.changed() => {}
                _ = state.changed() => {}
                () = sleep(RETRY), if kept.is_err() || workspace.restores_from().is_some() => {}
            }
        }
        recorded
    }

    /// Says in the record that the workspace is gone. If this fails, the collector does it.
    pub(super) async fn close_record(&self, last: &Workspace, recorded: Option<Recorded>) {
        let location = recorded.map(|recorded| recorded.location).or_else(|| self.location(last).ok());
        let Some((location, snapshot)) = location.zip(last.snapshot()) else { return };
        if last.restores_from().is_some() {
            return;
        }
        let close = async {
            let (access, _permit) = self.snapshots.open_for_records(&location).await?;
            let mut record = self.record_of(last, access.store.sequence(snapshot).await?);
            record.deleted_at = Some(Timestamp::now());
            Ok::<_, Failure>(access.store.put_record(last.uid(), &record).await?)
        };
        if let Err(error) = close.await {
            tracing::warn!(namespace = last.namespace(), workspace = last.name(), %error, "cannot record the deletion yet");
        }
    }

    fn record_of(&self, workspace: &Workspace, sequence: Option<u64>) -> Record {
        let installation = Some(self.snapshots.installation.clone());
        let status = WorkspaceStatus { installation, last_used_at: None, ..workspace.status.clone() };
        Record::new(workspace.name(), status, sequence.unwrap_or_default())
    }

    async fn update_record(&self, workspace: &Workspace, recorded: &mut Option<Recorded>) -> Result<(), Failure> {
        let Some(snapshot) = workspace.snapshot() else { return Ok(()) };
        if !workspace.names_own_record() {
            return Ok(self.objects.name_own_record(workspace).await?);
        }
        let Ok(location) = self.location(workspace) else { return Ok(()) };
        let known = recorded.as_ref().filter(|known| known.location.storage == location.storage);
        let known = known.map(|known| known.record.clone());
        if known.as_ref().is_some_and(|known| *known == self.record_of(workspace, Some(known.sequence))) {
            return Ok(());
        }

        let (access, _permit) = self.snapshots.open_for_records(&location).await?;
        let stored = match known {
            Some(known) => Some(known),
            None => access.store.record(workspace.uid()).await?,
        };
        let sequence = access.store.sequence(snapshot).await?;
        if let Some(later) = stored.as_ref().filter(|stored| is_later(stored, &workspace.status, sequence)) {
            // Whoever has keys to the bucket can write a record, and a root for it to name.
            if let Some(id) = later.status.snapshot.as_deref().and_then(SnapshotId::parse) {
                access.checked_totals(&access.store.header(id).await?).await?;
            }
            return Ok(self.objects.put_status(workspace, &self.in_use_here(later.status.clone())).await?);
        }
        let record = self.record_of(workspace, sequence);
        if stored.as_ref() != Some(&record) {
            access.store.put_record(workspace.uid(), &record).await?;
        }
        *recorded = Some(Recorded { location, record });
        Ok(())
    }

    async fn restore_or_explain(&self, workspace: &Workspace, uid: &str) -> Result<(), Failure> {
        let Err(failure) = self.restore(workspace, uid).await else { return Ok(()) };
        let message = format!("the workspace waits to be restored: {}", failure.permanent_message()?);
        Ok(self.objects.set_message(workspace, &message).await?)
    }

    /// Each call makes one write to the object: first its status, and then its annotation, which ends the restore.
    async fn restore(&self, workspace: &Workspace, uid: &str) -> Result<(), Failure> {
        let location = self.location(workspace)?;
        let (access, _permit) = self.snapshots.open_for_records(&location).await?;
        let record = match access.store.record(workspace.uid()).await? {
            Some(_) if workspace.snapshot().is_some() && workspace.status.message.is_empty() => {
                return Ok(self.objects.name_own_record(workspace).await?);
            }
            Some(own) => own,
            None => {
                let (record, _pin) = self.copy_record(&access, workspace, uid).await?;
                access.store.put_record(workspace.uid(), &record).await?;
                record
            }
        };
        Ok(self.objects.put_status(workspace, &self.in_use_here(record.status)).await?)
    }

    /// Builds a record for `workspace` that continues the one under `uid`, once the bucket has all that it needs.
    async fn copy_record(
        &self,
        access: &Access<'_>,
        workspace: &Workspace,
        uid: &str,
    ) -> Result<(Record, Pin<'_>), Failure> {
        let store = &access.store;
        let missing = || {
            Failure::refused(
                "the policy's bucket does not have all of its files; restore the bucket, or delete the workspace if it \
                 had been gone for longer than the policy's historySeconds",
            )
        };
        // The record of a workspace that was deleted a moment ago may not have its last change yet.
        let tracked = self.tracked.latest(uid);
        let tracked = tracked.filter(|source| source.scope() == workspace.scope() && source.restores_from().is_none());
        let mut status = match tracked.filter(|source| source.snapshot().is_some()) {
            Some(source) => source.status.clone(),
            None => store.record(uid).await?.ok_or_else(missing)?.status,
        };
        let needed: Vec<_> = SnapshotId::all_in(&status).collect();
        let pin = self.snapshots.pins.pin(&workspace.scope(), needed.clone()).await;
        for id in needed {
            if !store.has_all_of(id).await? {
                return Err(missing());
            }
        }
        let snapshot = status.snapshot.as_deref().and_then(SnapshotId::parse).ok_or_else(missing)?;
        let sequence = store.sequence(snapshot).await?.ok_or_else(missing)?;
        // Later work reads only some pages of a snapshot, so it is checked as a whole before it becomes a workspace's.
        access.checked_totals(&store.header(snapshot).await?).await?;

        status.first_uid.get_or_insert_with(|| uid.to_owned());
        status.restored_from.insert(0, HistoryPoint { uid: uid.to_owned(), sequence });
        status.restored_from.truncate(MAX_RESTORES);
        status.installation = Some(self.snapshots.installation.clone());
        Ok((Record::new(workspace.name(), status, sequence), pin))
    }

    fn in_use_here(&self, recorded: WorkspaceStatus) -> WorkspaceStatus {
        WorkspaceStatus {
            installation: Some(self.snapshots.installation.clone()),
            service_path: self.service_path.clone(),
            last_used_at: Some(Time(Timestamp::now())),
            message: String::new(),
            // Whoever has keys to the bucket can write a record, so the next approver is shown everything.
            approved: None,
            ..recorded
        }
    }
}

/// Tells whether a backup tool, or a restore of etcd, has replaced the recorded status with an older one. `sequence` is
/// that of the status's snapshot, if the bucket still has it.
fn is_later(record: &Record, status: &WorkspaceStatus, sequence: Option<u64>) -> bool {
    let has_files = record.status.snapshot != Some(SnapshotId::empty().to_string());
    record.status.snapshot != status.snapshot && sequence.map_or(has_files, |sequence| sequence < record.sequence)
}
