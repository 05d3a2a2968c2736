//! Reads the files of a snapshot from which git learns what to ignore.

use std::collections::{HashMap, HashSet};

use super::index::IndexNames;
use crate::files::content::read_files;
use crate::files::error::FileError;
use crate::files::offload::Pace;
use crate::files::resolve::resolve;
use crate::files::view::View;
use crate::snapshot::{Charge, Entry, EntryRef, Kind, Manifest, path};

/// Limit: The `.gitignore` and `info/exclude` files that a search, a diff or a pull reads.
const MAX_RULE_BYTES: u64 = 4 << 20;
/// Limit: The git indexes that a search, a diff or a pull reads.
const MAX_INDEX_BYTES: u64 = 32 << 20;
/// A tracked path takes this much memory.
const TRACKED_MEMORY: u64 = 40;

/// A missing file is read as this entry, which has no content.
const NO_CONTENT: Entry = Entry { mode: 0, modified: (0, 0), kind: Kind::Folder };

#[derive(Default)]
pub struct Sources<'a> {
    /// The content of each `.gitignore`, by its folder.
    pub gitignores: HashMap<&'a [u8], Vec<u8>>,
    /// The content of each repository's `info/exclude`, by the top folder of its work tree.
    pub excludes: HashMap<&'a [u8], Vec<u8>>,
    /// The files that an index names, and the folders between them and the top of their work tree.
    pub tracked: HashSet<&'a [u8]>,
}

impl<'a> Sources<'a> {
    pub async fn read(view: &'a View, memory: &Charge) -> Result<Self, FileError> {
        let mut sources = Self::default();
        let (folders, files) = view.find_named(&view.current, b"/.gitignore").await?;
        let contents = read_files(&view.store, &files, MAX_RULE_BYTES, ".gitignore files").await?;
        sources.gitignores = folders.into_iter().zip(contents).collect();

        let git_dirs = find_git_dirs(view).await?;
        let mut excludes = Vec::new();
        let mut configs = Vec::new();
        let mut indexes = Vec::new();
        for git_dir in &git_dirs {
            excludes.push(file_in(view, &git_dir.common, "info/exclude").await?);
            configs.push(file_in(view, &git_dir.common, "config").await?);
            indexes.push(file_in(view, &git_dir.path, "index").await?);
        }
        let (excludes, configs, indexes) = tokio::try_join!(
            read_files(&view.store, &excludes, MAX_RULE_BYTES, "info/exclude files"),
            read_files(&view.store, &configs, MAX_RULE_BYTES, "git settings"),
            read_files(&view.store, &indexes, MAX_INDEX_BYTES, "git indexes"),
        )?;
        sources.excludes = git_dirs.iter().map(|git_dir| git_dir.top).zip(excludes).collect();

        let mut pace = Pace::default();
        for ((git_dir, config), index) in git_dirs.iter().zip(configs).zip(indexes) {
            let is_sha256 = String::from_utf8_lossy(&config).contains("objectformat = sha256");
            let mut names = IndexNames::new(&index, if is_sha256 { 32 } else { 20 });
            while let Some(name) = names.next_name() {
                sources.track(view, git_dir.top, name, memory).await?;
                pace.tick().await;
            }
        }
        Ok(sources)
    }

    async fn track(&mut self, view: &'a View, top: &[u8], name: &[u8], memory: &Charge) -> Result<(), FileError> {
        let file = path::join(top, name);
        // A file outside the view matters only if it is the first to make a folder above the view tracked.
        if !view.includes(&file) {
            let names = path::split(&file).zip(path::split(&view.folder)).take_while(|(own, theirs)| own == theirs);
            let shared = &file[..names.map(|(name, _)| name.len() + 1).sum::<usize>().saturating_sub(1)];
            if shared.len() <= top.len() || self.tracked.contains(shared) {
                return Ok(());
            }
        }
        let Some((file, _)) = view.current.find(&file).await? else { return Ok(()) };

        for path in [file].into_iter().chain(view.current.folders.ancestors(file)) {
            if path == top || !self.tracked.insert(path) {
                break;
            }
            memory.add(TRACKED_MEMORY).await?;
        }
        Ok(())
    }
}

async fn find_git_dirs(view: &View) -> Result<Vec<GitDir<'_>>, FileError> {
    let (tops, dot_gits) = view.find_named(&view.current, b"/.git").await?;
    let contents = read_files(&view.store, &dot_gits, MAX_RULE_BYTES, ".git files").await?;

    let mut pace = Pace::default();
    let mut git_dirs = Vec::new();
    for (top, dot_git) in tops.into_iter().zip(contents) {
        if let Some(git_dir) = GitDir::find(&view.current, top, &dot_git).await? {
            view.memory.add(2 * git_dir.path.len() as u64).await?;
            git_dirs.push(git_dir);
        }
        pace.tick().await;
    }
    Ok(git_dirs)
}

/// The folder that holds a work tree's repository.
struct GitDir<'a> {
    /// The top folder of the work tree.
    top: &'a [u8],
    path: Vec<u8>,
    /// The folder with the files that all worktrees of the repository share. A linked worktree has it two folders up.
    common: Vec<u8>,
}

impl<'a> GitDir<'a> {
    /// `dot_git` is the content of `.git`. In a submodule or a linked worktree, that is a file that names the folder.
    async fn find(manifest: &Manifest, top: &'a [u8], dot_git: &[u8]) -> Result<Option<Self>, FileError> {
        let named = dot_git.strip_prefix(b"gitdir: ").map_or(&b".git"[..], <[u8]>::trim_ascii_end);
        let absolute = if named.starts_with(b"/") { named.to_vec() } else { path::join(top, named) };
        let path = match resolve(manifest, &absolute, true).await {
            Ok(found) => found.path,
            Err(unreadable @ FileError::Snapshot(_)) => return Err(unreadable),
            Err(_) => return Ok(None),
        };
        if manifest.find(&path::join(&path, b"HEAD")).await?.is_none() {
            return Ok(None);
        }

        let is_linked = manifest.find(&path::join(&path, b"commondir")).await?.is_some();
        let common = if is_linked { path::parent(path::parent(&path)).to_vec() } else { path.clone() };
        Ok(Some(Self { top, path, common }))
    }
}

async fn file_in(view: &View, folder: &[u8], name: &str) -> Result<Entry, FileError> {
    let entry = view.current.find_entry(&path::join(folder, name.as_bytes())).await?;
    view.memory.add(entry.map_or(0, EntryRef::memory)).await?;
    Ok(entry.map_or(NO_CONTENT, EntryRef::decode))
}
