//! Chooses the files of a search, and notes those that it leaves out.

use std::collections::HashSet;

use super::found::{Found, NoteReason};
use super::glob::Glob;
use crate::files::error::FileError;
use crate::files::held::is_in_git_dir;
use crate::files::offload::Pace;
use crate::files::request::SearchParams;
use crate::files::view::View;
use crate::files::{ignored, origin};
use crate::snapshot::{EntryRef, path};

/// A chosen file takes this much memory, in a list that has room to grow.
const FILE_MEMORY: u64 = 48;

#[derive(Clone, Copy)]
pub struct ChosenFile<'a> {
    pub path: &'a [u8],
    pub entry: EntryRef<'a>,
}

/// Returns the files to search. Each other file that the glob matches is noted in `found`.
pub async fn files<'a>(
    view: &'a View,
    glob: &Glob,
    params: &SearchParams,
    found: &mut Found,
) -> Result<Vec<ChosenFile<'a>>, FileError> {
    let manifest = &view.current;
    if let Some(entry) = manifest.get(&view.folder)
        && !entry.is_folder()
    {
        return Ok(vec![ChosenFile { path: &view.folder, entry }]);
    }

    let mut pace = Pace::default();
    let mut matching = Vec::new();
    let mut in_git = Vec::new();
    for (path, entry) in manifest.under(&view.folder) {
        pace.tick().await;
        if entry.is_folder() || path.ends_with(origin::IN_SUBFOLDER.as_bytes()) || !glob.matches(path) {
            continue;
        }
        view.memory.add(FILE_MEMORY).await?;
        if is_in_git_dir(view.relative(path)) {
            in_git.push(ChosenFile { path, entry });
        } else {
            matching.push(ChosenFile { path, entry });
        }
    }
    if params.glob.is_some() && matching.is_empty() && in_git.is_empty() {
        found.note(NoteReason::GlobMatchesNothing);
    }
    note_trees(view, found, NoteReason::Git, &in_git);

    let ignored_paths = if params.gitignore.unwrap_or(true) {
        ignored::among(view, matching.iter().map(|file| file.path).collect()).await?
    } else {
        HashSet::new()
    };
    let ignored_files: Vec<_> = matching.extract_if(.., |file| ignored_paths.contains(file.path)).collect();
    note_trees(view, found, NoteReason::Ignored, &ignored_files);

    for link in matching.extract_if(.., |file| file.entry.is_symlink()) {
        found.note_file(NoteReason::Link, link.path);
    }
    Ok(matching)
}

/// Counts all of `files`, but names only one under each entry of the view's folder, so that `node_modules` does not take
/// every example.
fn note_trees(view: &View, found: &mut Found, reason: NoteReason, files: &[ChosenFile]) {
    let mut last_top = None;
    for file in files {
        let top = path::split(view.relative(file.path)).next();
        if top == last_top {
            found.note(reason).files += 1;
        } else {
            found.note_file(reason, file.path);
        }
        last_top = top;
    }
}
