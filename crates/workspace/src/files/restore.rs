//! Stages the return of a workspace to an earlier snapshot. No content is copied.

use super::error::FileError;
use super::handle::Files;
use super::request::RestoreParams;
use crate::snapshot::{Edit, Header, Restore, SnapshotError, SnapshotId};

impl Files {
    pub(super) async fn stage_restore(&self, edit: Edit, params: &RestoreParams) -> Result<SnapshotId, FileError> {
        let current = self.snapshot_id(None)?;
        let expected = params.if_snapshot.as_deref().map(|id| self.snapshot_id(Some(id))).transpose()?;
        let (target, restore) = match &params.snapshot {
            Some(id) => {
                let target = self.store.header(self.snapshot_id(Some(id))?).await?;
                (target, Restore { expect: expected, previous: None })
            }
            None => self.plan_undo(expected.unwrap_or(current)).await?,
        };

        let target = self.store.load_from(target).await?;
        if target.image() != self.store.header(current).await?.image() {
            return Err(SnapshotError::OtherImage.into());
        }
        Ok(self.store.stage_restore(&target, Edit { restore: Some(restore), ..edit }).await?)
    }

    /// Finds the snapshot to go back to, so as to undo the change that made `undone`.
    async fn plan_undo(&self, undone: SnapshotId) -> Result<(Header, Restore), FileError> {
        let Some(target) = self.store.header(undone).await?.previous() else {
            return Err(FileError::Invalid("there is no earlier change to undo".into()));
        };
        let target = self.store.header(target).await?;

        // An undo always expects a snapshot, so that it does not also drop a change that was queued before it.
        let previous = target.previous().unwrap_or_else(SnapshotId::empty);
        Ok((target, Restore { expect: Some(undone), previous: Some(previous) }))
    }
}
