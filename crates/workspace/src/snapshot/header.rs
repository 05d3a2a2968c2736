//! What a snapshot's root tells before its manifest is read, above all the memory that work on it takes.

use std::sync::Arc;

use sandboxrun_api::workspace::MAX_ENTRIES;

use super::format::{Baseline, CHUNK, PACK, Root};
use super::{NARROW_READ_MEMORY, Snapshot, SnapshotId};

/// What an entry takes in memory, beside its bytes in a page.
pub(super) const ENTRY_MEMORY: u64 = 200;
/// What a chunk takes in a draft's table of known content.
pub(super) const CHUNK_MEMORY: u64 = 150;
/// The open pack, the one that is being uploaded, and what is being read to be packed again.
pub(super) const PACKING_MEMORY: u64 = 2 * PACK as u64 + NARROW_READ_MEMORY;
/// The least that an entry takes in a page.
const LEAST_ENTRY_BYTES: u64 = 10;

#[derive(Clone)]
pub struct Header {
    pub id: SnapshotId,
    pub(super) root: Arc<Root>,
    /// Spares reading the manifest again.
    pub(super) loaded: Option<Arc<Snapshot>>,
}

impl From<Arc<Snapshot>> for Header {
    fn from(snapshot: Arc<Snapshot>) -> Self {
        Self { loaded: Some(snapshot.clone()), ..snapshot.header() }
    }
}

impl Header {
    /// The files as they were pushed. `None` if only the workspace's status knows.
    pub fn baseline(&self) -> Option<SnapshotId> {
        match self.root.baseline {
            Some(Baseline::Snapshot(id)) => Some(id),
            Some(Baseline::Itself) => Some(self.id),
            None => Some(self.id).filter(|id| *id == SnapshotId::empty()),
        }
    }

    /// The snapshot that an undo goes back to, which may no longer be kept. `None` at the start of the history.
    pub fn previous(&self) -> Option<SnapshotId> {
        let is_back_at_start = self.root.previous == Some(SnapshotId::empty()) && self.root.pages.is_empty();
        self.root.previous.or(self.root.parent).filter(|_| !is_back_at_start)
    }

    pub fn is_push(&self) -> bool {
        self.root.edit.as_ref().is_some_and(|edit| edit.is_push)
    }

    /// The bytes of the packs that it uses.
    pub fn stored_bytes(&self) -> u64 {
        self.root.packs.values().copied().map(u64::from).sum()
    }

    fn page_bytes(&self) -> u64 {
        self.root.pages.iter().map(|page| u64::from(page.length)).sum()
    }

    /// A manifest with more is refused.
    pub(super) fn most_entries(&self) -> u64 {
        self.root.entries.unwrap_or(self.page_bytes() / LEAST_ENTRY_BYTES).min(MAX_ENTRIES.into())
    }

    /// About the memory that the snapshot takes once it is loaded.
    pub fn memory(&self) -> u64 {
        self.page_bytes() + ENTRY_MEMORY * self.most_entries() + 100 * self.root.packs.len() as u64 + 1024
    }

    /// About the memory of a draft that starts as this snapshot, before anything is added to it.
    pub fn draft_memory(&self) -> u64 {
        let chunks = self.most_entries() + self.stored_bytes() / CHUNK as u64;
        self.memory() + CHUNK_MEMORY * chunks + self.stored_bytes().min(PACKING_MEMORY)
    }
}
