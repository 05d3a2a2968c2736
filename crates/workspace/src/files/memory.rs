//! Estimates the memory that work on a workspace's files takes, from the snapshots' roots alone.

use super::error::FileError;
use super::handle::Files;
use super::request::{Change, Query, RestoreParams};
use crate::snapshot::{Header, NARROW_READ_MEMORY, SnapshotId};

/// A read holds the three packs that it is ahead by, and the one that its reader has.
const READ_MEMORY: u64 = 16 << 20;
/// Finding what git ignores takes the ignore rules and the git index.
const IGNORE_MEMORY: u64 = 40 << 20;
/// A diff holds both sides of its largest file, their lines, and that file's patch.
const PATCH_MEMORY: u64 = 80 << 20;
/// A search holds its compiled pattern, and what it has read.
const SEARCH_MEMORY: u64 = 32 << 20;
/// A merge holds the refs of a repository, both in the baseline and in the workspace.
const REFS_MEMORY: u64 = 24 << 20;
/// Any work needs buffers, and connections to the bucket.
const BASE_MEMORY: u64 = 512 << 10;

/// The bytes of memory that a query takes.
#[derive(Clone, Copy, Debug)]
pub struct QueryMemory {
    /// The query takes this much until its answer begins.
    pub preparing: u64,
    /// It takes this much from then on. For a single file, [`Files::memory_to_send`] comes on top.
    pub sending: u64,
}

impl Files {
    pub async fn memory_to_answer(&self, query: &Query) -> Result<QueryMemory, FileError> {
        let headers = match query {
            Query::File(params) => self.headers(params.snapshot.as_deref(), false, None).await?,
            Query::Entries(params) => self.headers(params.snapshot.as_deref(), false, None).await?,
            Query::Search(_) => self.headers(None, true, None).await?,
            Query::Archive(params) => {
                self.headers(params.snapshot.as_deref(), !params.all, params.since.as_deref()).await?
            }
            Query::Changes(params) => self.headers(params.snapshot.as_deref(), true, params.since.as_deref()).await?,
            Query::Diff(params) => self.headers(params.to.as_deref(), true, params.from.as_deref()).await?,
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
            Query::Search(_) => (selecting.max(largest + SEARCH_MEMORY), BASE_MEMORY),
            Query::Changes(_) => (names.max(selecting), names),
            Query::Archive(_) => (selecting, largest + reading),
            Query::Diff(_) => (selecting, manifests + reading + (3 * stored).min(PATCH_MEMORY)),
            Query::Differences(_) => (manifests, manifests + reading),
        };

        let loading = largest.min(NARROW_READ_MEMORY);
        Ok(QueryMemory {
            preparing: BASE_MEMORY + sending.max(manifests + working.max(loading)),
            sending: BASE_MEMORY + sending,
        })
    }

    /// Estimates the memory that it takes to send a file of that size.
    pub fn memory_to_send(size: u64) -> u64 {
        size.min(READ_MEMORY)
    }

    /// Estimates the memory that a change takes before its body is read. [`Files::staged_memory`] comes on top.
    pub async fn memory_to_stage(&self, change: &Change) -> Result<u64, FileError> {
        let loaded = match change {
            Change::Restore(RestoreParams { snapshot: Some(target), .. }) => Some(target.clone()),
            Change::Restore(undo) => {
                let undone = self.store.header(self.snapshot_id(undo.if_snapshot.as_deref())?).await?;
                undone.previous().map(|id| id.to_string())
            }
            _ => None,
        };
        let is_merge = matches!(change, Change::Push(params) if params.merge);
        let headers = self.headers(loaded.as_deref(), is_merge, None).await?;
        let stored: u64 = headers.iter().map(Header::stored_bytes).sum();
        let refs = if is_merge { (3 * stored).min(REFS_MEMORY) } else { 0 };
        let manifest: u64 = headers.iter().map(Header::memory).sum();

        // A draft holds a table of the manifest's chunks, which is about as large as the manifest.
        Ok(2 * BASE_MEMORY + 2 * manifest + refs)
    }

    /// Returns the memory that the change that is being staged has taken so far.
    pub fn staged_memory(&self) -> u64 {
        self.store.drafted_memory()
    }

    /// Reads the headers of the different snapshots that the work loads. A misspelled id is skipped here, because the work
    /// itself refuses it.
    async fn headers(
        &self,
        asked: Option<&str>,
        with_baseline: bool,
        other: Option<&str>,
    ) -> Result<Vec<Header>, FileError> {
        let Some(id) = asked.or(self.status.snapshot.as_deref()).and_then(SnapshotId::parse) else {
            return Ok(Vec::new());
        };
        let header = self.store.header(id).await?;
        let baseline = header.baseline().or_else(|| self.baseline_in_status());
        let baseline = baseline.filter(|baseline| with_baseline && *baseline != id);
        let other = other.and_then(SnapshotId::parse).filter(|other| Some(*other) != baseline);

        let mut headers = vec![header];
        for id in baseline.into_iter().chain(other) {
            headers.push(self.store.header(id).await?);
        }
        Ok(headers)
    }
}
