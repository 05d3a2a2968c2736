//! Builds a new `.git` with what a clone would carry: the branches, the tags, and the objects that they reach.
//!
//! It is built up from nothing, so that no remote, hook, reflog, stash or unreachable object can be in it.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use sandboxrun_workspace::snapshot::path::as_path;

use super::command::{ask, records, run, run_with};
use super::paths::{make_git_dir, read_if_there};
use super::repository::Repository;

/// Without these, git would take the work tree's files for changed.
const SETTINGS: [&str; 4] = ["autocrlf", "eol", "filemode", "symlinks"];
/// A partial clone has one of these settings.
const PARTIAL_CLONE: &str = r"^(remote\..*\.promisor|extensions\.partialclone)$";
/// The copy is tried again after each of these pauses.
const PAUSES: [Duration; 3] = [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(2)];

impl Repository {
    /// Makes the folder `new`. The user's repository is only read.
    ///
    /// A commit can start `git gc` in the background, and git may miss an object while that moves it to a pack.
    pub fn clone_to(&self, new: &Path) -> Result<()> {
        for pause in PAUSES {
            if self.clone_once(new).is_ok() {
                return Ok(());
            }
            if new.exists() {
                fs::remove_dir_all(new)?;
            }
            std::thread::sleep(pause);
        }
        self.clone_once(new)
    }

    fn clone_once(&self, new: &Path) -> Result<()> {
        let commit = ask(self.git().args(["rev-parse", "--quiet", "--verify", "HEAD"]))?;
        self.write_refs(new, commit.as_deref())?;
        fs::write(new.join("config"), self.new_config()?)?;
        fs::write(new.join("info/exclude"), self.excludes()?.join(&b'\n'))?;
        let shallow = read_if_there(&self.git_path("shallow")?)?;
        if !shallow.is_empty() {
            fs::write(new.join("shallow"), shallow)?;
        }

        // The alternate lasts only as long as these commands.
        let objects = self.git_path("objects")?;
        let alternates = new.join("objects/info/alternates");
        fs::create_dir(new.join("objects/info"))?;
        fs::write(&alternates, [objects.as_os_str().as_encoded_bytes(), b"\n"].concat())?;
        self.write_pack(new, commit.as_deref()).context("cannot copy the repository's history")?;
        if commit.is_some() {
            self.write_index(new)?;
        }
        Ok(fs::remove_file(alternates)?)
    }

    /// Prepares to run git on this work tree, with `new` as its repository.
    fn git_in(&self, new: &Path) -> Command {
        let mut command = self.git();
        for setting in [
            "core.hooksPath=/dev/null",
            "core.logAllRefUpdates=false",
            "core.splitIndex=false",
            "core.untrackedCache=false",
        ] {
            command.args(["-c", setting]);
        }
        command.env("GIT_DIR", new).env("GIT_WORK_TREE", &self.top);
        command
    }

    /// Only a partial clone may lack objects. In any other, `allow-any` would silently drop those that `git gc` moves.
    fn write_pack(&self, new: &Path, commit: Option<&[u8]>) -> Result<()> {
        let is_partial = ask(self.git().args(["config", "--get-regexp", PARTIAL_CLONE]))?.is_some();
        let missing = if is_partial { "--missing=allow-any" } else { "--missing=error" };
        let pack = || {
            let options = ["-q", "--all", "--non-empty", missing, "--delta-base-offset"];
            run(self.git_in(new).arg("pack-objects").args(options).arg(new.join("objects/pack/pack"))).map(drop)
        };
        let Err(error) = pack() else { return Ok(()) };
        let Some(commit) = commit.filter(|_| is_partial) else { return Err(error) };

        // Git cannot pack a history whose trees are missing, so a treeless clone becomes a shallow one.
        fs::write(new.join("shallow"), commit)?;
        fs::remove_file(new.join("packed-refs"))?;
        fs::remove_dir_all(new.join("refs/heads"))?;
        run(self.git_in(new).args(["update-ref", "HEAD"]).arg(as_path(commit.trim_ascii_end())))?;
        pack()
    }

    fn write_refs(&self, new: &Path, commit: Option<&[u8]>) -> Result<()> {
        let branch = ask(self.git().args(["symbolic-ref", "--quiet", "HEAD"]))?;
        let head = branch.as_ref().map(|branch| [b"ref: ", &branch[..]].concat());
        make_git_dir(new, head.as_deref().or(commit).context("the repository has no HEAD")?)?;
        let refs = |pattern| run(self.git().args(["for-each-ref", "--format=%(objectname) %(refname)", pattern]));
        fs::write(new.join("packed-refs"), refs("refs/tags")?)?;
        // In a second push, a packed branch would lose to the file that the first push or a commit has left.
        for listed in refs("refs/heads")?.split(|byte| *byte == b'\n') {
            let Some(space) = listed.iter().position(|byte| *byte == b' ') else { continue };
            let file = new.join(as_path(&listed[space + 1..]));
            fs::create_dir_all(file.parent().unwrap_or(new))?;
            fs::write(file, [&listed[..space], b"\n"].concat())?;
        }
        Ok(())
    }

    fn new_config(&self) -> Result<String> {
        let is_sha256 = self.config(&[], "extensions.objectFormat")?.is_some_and(|format| format == b"sha256");
        let mut lines = vec!["[core]".to_owned(), format!("\trepositoryformatversion = {}", u8::from(is_sha256))];
        for key in SETTINGS {
            let value = self.config(&[], &format!("core.{key}"))?.unwrap_or_default();
            if !value.is_empty() && value.iter().all(u8::is_ascii_alphanumeric) {
                lines.push(format!("\t{key} = {}", value.escape_ascii()));
            }
        }
        if is_sha256 {
            lines.push("[extensions]\n\tobjectformat = sha256".into());
        }
        if self.top.join(".gitmodules").exists() {
            lines.push("[submodule]\n\tactive = .".into());
        }
        Ok(lines.join("\n") + "\n")
    }

    /// The index is that of HEAD, since what the user has only staged is not shared.
    fn write_index(&self, new: &Path) -> Result<()> {
        run(self.git_in(new).args(["read-tree", "HEAD"]))?;
        // What a sparse checkout lacks would otherwise look deleted.
        let own = run(self.git().args(["ls-files", "-z", "-t"]))?;
        let skipped: HashSet<_> = records(&own).filter_map(|record| record.strip_prefix(b"S ")).collect();
        if !skipped.is_empty() {
            let deleted = run(self.git_in(new).args(["ls-files", "-z", "--deleted"]))?;
            let absent: Vec<_> = records(&deleted).filter(|name| skipped.contains(name)).collect();
            run_with(self.git_in(new).args(["update-index", "-z", "--skip-worktree", "--stdin"]), &absent.join(&0))?;
            // With those folders' trees in the index again, a commit needs none of the files that a partial clone lacks.
            run(self.git_in(new).args(["write-tree", "--missing-ok"]))?;
        }
        // With the files' times in the index, git in the sandbox needs none of the user's filters, such as that of LFS.
        run(self.git_in(new).args(["update-index", "-q", "--refresh"]))?;
        // A filter may have stored its objects here.
        let _ = fs::remove_dir_all(new.join("lfs"));
        Ok(())
    }
}
