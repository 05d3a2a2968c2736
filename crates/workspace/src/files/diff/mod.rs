//! The difference between two snapshots, as a patch that `git apply` takes.

mod format;
mod hunks;

use std::fmt::Write;

use bytes::Bytes;
use futures::{StreamExt, stream};
use sandboxrun_storage::Content;

use self::format::{Blob, git_mode, quoted};
use super::content::{ChunkStream, next_file};
use super::error::FileError;
use super::memory::{PATCH_MEMORY, READ_MEMORY};
use super::offload::Pace;
use super::origin;
use super::request::DiffParams;
use super::view::View;
use crate::snapshot::{Charge, Entry, EntryRef, Manifest, SnapshotError};

/// Limit: A file in a workspace's diff.
const MAX_FILE: u64 = 16 << 20;
/// Comparing a file of very short lines takes this many times its size.
const LINE_FACTOR: u64 = 16;

/// A file or a link that gets a section of the patch.
struct ChangedFile {
    name: Vec<u8>,
    old: Option<Entry>,
    new: Option<Entry>,
}

/// The patch leaves out the new files that git ignores. Comments before it name what is held back.
///
/// `memory` pays for what the stream holds.
pub async fn patch(
    view: &View,
    old: &Manifest,
    params: &DiffParams,
    memory: &Charge,
) -> Result<Content<FileError>, FileError> {
    let selection = view.select(old, true, params.trust).await?;
    // In a repository's subfolder, `git apply` silently skips the paths that do not lead there from the top.
    let prefix = if params.relative { Vec::new() } else { origin::prefix(view).await? };
    let name_of = |path: &[u8]| [&prefix, view.relative(path)].concat();

    let mut comments = String::new();
    // `.git` is not named, because nobody expects it in a patch and even `git status` changes it.
    for path in selection.held.keys().filter(|path| !path.ends_with(b"/.git")) {
        memory.add(4 * (prefix.len() + path.len()) as u64).await?;
        let _ = writeln!(comments, "# held back: {}", quoted("", &name_of(path)));
    }

    let mut files = Vec::new();
    let mut pace = Pace::default();
    for difference in &selection.differences {
        pace.tick().await;
        let old = difference.old.filter(|entry| !entry.is_folder());
        let new = difference.new.filter(|entry| !entry.is_folder());
        let file = ChangedFile {
            name: name_of(difference.path),
            old: old.map(EntryRef::decode),
            new: new.map(EntryRef::decode),
        };
        if !file.differs_for_git() {
            continue;
        }
        let entries: u64 = old.into_iter().chain(new).map(EntryRef::memory).sum();
        memory.add((size_of::<ChangedFile>() + file.name.len()) as u64 + entries).await?;

        if file.sides().all(|entry| entry.size() <= MAX_FILE) {
            file.add_to(&mut files);
        } else if params.text_only {
            let _ = writeln!(comments, "# differs, and is too large to compare: {}", quoted("", &file.name));
        } else {
            let name = String::from_utf8_lossy(&file.name);
            let message = format!("{name:?} is over the 16 MiB of a file in a diff; name it in .gitignore, or pull it");
            return Err(FileError::Invalid(message));
        }
    }

    let sizes = || files.iter().map(|file| file.sides().map(Entry::size).sum::<u64>());
    let comparing = LINE_FACTOR * sizes().max().unwrap_or(0);
    memory.add(sizes().sum::<u64>().min(READ_MEMORY) + comparing.min(PATCH_MEMORY)).await?;

    let chunks = files.iter().flat_map(ChangedFile::sides).flat_map(Entry::chunks).copied().collect();
    let sections = Sections { files: files.into_iter(), chunks: view.store.read(chunks), text_only: params.text_only };
    let comments = stream::iter((!comments.is_empty()).then(|| Ok(comments.into())));
    Ok(comments.chain(stream::try_unfold(sections, Sections::next_section)).boxed())
}

impl ChangedFile {
    fn sides(&self) -> impl Iterator<Item = &Entry> {
        self.old.iter().chain(&self.new)
    }

    fn differs_for_git(&self) -> bool {
        match (&self.old, &self.new) {
            (None, None) => false,
            (Some(old), Some(new)) => git_mode(old) != git_mode(new) || !old.has_content_of(new),
            _ => true,
        }
    }

    /// Git has no patch from a file to a link or back, so such a change becomes a removal and an addition.
    fn add_to(self, files: &mut Vec<Self>) {
        let changes_kind =
            matches!((&self.old, &self.new), (Some(old), Some(new)) if old.is_symlink() != new.is_symlink());
        if changes_kind {
            files.push(Self { name: self.name.clone(), old: self.old, new: None });
            files.push(Self { name: self.name, old: None, new: self.new });
        } else {
            files.push(self);
        }
    }
}

/// Makes the patch one file at a time.
struct Sections {
    files: std::vec::IntoIter<ChangedFile>,
    /// The old content and then the new, for each of the files.
    chunks: ChunkStream,
    text_only: bool,
}

impl Sections {
    async fn next_section(mut self) -> Result<Option<(Bytes, Self)>, FileError> {
        let Some(file) = self.files.next() else { return Ok(None) };
        let old = self.read_blob(file.old).await?;
        let new = self.read_blob(file.new).await?;

        let text_only = self.text_only;
        let compare = move || format::section(&file.name, old.as_ref(), new.as_ref(), text_only);
        let section = tokio::task::spawn_blocking(compare).await.expect("comparing does not panic");
        Ok(Some((section.into(), self)))
    }

    async fn read_blob(&mut self, entry: Option<Entry>) -> Result<Option<Blob>, SnapshotError> {
        let Some(entry) = entry else { return Ok(None) };
        let content = match entry.symlink_target() {
            Some(target) => target.to_vec(),
            None => next_file(&mut self.chunks, &entry).await?,
        };
        Ok(Some(Blob { mode: git_mode(&entry), content }))
    }
}
