//! A snapshot in memory, before and after its manifest is loaded.

use std::sync::Arc;

use sandboxrun_api::WorkspaceImage;
use sandboxrun_api::workspace::MAX_ENTRIES;

use super::entry::{CHUNK, total_length};
use super::id::SnapshotId;
use super::manifest::{Manifest, Totals};
use super::memory::{CHUNK_MEMORY, ENTRY_MEMORY, PACKING_MEMORY};
use super::root::Root;

/// An entry takes at least this many bytes in a page.
const MIN_ENTRY_BYTES: u64 = 10;

#[derive(Debug)]
pub struct Snapshot {
    pub id: SnapshotId,
    pub manifest: Manifest,
    pub totals: Totals,
    pub(super) root: Arc<Root>,
}

impl Snapshot {
    pub fn empty() -> Self {
        Self { id: SnapshotId::empty(), manifest: Manifest::default(), totals: Totals::default(), root: Arc::default() }
    }

    /// The header does not keep the manifest in memory.
    pub fn header(&self) -> Header {
        Header { id: self.id, root: self.root.clone(), loaded: None }
    }

    /// See [`Header::baseline`].
    pub fn baseline(&self) -> Option<SnapshotId> {
        self.header().baseline()
    }
}

/// What a snapshot's root tells before its manifest is read, above all the memory that work on it takes.
#[derive(Clone)]
pub struct Header {
    pub id: SnapshotId,
    pub(super) root: Arc<Root>,
    /// A header that was made from a loaded snapshot keeps it, so that the manifest is not read again.
    pub(super) loaded: Option<Arc<Snapshot>>,
}

impl From<Arc<Snapshot>> for Header {
    fn from(snapshot: Arc<Snapshot>) -> Self {
        Self { id: snapshot.id, root: snapshot.root.clone(), loaded: Some(snapshot) }
    }
}

impl Header {
    /// Returns the snapshot with the files as they were pushed, or `None` if only the workspace's status names it.
    pub fn baseline(&self) -> Option<SnapshotId> {
        match self.root.baseline {
            Some(baseline) => Some(baseline.id(self.id)),
            None if self.id == SnapshotId::empty() => Some(self.id),
            None => None,
        }
    }

    /// Returns the snapshot that an undo goes back to, or `None` at the start of the history. It may have expired.
    pub(crate) fn previous(&self) -> Option<SnapshotId> {
        let is_back_at_start = self.root.previous == Some(SnapshotId::empty()) && self.root.pages.is_empty();
        if is_back_at_start { None } else { self.root.previous.or(self.root.parent) }
    }

    pub fn image(&self) -> Option<&WorkspaceImage> {
        self.root.image.as_ref()
    }

    /// Returns what the root claims. A root that a client names may be forged, and earlier releases stored no totals.
    pub fn totals(&self) -> Option<Totals> {
        self.root.totals
    }

    pub fn is_push(&self) -> bool {
        self.root.edit.as_ref().is_some_and(|edit| edit.is_push)
    }

    /// Returns the size of all packs that the snapshot uses.
    pub fn stored_bytes(&self) -> u64 {
        self.root.packs.values().copied().map(u64::from).sum()
    }

    fn page_bytes(&self) -> u64 {
        total_length(&self.root.pages)
    }

    /// Memory is reserved for this many entries, so a manifest with more is refused.
    pub(super) fn max_entries(&self) -> u64 {
        let entries = self.root.entries.unwrap_or(self.page_bytes() / MIN_ENTRY_BYTES);
        entries.min(MAX_ENTRIES.into())
    }

    /// Estimates the memory that the snapshot takes once it is loaded.
    pub fn memory(&self) -> u64 {
        let manifest = self.page_bytes() + ENTRY_MEMORY * self.max_entries();
        let root = 100 * self.root.packs.len() as u64 + 1024;
        manifest + root
    }

    /// Estimates the memory of a draft that starts as this snapshot, before anything is added to it.
    pub fn draft_memory(&self) -> u64 {
        let chunks = self.max_entries() + self.stored_bytes() / CHUNK as u64;
        self.memory() + CHUNK_MEMORY * chunks + self.stored_bytes().min(PACKING_MEMORY)
    }
}
