//! Reads the files of a snapshot from which git learns what to ignore.

use std::collections::{HashMap, HashSet};

use super::index::IndexNames;
use crate::files::content::read_files;
use crate::files::error::FileError;
use crate::files::offload::Pace;
use crate::files::resolve::resolve;
use crate::files::view::View;
use crate::snapshot::{Entry, Kind, Manifest, path};

/// Limit: The `.gitignore` and `info/exclude` files that a search, a diff or a pull reads.
const MAX_RULE_BYTES: u64 = 4 << 20;
/// Limit: The git indexes that a search, a diff or a pull reads.
const MAX_INDEX_BYTES: u64 = 32 << 20;

/// A missing file is read as this entry, which has no content.
static NO_CONTENT: Entry = Entry { mode: 0, modified: (0, 0), kind: Kind::Folder };

#[derive(Default)]
pub struct Sources {
    /// The content of each `.gitignore`, by its folder.
    pub gitignores: HashMap<Vec<u8>, Vec<u8>>,
    /// The content of each repository's `info/exclude`, by the top folder of its work tree.
    pub excludes: HashMap<Vec<u8>, Vec<u8>>,
    /// The files that an index names, and the folders between them and the top of their work tree.
    pub tracked: HashSet<Vec<u8>>,
}

impl Sources {
    pub async fn read(view: &View) -> Result<Self, FileError> {
        let mut sources = Self::default();
        let (folders, files) = find_named(view, b"/.gitignore");
        let contents = read_files(&view.store, &files, MAX_RULE_BYTES, ".gitignore files").await?;
        sources.gitignores = folders.into_iter().map(<[u8]>::to_vec).zip(contents).collect();

        let manifest = &view.snapshot.manifest;
        let git_dirs = find_git_dirs(view).await?;
        let excludes: Vec<_> = git_dirs.iter().map(|git_dir| git_dir.common_file(manifest, "info/exclude")).collect();
        let configs: Vec<_> = git_dirs.iter().map(|git_dir| git_dir.common_file(manifest, "config")).collect();
        let indexes: Vec<_> = git_dirs.iter().map(|git_dir| file_in(manifest, &git_dir.path, "index")).collect();
        let (excludes, configs, indexes) = tokio::try_join!(
            read_files(&view.store, &excludes, MAX_RULE_BYTES, "info/exclude files"),
            read_files(&view.store, &configs, MAX_RULE_BYTES, "git settings"),
            read_files(&view.store, &indexes, MAX_INDEX_BYTES, "git indexes"),
        )?;
        sources.excludes = git_dirs.iter().map(|git_dir| git_dir.top.to_vec()).zip(excludes).collect();

        let mut pace = Pace::default();
        for ((git_dir, config), index) in git_dirs.iter().zip(configs).zip(indexes) {
            let is_sha256 = String::from_utf8_lossy(&config).contains("objectformat = sha256");
            let mut names = IndexNames::new(&index, if is_sha256 { 32 } else { 20 });
            while let Some(name) = names.next_name() {
                sources.track(manifest, git_dir.top, name);
                pace.tick().await;
            }
        }
        Ok(sources)
    }

    fn track(&mut self, manifest: &Manifest, top: &[u8], name: &[u8]) {
        let file = &path::join(top, name)[..];
        if !manifest.0.contains_key(file) {
            return;
        }

        let folders = path::ancestors(file).take_while(|folder| *folder != top);
        for path in [file].into_iter().chain(folders) {
            if !self.tracked.insert(path.to_vec()) {
                break;
            }
        }
    }
}

/// Finds the entries whose path has this ending, and returns their folders beside them. Only the view's folder and those
/// above and under it can affect the view.
fn find_named<'a>(view: &'a View, ending: &[u8]) -> (Vec<&'a [u8]>, Vec<&'a Entry>) {
    let mut folders = Vec::new();
    let mut entries = Vec::new();
    for (path, entry) in &view.snapshot.manifest.0 {
        let Some(folder) = path.strip_suffix(ending) else { continue };
        let is_under = path::under(folder, &view.folder).is_some();
        let is_above = path::under(&view.folder, folder).is_some();
        if folder == view.folder || is_under || is_above {
            folders.push(folder);
            entries.push(entry);
        }
    }
    (folders, entries)
}

async fn find_git_dirs(view: &View) -> Result<Vec<GitDir<'_>>, FileError> {
    let (tops, dot_gits) = find_named(view, b"/.git");
    let contents = read_files(&view.store, &dot_gits, MAX_RULE_BYTES, ".git files").await?;

    let mut pace = Pace::default();
    let mut git_dirs = Vec::new();
    for (top, dot_git) in tops.into_iter().zip(contents) {
        git_dirs.extend(GitDir::find(&view.snapshot.manifest, top, &dot_git));
        pace.tick().await;
    }
    Ok(git_dirs)
}

/// The folder that holds a work tree's repository.
struct GitDir<'a> {
    /// The top folder of the work tree.
    top: &'a [u8],
    path: Vec<u8>,
}

impl<'a> GitDir<'a> {
    /// `dot_git` is the content of `.git`. In a submodule or a linked worktree, that is a file that names the folder.
    fn find(manifest: &Manifest, top: &'a [u8], dot_git: &[u8]) -> Option<Self> {
        let named = dot_git.strip_prefix(b"gitdir: ").map_or(&b".git"[..], <[u8]>::trim_ascii_end);
        let absolute = if named.starts_with(b"/") { named.to_vec() } else { path::join(top, named) };
        let path = resolve(manifest, &absolute, true).ok()?.path;
        manifest.0.contains_key(&path::join(&path, b"HEAD")).then_some(Self { top, path })
    }

    /// Finds a file that all worktrees of the repository share. A linked worktree has those two folders up.
    fn common_file<'m>(&self, manifest: &'m Manifest, name: &str) -> &'m Entry {
        let is_linked = manifest.0.contains_key(&path::join(&self.path, b"commondir"));
        let folder = if is_linked { path::parent(path::parent(&self.path)) } else { &self.path };
        file_in(manifest, folder, name)
    }
}

fn file_in<'m>(manifest: &'m Manifest, folder: &[u8], name: &str) -> &'m Entry {
    manifest.0.get(&path::join(folder, name.as_bytes())).unwrap_or(&NO_CONTENT)
}
