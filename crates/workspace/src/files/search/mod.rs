//! Finds lines in a snapshot's text files, of any size, and says what it did not search.

mod choose;
mod found;
mod glob;
mod lines;
mod pattern;
mod scan;

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

pub use self::found::{Found, Match, NoteReason, SearchNote};
use self::glob::Glob;
use self::pattern::Pattern;
use self::scan::Scan;
use super::error::FileError;
use super::memory::SEARCH_MEMORY;
use super::request::SearchParams;
use super::view::View;

/// Limit: How long a search goes on. It then gives what it has found, and names the files that are left.
pub const MAX_SEARCH_TIME: Duration = Duration::from_secs(20);
/// The matches and the notes of a search take about this much memory.
pub const FOUND_MEMORY: u64 = 512 << 10;
/// This part of a search's memory is taken before its files are chosen.
const PATTERN_MEMORY: u64 = 12 << 20;

/// Searches the view's folder, which may be a file.
pub(super) async fn search(view: &View, params: &SearchParams, max_time: Duration) -> Result<Found, FileError> {
    let deadline = Instant::now() + max_time;
    let memory = view.store.charged(PATTERN_MEMORY).await?;
    let pattern = Pattern::new(&params.pattern)?;
    let glob = Glob::new(params.glob.as_deref().unwrap_or_default(), &view.folder)?;

    let mut found = Found::default();
    let files = choose::files(view, &glob, params, &mut found).await?;

    memory.raise_to(SEARCH_MEMORY).await?;
    let mut scan = Scan::new(&pattern, found);
    let stopped_by = match timeout_at(deadline, scan.search_all(&view.store, &files)).await {
        Ok(stopped_by) => stopped_by?,
        Err(_) => Some(NoteReason::TimeLimit),
    };

    let mut found = scan.found;
    if let Some(reason) = stopped_by {
        found.truncated = true;
        for file in &files[scan.finished_files..] {
            found.note_file(reason, file.path);
        }
    }
    let has_line_end = ["\n", "\r", "\\n", "\\r"].iter().any(|end| params.pattern.contains(end));
    if found.matches.is_empty() && has_line_end {
        found.note(NoteReason::LineEndInPattern);
    }
    Ok(found)
}
