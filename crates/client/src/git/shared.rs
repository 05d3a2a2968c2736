//! Finds the files of a folder that git would share: those that it tracks, and those that it does not ignore.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sandboxrun_api::workspace::MAX_ENTRIES;
use sandboxrun_workspace::snapshot::path::as_path;

use super::command::{ask, git, records, run};
use super::paths::{is_git_dir, make_git_dir};
use super::repository::{Discovery, Repository};

/// Paths are relative to the folder.
#[derive(Default)]
pub struct Shared {
    /// A folder comes before what is in it. No `.git` is among them.
    pub entries: Vec<(Vec<u8>, Metadata)>,
    /// A folder stands for all that is in it.
    pub left_out: Vec<Vec<u8>>,
    /// These are the repository that the folder is in and those under it.
    pub repositories: Vec<(Vec<u8>, Repository)>,
    /// Git ignores the folder itself and tracks nothing in it, so nothing was listed.
    pub is_ignored: bool,
}

pub struct Walk<'a> {
    pub folder: &'a Path,
    pub gitignore: bool,
    /// Other paths are skipped, with all that is under them.
    pub wanted: &'a dyn Fn(&[u8]) -> bool,
}

/// What git says of the paths under one folder.
#[derive(Default)]
struct GitListing {
    /// That folder's own part of a path has this length.
    start: usize,
    ignores_case: bool,
    /// The value tells whether the path is tracked. A repository under the folder is one entry.
    shared: HashMap<Vec<u8>, bool>,
    /// These are the folders above the shared paths.
    folders: HashSet<Vec<u8>>,
    /// This is false if git is not installed.
    is_known: bool,
}

impl GitListing {
    fn key(&self, name: &[u8]) -> Vec<u8> {
        let name = name.strip_suffix(b"/").unwrap_or(name);
        if self.ignores_case { name.to_ascii_lowercase() } else { name.to_vec() }
    }

    fn is_tracked(&self, path: &[u8]) -> Option<bool> {
        self.shared.get(&self.key(&path[self.start..])).copied()
    }

    fn has_folder(&self, path: &[u8]) -> bool {
        self.is_tracked(path).is_some() || self.folders.contains(&self.key(&path[self.start..]))
    }

    fn add(&mut self, name: &[u8], is_tracked: bool) {
        let key = self.key(name);
        for end in (0..key.len()).rev().filter(|end| key[*end] == b'/') {
            if !self.folders.insert(key[..end].to_vec()) {
                break;
            }
        }
        *self.shared.entry(key).or_default() |= is_tracked;
    }
}

