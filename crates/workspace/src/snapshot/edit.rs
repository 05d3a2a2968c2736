//! A change that a client staged in the bucket, and how it is applied to whatever snapshot is current by then.

use std::sync::Arc;

use sandboxrun_api::workspace::MAX_ENTRIES;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::format::Baseline;
use super::header::PACKING_MEMORY;
use super::{Digest, Draft, Entry, Header, Kind, Limits, Malformed, Snapshot, SnapshotError, SnapshotId, Store, path};

/// A baseline keeps the files that runs have deleted, so the policy's limits do not apply to it.
const BASELINE_LIMITS: Limits = Limits { bytes: u64::MAX, entries: MAX_ENTRIES as u64 };

/// What a staged change does beside adding its entries.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Edit {
    /// Removed first, with all that is under it. For `/work`, the contents are removed and the folder is kept.
    pub remove: Option<Vec<u8>>,
    /// The change is refused unless the file at this path has this [version](Entry::version).
    pub expect: Option<(Vec<u8>, Digest)>,
    /// A push may put a file in the place of a folder, and it changes the baseline too.
    pub is_push: bool,
    /// The same for each try of one request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Digest>,
    /// Set if the entries are those of an earlier snapshot, and take the place of all that is there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore: Option<Restore>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restore {
    /// The change is refused unless this is the current snapshot.
    pub expect: Option<SnapshotId>,
    /// For an undo, the snapshot that the next undo goes back to.
    pub previous: Option<SnapshotId>,
}

/// A change that waits to be applied.
pub struct Staged {
    entries: Snapshot,
    edit: Edit,
}

impl Staged {
    /// Changes with the same key are applied once between them.
    pub fn key(&self) -> Digest {
        self.edit.key.unwrap_or(self.entries.id.0)
    }

    /// About the memory that it takes to apply `change` to each of `targets`, one after the other.
    pub fn memory<'a>(change: &Header, targets: impl IntoIterator<Item = &'a Header>) -> u64 {
        let largest = targets.into_iter().map(Header::draft_memory).max().unwrap_or_default();
        2 * change.memory() + change.stored_bytes().min(PACKING_MEMORY) + largest
    }

    /// Stands for the files' content. It leaves out times and folders, which can differ between the tries of a request.
    pub fn content(&self) -> Digest {
        // The snapshot that an undo goes back to differs between tries too, once the first has been applied.
        if self.edit.restore.is_some() {
            return Digest::of(b"restore");
        }
        let files = self.entries.manifest.0.values().filter(|entry| !entry.is_folder());
        let hash = files.fold(Sha256::new(), |hash, file| hash.chain_update(file.version().0));
        Digest::from(<[u8; 32]>::from(hash.finalize()))
    }

    /// With `replace_files`, a file or a link that is in the way of a folder gives way to it.
    async fn write_into(&self, draft: &mut Draft, replace_files: bool) -> Result<(), SnapshotError> {
        draft.packs.extend(&self.entries.root.packs);
        if let Some(path) = &self.edit.remove {
            draft.remove(path);
        }
        for (path, entry) in &self.entries.manifest.0 {
            tokio::task::coop::consume_budget().await;
            for folder in path::ancestors(path) {
                match draft.manifest.0.get(folder) {
                    Some(found) if found.is_folder() => break,
                    Some(_) if !replace_files => return Err(SnapshotError::NotAFolder),
                    _ => draft.put(folder.to_vec(), Entry::now(0o755, Kind::Folder))?,
                }
            }
            let old = draft.manifest.0.get(path).filter(|_| !self.edit.is_push);
            match old.map(|old| (old.is_folder(), entry.is_folder())) {
                Some((true, true)) => {}
                Some((true, false)) => return Err(SnapshotError::IsAFolder),
                Some((false, true)) => return Err(SnapshotError::NotAFolder),
                _ => draft.put(path.clone(), entry.clone())?,
            }
        }
        Ok(())
    }
}

impl Store {
    pub async fn load_staged(&self, id: SnapshotId) -> Result<Staged, SnapshotError> {
        self.load_staged_from(&self.header(id).await?).await
    }

    pub async fn load_staged_from(&self, header: &Header) -> Result<Staged, SnapshotError> {
        let edit = header.root.edit.clone().ok_or(Malformed::Syntax)?;
        Ok(Staged { entries: self.read_entries(header).await?, edit })
    }

    /// Gives the new snapshot. `baseline` is that of `onto`, which a push changes at the push's own paths alone.
    pub async fn apply(
        &self,
        staged: &Staged,
        onto: impl Into<Header>,
        baseline: SnapshotId,
        limits: Limits,
    ) -> Result<Arc<Snapshot>, SnapshotError> {
        let onto = onto.into();
        // It may use the chunks of the snapshot that it was made from, which last only as long as that does.
        if let Some(parent) = staged.entries.root.parent.filter(|parent| *parent != onto.id) {
            self.root(parent).await?;
        }
        if let Some(restore) = &staged.edit.restore {
            return self.restore(&staged.entries, restore, onto, limits).await;
        }
        // First, so that only one of the two is in memory at a time.
        let moved_baseline = match staged.edit.is_push {
            true if baseline == onto.id => Some(Baseline::Itself),
            true => Some(Baseline::Snapshot(self.push_onto_baseline(staged, baseline).await?)),
            false => None,
        };
        let onto = self.load_from(onto).await?;
        if let Some((path, version)) = &staged.edit.expect
            && onto.manifest.0.get(path).map(Entry::version) != Some(*version)
        {
            return Err(SnapshotError::Outdated);
        }
        let mut draft = Draft::new(self.clone(), onto, limits);
        draft.baseline = moved_baseline.or(draft.baseline);
        staged.write_into(&mut draft, false).await?;
        draft.finish().await
    }

    /// The result is a new snapshot, so the one that it replaces is kept as after any other change.
    async fn restore(
        &self,
        earlier: &Snapshot,
        restore: &Restore,
        onto: Header,
        limits: Limits,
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
        let mut draft = Draft::new(self.clone(), Arc::new(self.load(baseline).await?), BASELINE_LIMITS);
        draft.baseline = Some(Baseline::Itself);
        push.write_into(&mut draft, true).await?;
        Ok(draft.finish().await?.id)
    }
}
