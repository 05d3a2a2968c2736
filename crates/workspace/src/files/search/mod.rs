//! Finds lines in a snapshot's text files, of any size, and says what it did not search.

mod found;
mod glob;
mod lines;
mod pattern;

use std::collections::HashSet;
use std::time::Duration;

use crate::snapshot::{Entry, Kind, SnapshotError, Store, path};
pub use found::{Found, Match, NoteReason, SearchNote};
use futures::TryStreamExt;
use sandboxrun_api::text;
use sandboxrun_storage::Content;
use tokio::time::{Instant, timeout_at};

use self::glob::Glob;
use self::lines::Lines;
use self::pattern::Pattern;
use super::changes::View;
use super::held::is_in_git_dir;
use super::offload::Pace;
use super::{FileError, SearchParams, TextDecoder, ignored, origin};

/// Limit: The lines that a search of a workspace gives.
const MAX_MATCHES: usize = 200;
/// Limit: How long a search goes on. It then gives what it has found, and names the files that are left.
pub const PATIENCE: Duration = Duration::from_secs(20);
/// A larger file is read by itself, so that the rest of a binary one need not be fetched.
const SMALL_FILE: u64 = 1 << 20;

type File<'a> = (&'a [u8], &'a Entry);

/// Searches the view's folder, which may be a file.
pub async fn search(view: &View, params: &SearchParams, patience: Duration) -> Result<Found, FileError> {
    let deadline = Instant::now() + patience;
    let pattern = Pattern::new(&params.pattern)?;
    let glob = Glob::new(params.glob.as_deref().unwrap_or_default(), &view.folder)?;
    let mut found = Found::default();
    let files = choose(view, &glob, params, &mut found).await?;

    let mut scan = Scan { lines: Lines::new(&pattern), found, finished: 0, has_unsafe: false };
    let stop = match timeout_at(deadline, scan.all(&view.store, &files)).await {
        Ok(stop) => stop?,
        Err(_) => Some(NoteReason::TimeLimit),
    };
    let Scan { mut found, finished, .. } = scan;
    if let Some(reason) = stop {
        found.truncated = true;
        files[finished..].iter().for_each(|(path, _)| found.note_file(reason, path));
    }
    if found.matches.is_empty() && ["\n", "\r", "\\n", "\\r"].iter().any(|end| params.pattern.contains(end)) {
        found.note(NoteReason::LineEndInPattern);
    }
    Ok(found)
}

/// The files to search. Each other one that the glob matches is noted.
async fn choose<'a>(
    view: &'a View,
    glob: &Glob,
    params: &SearchParams,
    found: &mut Found,
) -> Result<Vec<File<'a>>, FileError> {
    let manifest = &view.snapshot.manifest;
    if let Some((path, file)) = manifest.0.get_key_value(&view.folder).filter(|(_, entry)| !entry.is_folder()) {
        return Ok(vec![(path, file)]);
    }
    let mut pace = Pace::default();
    let mut matching: Vec<File> = Vec::new();
    let mut in_git = Vec::new();
    for (path, entry) in manifest.under(&view.folder) {
        pace.tick().await;
        if entry.is_folder() || path.ends_with(origin::IN_SUBFOLDER.as_bytes()) || !glob.matches(path) {
            continue;
        }
        if is_in_git_dir(view.relative(path)) { in_git.push(&path[..]) } else { matching.push((path, entry)) }
    }
    if params.glob.is_some() && matching.is_empty() && in_git.is_empty() {
        found.note(NoteReason::GlobMatchesNothing);
    }

    let ignored = if params.gitignore.unwrap_or(true) {
        ignored::among(view, matching.iter().map(|(path, _)| *path).collect()).await?
    } else {
        HashSet::new()
    };
    let (left_out, kept): (Vec<File>, Vec<File>) = matching.into_iter().partition(|(path, _)| ignored.contains(path));
    let (links, files): (Vec<File>, Vec<File>) =
        kept.into_iter().partition(|(_, entry)| matches!(entry.kind, Kind::Symlink(_)));
    note_trees(view, found, NoteReason::Git, in_git);
    note_trees(view, found, NoteReason::Ignored, left_out.into_iter().map(|(path, _)| path).collect());
    for (path, _) in links {
        found.note_file(NoteReason::Link, path);
    }
    Ok(files)
}

/// Names one file of each of the folder's entries, so that `node_modules` does not take every example.
fn note_trees(view: &View, found: &mut Found, reason: NoteReason, paths: Vec<&[u8]>) {
    let mut last_top = None;
    for file in paths {
        let top = path::under(file, &view.folder).and_then(|name| name.split(|byte| *byte == b'/').next());
        if std::mem::replace(&mut last_top, top) == top {
            found.note(reason).files += 1;
        } else {
            found.note_file(reason, file);
        }
    }
}

struct Scan<'a> {
    lines: Lines<'a>,
    found: Found,
    /// How many files it is done with.
    finished: usize,
    /// Whether a match in the current file has been changed to be shown.
    has_unsafe: bool,
}

impl Scan<'_> {
    /// Gives the reason if it stopped early.
    async fn all(&mut self, store: &Store, files: &[File<'_>]) -> Result<Option<NoteReason>, FileError> {
        let groups: Vec<_> = files.chunk_by(|a, b| a.1.size().max(b.1.size()) <= SMALL_FILE).collect();
        for group in groups {
            let mut content = store.read_narrowly(group.iter().flat_map(|file| file.1.chunks()).copied().collect());
            for file in group {
                if !self.file(*file, &mut content).await? {
                    return Ok(Some(NoteReason::MatchLimit));
                }
                self.finished += 1;
            }
        }
        Ok(None)
    }

    /// Whether all of its matches had room.
    async fn file(&mut self, (path, entry): File<'_>, content: &mut Content<SnapshotError>) -> Result<bool, FileError> {
        let mut decoder = TextDecoder::default();
        let mut pace = Pace::default();
        let mut has_room = true;
        self.has_unsafe = false;
        for left in (0..entry.chunks().len()).rev() {
            let text = decoder.decode(&content.try_next().await?.unwrap_or_default(), left == 0);
            if !decoder.is_binary {
                self.lines.push(&text).await;
                has_room = self.take_hits(path);
            }
            if !has_room || (decoder.is_binary && entry.size() > SMALL_FILE) {
                break;
            }
            pace.tick().await;
        }
        if decoder.is_binary {
            self.found.note_file(NoteReason::Binary, path);
            return Ok(true);
        }
        if has_room {
            self.lines.end_file().await;
            has_room = self.take_hits(path);
        }
        if decoder.has_undecodable {
            self.found.note_file(NoteReason::Undecodable, path);
        }
        self.found.searched += usize::from(has_room);
        Ok(has_room)
    }

    /// Whether all had room.
    fn take_hits(&mut self, path: &[u8]) -> bool {
        for (line, excerpt) in self.lines.hits.drain(..) {
            if self.found.matches.len() == MAX_MATCHES {
                return false;
            }
            let text = text::clean(excerpt.as_bytes());
            if text != excerpt && !std::mem::replace(&mut self.has_unsafe, true) {
                self.found.note_file(NoteReason::UnsafeCharacters, path);
            }
            self.found.matches.push(Match { path: text::clean(path), line, text });
        }
        true
    }
}
