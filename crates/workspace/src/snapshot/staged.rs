//! A change that a client staged in the bucket, and how it is applied to whatever snapshot is current by then.

use sandboxrun_api::workspace::MAX_ENTRIES;

use super::draft::{Draft, SnapshotLimits};
use super::entry::{Entry, Kind};
use super::error::{Malformed, SnapshotError};
use super::header::{Header, Snapshot};
use super::id::{Digest, SnapshotId};
use super::manifest::Manifest;
use super::memory::NARROW_READ_MEMORY;
use super::merge::{content_digest, is_removal, touched_digest};
use super::page::EntryRef;
use super::root::{Baseline, Edit, Restore, Root};
use super::store::Store;

/// A baseline keeps the files that runs have deleted, so the policy's limits do not apply to it.
const BASELINE_LIMITS: SnapshotLimits = SnapshotLimits { bytes: u64::MAX, entries: MAX_ENTRIES as u64 };

/// A change that waits to be applied.
pub struct Staged {
    /// All entries are loaded, unless the change is a restore.
    entries: Manifest,
    edit: Edit,
    content: Digest,
}

impl Staged {
    /// Of all changes with the same key, only one is applied.
    pub fn key(&self) -> Digest {
        self.edit.key.unwrap_or(self.entries.snapshot.id.0)
    }

    /// Estimates the memory that it takes to apply `change` to `onto`.
    pub fn memory(change: &Header, onto: &Header) -> u64 {
        let is_restore = change.root.edit.as_ref().is_some_and(|edit| edit.restore.is_some());
        let entries = if is_restore { 0 } else { change.page_bytes() };
        let pages = 5 * entries / 2 + (6 * entries).min(3 * NARROW_READ_MEMORY);
        change.root_memory() + onto.root_memory() + pages + onto.page_bytes().min(1 << 20)
    }

    /// Hashes the files' content. Times and folders are left out, because they can differ between tries of a request.
    pub fn content(&self) -> Digest {
        self.content
    }

    /// The writer should be told this once the change is applied.
    pub fn note(&self) -> Option<&str> {
        self.edit.merge.as_ref()?.note.as_deref()
    }

    fn lend_packs_to(&self, draft: &mut Draft) {
        for (pack, size) in &self.entries.snapshot.root.packs {
            draft.packs.entry(*pack).or_insert(*size);
        }
    }

    /// In a baseline, a file or a link that is in the way of a folder is replaced by it.
    async fn write_into(&self, draft: &mut Draft, is_baseline: bool) -> Result<(), SnapshotError> {
        self.lend_packs_to(draft);
        if let Some(path) = &self.edit.remove {
            draft.remove(path).await?;
        }

        for (path, entry) in self.entries.all() {
            tokio::task::coop::consume_budget().await;
            if let Some(merge) = &self.edit.merge {
                if is_removal(entry) {
                    draft.remove(path).await?;
                    continue;
                }
                if is_baseline && merge.workspace_only.contains(path) {
                    continue;
                }
            }
            make_ancestors(draft, path, is_baseline).await?;

            if !self.edit.is_push
                && let Some(old) = draft.manifest.find_entry(path).await?
            {
                match (old.is_folder(), entry.is_folder()) {
                    (true, true) => continue,
                    (true, false) => return Err(SnapshotError::IsAFolder),
                    (false, true) => return Err(SnapshotError::NotAFolder),
                    (false, false) => {}
                }
            }
            draft.put(path, &entry.decode()).await?;
        }
        Ok(())
    }
}

async fn make_ancestors(draft: &mut Draft, path: &[u8], replace_files: bool) -> Result<(), SnapshotError> {
    for folder in draft.manifest.folders.ancestors(path) {
        match draft.manifest.find_entry(folder).await?.map(EntryRef::is_folder) {
            Some(true) => break,
            Some(false) if !replace_files => return Err(SnapshotError::NotAFolder),
            _ => draft.put(folder, &Entry::now(0o755, Kind::Folder)).await?,
        }
    }
    Ok(())
}

impl Store {
    /// Stages a root that has the pages of `earlier`. None of them is read.
    pub(crate) async fn stage_restore(&self, earlier: &Snapshot, edit: Edit) -> Result<SnapshotId, SnapshotError> {
        let _memory = self.charged(earlier.root_memory()).await?;
        let Root { pages, packs, entries, totals, index, image, .. } = Root::clone(&earlier.root);
        let baseline = earlier.baseline().map(Baseline::Snapshot);
        let rest = Root::after(earlier, image, self.installation.clone());
        self.put_root(&Root { pages, packs, entries, totals, index, baseline, edit: Some(edit), ..rest }).await
    }

