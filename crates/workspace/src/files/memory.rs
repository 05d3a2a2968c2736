//! Estimates the memory that work on a workspace's files takes, from the snapshots' roots alone.
//!
//! Work waits its turn for the estimate. It then counts what it really takes, and asks for more if that is needed.

use super::error::FileError;
use super::handle::Files;
use super::request::{Change, Query, RestoreParams};
use crate::snapshot::{BASE_MEMORY, Header, NARROW_READ_MEMORY, SnapshotId, path};

/// A read holds the three packs that it is ahead by, and the one that its reader has.
pub(super) const READ_MEMORY: u64 = 16 << 20;
/// Finding what git ignores takes the ignore rules and the git index.
pub(super) const IGNORE_MEMORY: u64 = 40 << 20;
/// A diff holds both sides of its largest file, their lines, and that file's patch.
pub(super) const PATCH_MEMORY: u64 = 80 << 20;
/// A search holds its compiled pattern, and what it has read.
pub(super) const SEARCH_MEMORY: u64 = 32 << 20;
/// A merge holds the refs of a repository, both in the baseline and in the workspace.
pub(super) const REFS_MEMORY: u64 = 24 << 20;
/// Finding one path reads a few pages.
const LOOKUP_MEMORY: u64 = 512 << 10;

impl Files {
    /// For a single file, [`Files::memory_to_send`] comes on top.
    pub async fn memory_to_answer(&self, query: &Query) -> Result<u64, FileError> {
        let (path, headers) = match query {
            Query::File(params) => (&*params.path, self.headers(params.snapshot.as_deref(), false, None).await?),
            Query::Entries(params) => (&*params.path, self.headers(params.snapshot.as_deref(), false, None).await?),
            Query::Search(params) => (&*params.path, self.headers(None, true, None).await?),
            Query::Archive(params) => {
                (&*params.path, self.headers(params.snapshot.as_deref(), !params.all, params.since.as_deref()).await?)
            }
            Query::Changes(params) => {
                (&*params.path, self.headers(params.snapshot.as_deref(), true, params.since.as_deref()).await?)
            }
            Query::Diff(params) => {
                (&*params.path, self.headers(params.to.as_deref(), true, params.from.as_deref()).await?)
            }
            Query::Differences(params) => ("/", self.headers(Some(&params.to), false, Some(&params.from)).await?),
        };
        let pages = page_bytes(&headers, path);
        let stored: u64 = headers.iter().map(Header::stored_bytes).sum();

        let loading = (3 * pages).min(NARROW_READ_MEMORY);
        let viewing = loading + 2 * pages;
        let reading = stored.min(READ_MEMORY);
        let working = match query {
            Query::File(_) => 0,
            Query::Entries(params) if params.recursive => loading + 5 * pages,
            Query::Entries(_) => loading,
            Query::Search(_) => viewing + SEARCH_MEMORY + stored.min(IGNORE_MEMORY) / 2,
            Query::Changes(_) | Query::Archive(_) => viewing + stored.min(IGNORE_MEMORY),
            Query::Diff(_) => viewing + reading + (3 * stored).min(PATCH_MEMORY),
            Query::Differences(_) => 3 * loading + reading,
        };
        Ok(opening_memory(&headers) + working)
    }

    /// Estimates the memory that it takes to send a file of that size.
    pub fn memory_to_send(size: u64) -> u64 {
        size.min(READ_MEMORY)
    }

    /// Estimates the memory that a change takes before its body is read.
    pub async fn memory_to_stage(&self, change: &Change) -> Result<u64, FileError> {
        let (asked, merged_folder) = match change {
            Change::Restore(RestoreParams { snapshot, if_snapshot }) => {
                (snapshot.as_ref().or(if_snapshot.as_ref()), None)
            }
            Change::Push(params) if params.merge => (None, Some(&params.path)),
            _ => (None, None),
        };
        let headers = self.headers(asked.map(String::as_str), merged_folder.is_some(), None).await?;
        let stored: u64 = headers.iter().map(Header::stored_bytes).sum();

        let merging = merged_folder.map_or(0, |path| 3 * page_bytes(&headers, path) + (3 * stored).min(REFS_MEMORY));
        Ok(BASE_MEMORY + opening_memory(&headers) + merging)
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

fn opening_memory(headers: &[Header]) -> u64 {
    let for_each = |header: &Header| header.root_memory() + (4 * header.page_bytes()).min(LOOKUP_MEMORY);
    BASE_MEMORY + headers.iter().map(for_each).sum::<u64>()
}

/// Returns the most bytes of pages that one of the snapshots has under the path, which is taken to have no link in it.
/// Snapshots of one workspace share most of their pages.
fn page_bytes(headers: &[Header], asked: &str) -> u64 {
    let of_one = |header: &Header| {
        let start = if asked.starts_with('/') { Vec::new() } else { header.folders().working_dir().to_vec() };
        let folder = path::components(asked.as_bytes()).fold(start, |folder, name| path::join(&folder, name));
        header.page_bytes_under(&folder)
    };
    headers.iter().map(of_one).max().unwrap_or(0)
}
