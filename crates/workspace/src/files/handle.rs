//! The handle through which one workspace's files are read and changed.
//!
//! Other files add the methods that answer queries and stage changes.

use std::sync::Arc;

use kube::ResourceExt;
use sandboxrun_api::workspace::HistoryPoint;
use sandboxrun_api::{SandboxWorkspace, WorkspaceRules, WorkspaceStatus, labels};
use sandboxrun_storage::{Bucket, Quotas, Scope};

use super::error::FileError;
use crate::snapshot::{Manifest, Meter, Snapshot, SnapshotId, SnapshotLimits, Store};

/// The files of one workspace, as its status named them when this was made.
#[derive(Clone)]
pub struct Files {
    pub(crate) store: Store,
    pub(crate) uid: String,
    pub(crate) status: WorkspaceStatus,
    pub(crate) limits: SnapshotLimits,
}

impl Files {
    pub fn new(bucket: Bucket, workspace: &SandboxWorkspace, rules: &WorkspaceRules) -> Self {
        let caller = workspace.annotations().get(labels::CALLER).map(String::as_str);
        let scope = Scope::new(&workspace.namespace().unwrap_or_default(), workspace.spec.policy(), caller);
        let status = workspace.status.clone().unwrap_or_default();
        Self {
            store: Store::new(bucket, &scope).writing_as(status.installation.clone()),
            uid: workspace.uid().unwrap_or_default(),
            status,
            limits: rules.into(),
        }
    }

    /// Makes the handle refuse a change if the workspace's owner has no room for it in the bucket.
    #[must_use]
    pub fn within(self, quotas: &Quotas) -> Self {
        Self { store: self.store.within(quotas), ..self }
    }

    /// Makes all work through the handle reserve its memory there.
    #[must_use]
    pub fn metered_by(self, meter: Arc<Meter>) -> Self {
        Self { store: self.store.metered_by(meter), ..self }
    }

    /// Returns the snapshot that holds the files as they were pushed, up to `snapshot`.
    pub(crate) fn baseline_of(&self, snapshot: &Snapshot) -> SnapshotId {
        snapshot.baseline().or_else(|| self.baseline_in_status()).unwrap_or(snapshot.id)
    }

    pub(super) fn baseline_in_status(&self) -> Option<SnapshotId> {
        SnapshotId::parse(self.status.baseline.as_ref()?)
    }

    /// Returns how far the workspace's history has come, followed by the points that it was restored from.
    pub(crate) async fn lineage(&self) -> Result<Vec<HistoryPoint>, FileError> {
        let sequence = self.store.sequence(self.snapshot_id(None)?).await?.unwrap_or_default();
        let mut lineage = vec![HistoryPoint { uid: self.uid.clone(), sequence }];
        lineage.extend_from_slice(&self.status.restored_from);
        Ok(lineage)
    }

    /// Loads the snapshot that was asked for, or else the current one.
    pub(super) async fn load(&self, asked: Option<&str>) -> Result<Snapshot, FileError> {
        Ok(self.store.load(self.snapshot_id(asked)?).await?)
    }

    /// Opens the manifest of that snapshot.
    pub(super) async fn open(&self, asked: Option<&str>) -> Result<Manifest, FileError> {
        Ok(Manifest::open(&self.store, self.load(asked).await?).await?)
    }

    /// Returns the id of the snapshot that was asked for, or else of the current one.
    pub(super) fn snapshot_id(&self, asked: Option<&str>) -> Result<SnapshotId, FileError> {
        let Some(id) = asked.or(self.status.snapshot.as_deref()) else {
            return Err(FileError::no_snapshot(&self.status));
        };
        SnapshotId::parse(id).ok_or_else(|| {
            FileError::Invalid("a snapshot is sha256: and 64 hex digits; copy one from a run's status".into())
        })
    }
}