impl Walk<'_> {
    /// The walk follows no link.
    pub fn run(&self) -> Result<Shared> {
        let mut found = Shared::default();
        ensure!(!is_git_dir(self.folder), "{} is a repository's own folder; name its work tree", self.folder.display());
        let listing = match Repository::discover(self.folder)? {
            Discovery::Repository(repository) => {
                if self.gitignore && repository.ignores_its_folder()? {
                    return Ok(Shared { is_ignored: true, ..found });
                }
                found.repositories.push((Vec::new(), repository));
                self.list(&|| git(self.folder), 0)?
            }
            Discovery::NoRepository => self.list_without_repository()?,
            Discovery::NoGit => {
                self.folder.canonicalize()?.ancestors().try_for_each(|above| self.need_git(&above.join(".git")))?;
                GitListing::default()
            }
        };
        self.visit(b"", &listing, &mut found)?;
        Ok(found)
    }

    fn need_git(&self, rules: &Path) -> Result<()> {
        ensure!(
            !self.gitignore || !rules.exists(),
            "there is {}, and only git can say what it ignores; install git, or give --no-gitignore",
            rules.display()
        );
        Ok(())
    }

    /// An empty repository lets git apply the `.gitignore` files and the user's global excludes.
    fn list_without_repository(&self) -> Result<GitListing> {
        let empty = tempfile::tempdir()?;
        make_git_dir(empty.path(), b"ref: refs/heads/main\n")?;
        let command = || {
            let mut command = git(self.folder);
            command.env("GIT_DIR", empty.path()).env("GIT_WORK_TREE", ".");
            command
        };
        self.list(&command, 0)
    }

    fn list(&self, git: &dyn Fn() -> Command, start: usize) -> Result<GitListing> {
        let ignores_case = ask(git().args(["config", "--bool", "core.ignoreCase"]))?.is_some_and(|is| is == b"true\n");
        let mut listing = GitListing { start, ignores_case, is_known: true, ..GitListing::default() };
        let rules = self.gitignore.then_some("--exclude-standard");
        for record in records(&run(git().args(["ls-files", "-z", "-t", "--cached", "--others"]).args(rules))?) {
            let (tag, name) = record.split_at_checked(2).context("git's list of files is damaged")?;
            listing.add(name, tag != b"? ");
        }
        Ok(listing)
    }

    /// `inside` is empty, or ends in a slash.
    fn visit(&self, inside: &[u8], listing: &GitListing, found: &mut Shared) -> Result<()> {
        let folder = self.folder.join(as_path(inside));
        let unreadable = || format!("cannot read {}", folder.display());
        let mut entries =
            fs::read_dir(&folder).and_then(Iterator::collect::<Result<Vec<_>, _>>).with_context(unreadable)?;
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        if !listing.is_known {
            self.need_git(&folder.join(".gitignore"))?;
            self.need_git(&folder.join(".git"))?;
        }
        for entry in entries {
            let path = [inside, entry.file_name().as_bytes()].concat();
            let is_git = entry.file_name().eq_ignore_ascii_case(".git");
            let is_own = is_git && found.repositories.iter().any(|(top, _)| top == inside);
            if is_own || !(self.wanted)(&path) {
                continue;
            }
            let metadata = entry.metadata().with_context(unreadable)?;
            let takes_all = !self.gitignore || !listing.is_known;
            let is_shared = if metadata.is_dir() {
                let is_tracked = listing.is_tracked(&[&path[..], b"/HEAD"].concat()) == Some(true);
                (takes_all || listing.has_folder(&path) || has_only_folders(&entry.path()))
                    && (is_tracked || !is_git_dir(&entry.path()))
            } else {
                // Git lists no FIFO and no socket, which are for the caller to judge.
                let is_special = !metadata.is_file() && !metadata.is_symlink();
                is_special || takes_all || listing.is_tracked(&path).is_some()
            };
            if is_git || !is_shared {
                found.left_out.push(path);
                continue;
            }
            let is_folder = metadata.is_dir();
            found.entries.push((path.clone(), metadata));
            ensure!(
                found.entries.len() <= MAX_ENTRIES as usize,
                "{} has over {MAX_ENTRIES} files and folders; send less",
                self.folder.display()
            );
            if is_folder {
                self.enter(&path, listing, found)?;
            }
        }
        Ok(())
    }

    /// A submodule or a nested repository has rules of its own.
    fn enter(&self, path: &[u8], outer: &GitListing, found: &mut Shared) -> Result<()> {
        let folder = self.folder.join(as_path(path));
        let inside = [path, b"/"].concat();
        if outer.is_tracked(path).is_some()
            && folder.join(".git").exists()
            && let Discovery::Repository(repository) = Repository::discover(&folder)?
            && repository.is_at_top()
        {
            let listing = self.list(&|| git(&folder), inside.len())?;
            found.repositories.push((inside.clone(), repository));
            return self.visit(&inside, &listing, found);
        }
        self.visit(&inside, outer, found)
    }
}

/// Git lists no empty folder, though a project may need one.
fn has_only_folders(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| {
        entries.all(|entry| {
            entry
                .is_ok_and(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()) && has_only_folders(&entry.path()))
        })
    })
}
