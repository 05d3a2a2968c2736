//! About the memory that work on a workspace's files takes, from the snapshots' roots alone.

use crate::snapshot::{Header, NARROW_READ_MEMORY, SnapshotId};

use super::{Change, FileError, Files, Query, RestoreParams};

/// The three packs that a read is ahead by, and the one that its reader has.
const READ_MEMORY: u64 = 16 << 20;
/// The ignore rules and the git index, which say what git ignores.
const IGNORE_MEMORY: u64 = 40 << 20;
/// Both sides of the largest file in a diff, their lines, and its patch.
const PATCH_MEMORY: u64 = 80 << 20;
/// A search's pattern, compiled, and what it has read.
const SEARCH_MEMORY: u64 = 32 << 20;
/// Buffers, and connections to the bucket.
const LEAST_MEMORY: u64 = 512 << 10;

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub struct QueryMemory {
    /// Until the answer begins.
    pub preparing: u64,
    /// From then on. For a single file, [`Files::memory_to_send`] comes on top.
    pub sending: u64,
}

impl Files {
    pub async fn memory_to_answer(&self, query: &Query) -> Result<QueryMemory, FileError> {
        let headers = match query {
            Query::File(params) => self.headers(params.snapshot.as_ref(), false, None).await?,
            Query::Entries(params) => self.headers(params.snapshot.as_ref(), false, None).await?,
            Query::Search(_) => self.headers(None, true, None).await?,
            Query::Archive(params) => {
                self.headers(params.snapshot.as_ref(), !params.all, params.since.as_ref()).await?
            }
            Query::Changes(params) => self.headers(params.snapshot.as_ref(), true, params.since.as_ref()).await?,
            Query::Diff(params) => self.headers(params.to.as_ref(), true, params.from.as_ref()).await?,
            Query::Differences(params) => self.headers(Some(&params.to), false, Some(&params.from)).await?,
        };
        let manifests: u64 = headers.iter().map(Header::memory).sum();
        let largest = headers.iter().map(Header::memory).max().unwrap_or_default();
        let stored: u64 = headers.iter().map(Header::stored_bytes).sum();

        // A list of names that are not UTF-8, or that are percent-encoded, is larger than its manifest.
        let names = largest * 5 / 2;
        let selecting = largest * 3 / 2 + stored.min(IGNORE_MEMORY);
        let reading = stored.min(READ_MEMORY);
        let (working, sending) = match query {
            Query::File(_) => (0, 0),
            Query::Entries(_) => (names, names),
            Query::Search(_) => (selecting.max(largest + SEARCH_MEMORY), LEAST_MEMORY),
            Query::Changes(_) => (names.max(selecting), names),
            Query::Archive(_) => (selecting, largest + reading),
            Query::Diff(_) => (selecting, manifests + reading + (3 * stored).min(PATCH_MEMORY)),
            Query::Differences(_) => (manifests, manifests + reading),
        };
        let loading = largest.min(NARROW_READ_MEMORY);
        Ok(QueryMemory {
            preparing: LEAST_MEMORY + sending.max(manifests + working.max(loading)),
            sending: LEAST_MEMORY + sending,
        })
    }

    /// For the content of a file of that size.
    pub fn memory_to_send(size: u64) -> u64 {
        size.min(READ_MEMORY)
    }

    /// Before the body is read. [`Files::staged_memory`] comes on top.
    pub async fn memory_to_stage(&self, change: &Change) -> Result<u64, FileError> {
        let loaded = match change {
            Change::Restore(RestoreParams { snapshot: Some(target), .. }) => Some(target.clone()),
            Change::Restore(undo) => {
                let undone = self.store.header(self.snapshot_id(undo.if_snapshot.as_ref())?).await?;
                undone.previous().map(|id| id.to_string())
            }
            _ => None,
        };
        // The manifest, and a table of its chunks.
        let manifest: u64 = self.headers(loaded.as_ref(), false, None).await?.iter().map(Header::memory).sum();
        Ok(2 * LEAST_MEMORY + 2 * manifest)
    }

    /// What the change that is being staged has taken so far.
    pub fn staged_memory(&self) -> u64 {
        self.store.drafted_memory()
    }

    /// Of the different snapshots that the work loads. One that is misspelled is left for the work itself to refuse.
    async fn headers(
        &self,
        asked: Option<&String>,
        with_baseline: bool,
        other: Option<&String>,
    ) -> Result<Vec<Header>, FileError> {
        let Some(id) = asked.or(self.status.snapshot.as_ref()).and_then(|id| SnapshotId::parse(id)) else {
            return Ok(Vec::new());
        };
        let header = self.store.header(id).await?;
        let baseline = header.baseline().or_else(|| SnapshotId::parse(self.status.baseline.as_ref()?));
        let baseline = baseline.filter(|baseline| with_baseline && *baseline != id);
        let other = other.and_then(|other| SnapshotId::parse(other)).filter(|other| Some(*other) != baseline);

        let mut headers = vec![header];
        for id in baseline.into_iter().chain(other) {
            headers.push(self.store.header(id).await?);
        }
        Ok(headers)
    }
}