    /// Nothing that the root claims is believed, since the snapshot that it is applied to checks each entry again.
    pub async fn load_staged_from(&self, header: &Header) -> Result<Staged, SnapshotError> {
        let edit = header.root.edit.clone().ok_or(Malformed::Syntax)?;
        let entries = Manifest::open(self, self.with_index(header.clone()).await?).await?;

        // Once the first try of an undo has been applied, the next try names another snapshot.
        if edit.restore.is_some() {
            return Ok(Staged { entries, edit, content: Digest::of(b"restore") });
        }
        entries.load_all().await?;
        let content = match &edit.merge {
            Some(merge) => merge.content,
            None => content_digest(&entries).await,
        };
        Ok(Staged { entries, edit, content })
    }

    /// Stores and returns the new snapshot. `baseline` is that of `onto`. A push changes it too, at the pushed paths.
    pub async fn apply(
        &self,
        staged: &Staged,
        onto: Snapshot,
        baseline: SnapshotId,
        limits: SnapshotLimits,
    ) -> Result<Snapshot, SnapshotError> {
        // The change may use chunks of the snapshot that it was made from, so that snapshot must still exist.
        if let Some(parent) = staged.entries.snapshot.root.parent
            && parent != onto.id
        {
            self.root(parent).await?;
        }
        if let Some(restore) = &staged.edit.restore {
            return Box::pin(self.restore(staged, restore, onto, limits)).await;
        }

        // The baseline is written first, so that only one draft is in memory at a time.
        let has_own_refs = staged.edit.merge.as_ref().is_some_and(|merge| !merge.workspace_only.is_empty());
        let new_baseline = if !staged.edit.is_push {
            None
        } else if baseline == onto.id && !has_own_refs {
            Some(Baseline::Itself)
        } else {
            Some(Baseline::Snapshot(Box::pin(self.push_onto_baseline(staged, baseline)).await?))
        };

        let mut draft = Draft::new(self.clone(), onto, limits).await?;
        if let Some((path, version)) = &staged.edit.expect
            && draft.manifest.find_entry(path).await?.map(|entry| entry.decode().version()) != Some(*version)
        {
            return Err(SnapshotError::Outdated);
        }
        if let Some(merge) = &staged.edit.merge
            && touched_digest(&staged.entries, &draft.manifest).await? != merge.touched
        {
            return Err(SnapshotError::PushOutdated);
        }

        draft.baseline = new_baseline.or(draft.baseline);
        staged.write_into(&mut draft, false).await?;
        Ok(draft.finish().await?.snapshot)
    }

    /// The result is a new snapshot, so the one that it replaces is kept as after any other change. What differs is
    /// applied and checked as any change is, so a forged root gains nothing.
    async fn restore(
        &self,
        staged: &Staged,
        restore: &Restore,
        onto: Snapshot,
        limits: SnapshotLimits,
    ) -> Result<Snapshot, SnapshotError> {
        let earlier = &staged.entries.snapshot;
        if restore.expect.is_some_and(|expected| expected != onto.id) {
            return Err(SnapshotError::Moved);
        }
        if earlier.image() != onto.image() {
            return Err(SnapshotError::OtherImage);
        }

        let mut pairs = self.compare(&onto, earlier).await?;
        let mut draft = Draft::new(self.clone(), onto, limits).await?;
        staged.lend_packs_to(&mut draft);
        draft.baseline = earlier.root.baseline.or(draft.baseline);
        draft.previous = restore.previous;
        while let Some(pair) = pairs.next().await? {
            match pair.new {
                Some(entry) if pair.differs() => draft.put(pair.path, &entry.decode()).await?,
                Some(_) => {}
                None => draft.remove(pair.path).await?,
            }
        }
        Ok(draft.finish().await?.snapshot)
    }

    async fn push_onto_baseline(&self, push: &Staged, baseline: SnapshotId) -> Result<SnapshotId, SnapshotError> {
        let mut draft = Draft::new(self.clone(), self.load(baseline).await?, BASELINE_LIMITS).await?;
        draft.baseline = Some(Baseline::Itself);
        push.write_into(&mut draft, true).await?;
        Ok(draft.finish().await?.snapshot.id)
    }
}
