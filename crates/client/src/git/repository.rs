//! Finds the repository that a folder is in.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use sandboxrun_workspace::snapshot::path::as_path;

use super::command::{ask, checked, git, line, run};

/// A work tree, seen from one of its folders.
#[derive(Clone)]
pub struct Repository {
    pub(super) top: PathBuf,
    /// This is the folder's path from the top. It is empty, or ends in a slash.
    pub(super) prefix: Vec<u8>,
}

/// What git knows of a folder.
pub enum Discovery {
    Repository(Repository),
    NoRepository,
    NoGit,
}

impl Repository {
    pub fn discover(folder: &Path) -> Result<Discovery> {
        let output = match git(folder).args(["rev-parse", "--show-toplevel"]).output() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Discovery::NoGit),
            output => output.context("cannot run git")?,
        };
        // Git has one exit status for every failure, and only this one means that there are no rules to follow.
        if String::from_utf8_lossy(&output.stderr).contains("fatal: not a git repository (or any") {
            return Ok(Discovery::NoRepository);
        }
        let top = checked(output).with_context(|| format!("git cannot read {} as a work tree", folder.display()))?;
        let prefix = run(git(folder).args(["rev-parse", "--show-prefix"]))?;
        Ok(Discovery::Repository(Self { top: as_path(line(&top)).to_owned(), prefix: line(&prefix).to_vec() }))
    }

    pub fn is_at_top(&self) -> bool {
        self.prefix.is_empty()
    }

    /// Git calls no folder ignored that has a tracked file.
    pub(super) fn ignores_its_folder(&self) -> Result<bool> {
        let Some(folder) = self.prefix.strip_suffix(b"/") else { return Ok(false) };
        let folder = Path::new(".").join(as_path(folder));
        Ok(ask(self.git().args(["check-ignore", "--quiet"]).arg(folder))?.is_some())
    }

    pub(super) fn git(&self) -> Command {
        git(&self.top)
    }

    /// Finds where git keeps `name`, which for a linked worktree or a submodule is not under its own `.git`.
    pub(super) fn git_path(&self, name: &str) -> Result<PathBuf> {
        let output = run(self.git().args(["rev-parse", "--git-path", name]))?;
        Ok(self.top.join(as_path(line(&output))))
    }

    pub(super) fn config(&self, kind: &[&str], key: &str) -> Result<Option<Vec<u8>>> {
        Ok(ask(self.git().arg("config").args(kind).args(["--get", key]))?.map(|value| line(&value).to_vec()))
    }
}
