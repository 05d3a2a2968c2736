//! Stages the return of a workspace to an earlier snapshot. No content is copied.

use crate::snapshot::{Draft, Edit, Restore, SnapshotId};

use super::{FileError, Files, RestoreParams};

impl Files {
    pub(super) async fn stage_restore(&self, edit: Edit, params: &RestoreParams) -> Result<SnapshotId, FileError> {
        let current = self.snapshot_id(None)?;
        let expected = params.if_snapshot.as_ref().map(|id| self.snapshot_id(Some(id))).transpose()?;
        let (target, restore) = if params.snapshot.is_some() {
            let target = self.store.header(self.snapshot_id(params.snapshot.as_ref())?).await?;
            (target, Restore { expect: expected, previous: None })
        } else {
            let undone = expected.unwrap_or(current);
            let nothing = || FileError::Invalid("there is no earlier change to undo".into());
            let target = self.store.header(self.store.header(undone).await?.previous().ok_or_else(nothing)?).await?;
            let previous = target.previous().unwrap_or_else(SnapshotId::empty);
            // An undo must not also drop a change that was queued before it.
            (target, Restore { expect: Some(undone), previous: Some(previous) })
        };
        let target = self.store.load_from(target).await?;
        let draft = Draft::new(self.store.clone(), target, self.limits);
        Ok(draft.stage(Edit { restore: Some(restore), ..edit }).await?)
    }
}
