//! A change that a client staged in the bucket, and how it is applied to whatever snapshot is current by then.

use std::sync::Arc;

use sandboxrun_api::workspace::MAX_ENTRIES;

use super::draft::{Draft, SnapshotLimits};
use super::entry::{Entry, Kind};
use super::error::{Malformed, SnapshotError};
use super::header::{Header, Snapshot};
use super::id::{Digest, SnapshotId};
use super::memory::PACKING_MEMORY;
use super::merge::{content_digest, is_removal, touched_digest};
use super::path;
use super::root::{Baseline, Edit, Restore};
use super::store::Store;

/// A baseline keeps the files that runs have deleted, so the policy's limits do not apply to it.
const BASELINE_LIMITS: SnapshotLimits = SnapshotLimits { bytes: u64::MAX, entries: MAX_ENTRIES as u64 };

/// A change that waits to be applied.
pub struct Staged {
    entries: Snapshot,
    edit: Edit,
}

impl Staged {
    /// Of all changes with the same key, only one is applied.
    pub fn key(&self) -> Digest {
        self.edit.key.unwrap_or(self.entries.id.0)
    }

    /// Estimates the memory that it takes to apply `change` to each of `targets`, one after the other.
    pub fn memory<'a>(change: &Header, targets: impl IntoIterator<Item = &'a Header>) -> u64 {
        let largest = targets.into_iter().map(Header::draft_memory).max().unwrap_or_default();
        2 * change.memory() + change.stored_bytes().min(PACKING_MEMORY) + largest
    }

    /// Hashes the files' content. Times and folders are left out, because they can differ between tries of a request.
    pub fn content(&self) -> Digest {
        // Once the first try of an undo has been applied, the next try names another snapshot.
        if self.edit.restore.is_some() {
            return Digest::of(b"restore");
        }
        match &self.edit.merge {
            Some(merge) => merge.content,
            None => content_digest(&self.entries.manifest),
        }
    }

    /// The writer should be told this once the change is applied.
    pub fn note(&self) -> Option<&str> {
        self.edit.merge.as_ref()?.note.as_deref()
    }

    /// In a baseline, a file or a link that is in the way of a folder is replaced by it.
    async fn write_into(&self, draft: &mut Draft, is_baseline: bool) -> Result<(), SnapshotError> {
        draft.packs.extend(&self.entries.root.packs);
        if let Some(path) = &self.edit.remove {
            draft.remove(path);
        }

        for (path, entry) in &self.entries.manifest.0 {
            tokio::task::coop::consume_budget().await;
            if let Some(merge) = &self.edit.merge {
                if is_removal(entry) {
                    draft.remove(path);
                    continue;
                }
                if is_baseline && merge.workspace_only.contains(path) {
                    continue;
                }
            }
            make_ancestors(draft, path, is_baseline)?;

            if !self.edit.is_push
                && let Some(old) = draft.manifest.0.get(path)
            {
                match (old.is_folder(), entry.is_folder()) {
                    (true, true) => continue,
                    (true, false) => return Err(SnapshotError::IsAFolder),
                    (false, true) => return Err(SnapshotError::NotAFolder),
                    (false, false) => {}
                }
            }
            draft.put(path.clone(), entry.clone())?;
        }
        Ok(())
    }
}

fn make_ancestors(draft: &mut Draft, path: &[u8], replace_files: bool) -> Result<(), SnapshotError> {
    for folder in path::ancestors(path) {
        match draft.manifest.0.get(folder) {
            Some(found) if found.is_folder() => break,
            Some(_) if !replace_files => return Err(SnapshotError::NotAFolder),
            _ => draft.put(folder.to_vec(), Entry::now(0o755, Kind::Folder))?,
        }
    }
    Ok(())
}

impl Store {
    pub async fn load_staged_from(&self, header: &Header) -> Result<Staged, SnapshotError> {
        let edit = header.root.edit.clone().ok_or(Malformed::Syntax)?;
        Ok(Staged { entries: self.read_entries(header).await?, edit })
    }

    /// Stores and returns the new snapshot. `baseline` is that of `onto`. A push changes it too, at the pushed paths.
    pub async fn apply(
        &self,
        staged: &Staged,
        onto: impl Into<Header>,
        baseline: SnapshotId,
        limits: SnapshotLimits,
    ) -> Result<Arc<Snapshot>, SnapshotError> {
        let onto = onto.into();
        // The change may use chunks of the snapshot that it was made from, so that snapshot must still exist.
        if let Some(parent) = staged.entries.root.parent
            && parent != onto.id
        {
            self.root(parent).await?;
        }
        if let Some(restore) = &staged.edit.restore {
            return self.restore(&staged.entries, restore, onto, limits).await;
        }

        // The baseline is written before `onto` is loaded, so that only one of the two is in memory at a time.
        let has_own_refs = staged.edit.merge.as_ref().is_some_and(|merge| !merge.workspace_only.is_empty());
        let new_baseline = if !staged.edit.is_push {
            None
        } else if baseline == onto.id && !has_own_refs {
            Some(Baseline::Itself)
        } else {
            Some(Baseline::Snapshot(self.push_onto_baseline(staged, baseline).await?))
        };

        let onto = self.load_from(onto).await?;
        if let Some((path, version)) = &staged.edit.expect
            && onto.manifest.0.get(path).map(Entry::version) != Some(*version)
        {
            return Err(SnapshotError::Outdated);
        }
        if let Some(merge) = &staged.edit.merge
            && touched_digest(&staged.entries.manifest, &onto.manifest).await != merge.touched
        {
            return Err(SnapshotError::PushOutdated);
        }

        let mut draft = Draft::new(self.clone(), onto, limits);
        draft.baseline = new_baseline.or(draft.baseline);
        staged.write_into(&mut draft, false).await?;
        draft.finish().await
    }

    /// The result is a new snapshot, so the one that it replaces is kept as after any other change.
    async fn restore(
        &self,
        earlier: &Snapshot,
        restore: &Restore,
        onto: Header,
        limits: SnapshotLimits,
    ) -> Result<Arc<Snapshot>, SnapshotError> {
        if restore.expect.is_some_and(|expected| expected != onto.id) {
            return Err(SnapshotError::Moved);
        }

        let mut draft = Draft::new(self.clone(), self.load_from(onto).await?, limits);
        draft.manifest = earlier.manifest.clone();
        draft.packs.extend(&earlier.root.packs);
        draft.baseline = earlier.root.baseline.or(draft.baseline);
        draft.previous = restore.previous;
        draft.finish().await
    }

    async fn push_onto_baseline(&self, push: &Staged, baseline: SnapshotId) -> Result<SnapshotId, SnapshotError> {
        let baseline = Arc::new(self.load(baseline).await?);
        let mut draft = Draft::new(self.clone(), baseline, BASELINE_LIMITS);
        draft.baseline = Some(Baseline::Itself);
        push.write_into(&mut draft, true).await?;
        Ok(draft.finish().await?.id)
    }
}
