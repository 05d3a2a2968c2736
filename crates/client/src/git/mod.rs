//! Asks the user's own git about the user's own folders. It is never run on a workspace's files.

mod clone;
mod origin;
mod shared;

use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, bail, ensure};
pub use origin::resolved;
pub use sandboxrun_workspace::snapshot::path::as_path;
pub use shared::{Shared, Walk};

/// A caller that git started, such as a hook, has these set for another repository.
const INHERITED: [&str; 7] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_CONFIG",
];

/// A work tree, seen from one of its folders.
#[derive(Clone)]
pub struct Repository {
    top: PathBuf,
    /// The way from the top to the folder. It is empty, or ends in a slash.
    prefix: Vec<u8>,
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
    fn ignores_its_folder(&self) -> Result<bool> {
        let Some(folder) = self.prefix.strip_suffix(b"/") else { return Ok(false) };
        let folder = Path::new(".").join(as_path(folder));
        Ok(ask(self.git().args(["check-ignore", "--quiet"]).arg(folder))?.is_some())
    }

    fn git(&self) -> Command {
        git(&self.top)
    }

    /// Where git keeps `name`, which for a linked worktree or a submodule is not under its own `.git`.
    fn git_path(&self, name: &str) -> Result<PathBuf> {
        Ok(self.top.join(as_path(line(&run(self.git().args(["rev-parse", "--git-path", name]))?))))
    }

    fn config(&self, kind: &[&str], key: &str) -> Result<Option<Vec<u8>>> {
        Ok(ask(self.git().arg("config").args(kind).args(["--get", key]))?.map(|value| line(&value).to_vec()))
    }
}

/// Whether git would take `folder` for a repository's own folder, whatever its name.
pub fn is_git_dir(folder: &Path) -> bool {
    let has = |name: &str| folder.join(name).symlink_metadata().is_ok();
    has("HEAD") && (has("commondir") || (has("objects") && has("refs")))
}

fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    // Names are compared with those that the file system gives, so git must not normalise them.
    command.args(["-c", "core.fsmonitor=false", "-c", "core.precomposeUnicode=false"]);
    command.current_dir(folder).env("LC_ALL", "C").stdin(Stdio::null());
    for name in INHERITED {
        command.env_remove(name);
    }
    command
}

fn run(command: &mut Command) -> Result<Vec<u8>> {
    ask(command)?.with_context(|| format!("{command:?} failed"))
}

fn run_with(command: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    let mut file = tempfile::tempfile()?;
    file.write_all(input)?;
    file.rewind()?;
    run(command.stdin(file))
}

/// `None` if git answers no, which is the exit status 1 with no message.
fn ask(command: &mut Command) -> Result<Option<Vec<u8>>> {
    let output = command.output().context("cannot run git")?;
    let is_no = output.status.code() == Some(1) && output.stderr.is_empty();
    if is_no { Ok(None) } else { checked(output).map(Some) }
}

fn checked(output: Output) -> Result<Vec<u8>> {
    ensure!(output.status.success(), "git says: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(output.stdout)
}

fn line(output: &[u8]) -> &[u8] {
    output.strip_suffix(b"\n").unwrap_or(output)
}

/// The records of output that was asked for with `-z`.
fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|record| !record.is_empty())
}

fn read_if_there(path: &Path) -> Result<Vec<u8>> {
    match std::fs::read(path) {
        Ok(bytes) => Ok(bytes),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(Vec::new()),
        Err(error) => bail!("cannot read {}: {error}", path.display()),
    }
}

/// Makes the least that git takes for a repository. `git init` would add the user's templates.
fn make_git_dir(path: &Path, head: &[u8]) -> Result<()> {
    for folder in ["objects/pack", "refs/heads", "info"] {
        std::fs::create_dir_all(path.join(folder))?;
    }
    Ok(std::fs::write(path.join("HEAD"), head)?)
}
