//! A snapshot in memory, which is its root alone. Its pages are read when they are needed.

use std::ops::Deref;
use std::sync::Arc;

use sandboxrun_api::WorkspaceImage;

use super::entry::total_length;
use super::id::SnapshotId;
use super::index::{Index, PackUse};
use super::path::{self, RootFolders};
use super::root::Root;
use super::survey::Totals;

/// A snapshot whose root has an index, either as it was stored or since its pages were read.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub totals: Totals,
    header: Header,
}

impl Snapshot {
    pub fn empty() -> Self {
        let root = Root { index: Some(Index::default()), totals: Some(Totals::default()), ..Root::default() };
        Self { totals: Totals::default(), header: Header { id: SnapshotId::empty(), root: Arc::new(root) } }
    }

    /// Returns `None` if the root has no index.
    pub(super) fn indexed(header: Header) -> Option<Self> {
        let totals = header.root.totals.filter(|_| header.root.index.is_some())?;
        Some(Self { totals, header })
    }

    pub fn header(&self) -> Header {
        self.header.clone()
    }

    pub(super) fn index(&self) -> &Index {
        self.root.index.as_ref().expect("a snapshot is made only from a root with an index")
    }

    pub(super) fn pack_use(&self) -> PackUse {
        self.root.packs.keys().copied().zip(self.index().pack_use.iter().copied()).collect()
    }
}

impl Deref for Snapshot {
    type Target = Header;

    fn deref(&self) -> &Header {
        &self.header
    }
}

/// What the root of a snapshot or of a staged change tells.
#[derive(Clone, Debug)]
pub struct Header {
    pub id: SnapshotId,
    pub(super) root: Arc<Root>,
}

impl Header {
    pub fn empty() -> Self {
        Snapshot::empty().header
    }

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

    pub fn folders(&self) -> RootFolders {
        RootFolders::of(self.image())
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

    /// Returns the size of the manifest.
    pub fn page_bytes(&self) -> u64 {
        total_length(&self.root.pages)
    }

    /// Returns the size of the pages that are read to find all that is under `folder`.
    pub(crate) fn page_bytes_under(&self, folder: &[u8]) -> u64 {
        match &self.root.index {
            Some(index) => total_length(&self.root.pages[index.pages_of(&path::subtree(folder))]),
            None => self.page_bytes(),
        }
    }

    /// Estimates the memory that work on the snapshot takes before it reads a page: the root as JSON, parsed, and edited.
    pub fn root_memory(&self) -> u64 {
        4 * self.root.memory()
    }
}
