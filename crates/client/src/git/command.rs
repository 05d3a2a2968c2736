//! Runs git, and reads its output.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, ensure};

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

pub fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    // Names are compared with those that the file system gives, so git must not normalise them.
    command.args(["-c", "core.fsmonitor=false", "-c", "core.precomposeUnicode=false"]);
    command.current_dir(folder).env("LC_ALL", "C").stdin(Stdio::null());
    for name in INHERITED {
        command.env_remove(name);
    }
    command
}

pub fn run(command: &mut Command) -> Result<Vec<u8>> {
    ask(command)?.with_context(|| format!("{command:?} failed"))
}

pub fn run_with(command: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    let mut file = tempfile::tempfile()?;
    file.write_all(input)?;
    file.rewind()?;
    run(command.stdin(file))
}

/// Gives `None` if git answers no, which is the exit status 1 with no message.
pub fn ask(command: &mut Command) -> Result<Option<Vec<u8>>> {
    let output = command.output().context("cannot run git")?;
    let is_no = output.status.code() == Some(1) && output.stderr.is_empty();
    if is_no { Ok(None) } else { checked(output).map(Some) }
}

pub fn checked(output: Output) -> Result<Vec<u8>> {
    ensure!(output.status.success(), "git says: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(output.stdout)
}

pub fn line(output: &[u8]) -> &[u8] {
    output.strip_suffix(b"\n").unwrap_or(output)
}

/// Splits into records the output that was asked for with `-z`.
pub fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|record| !record.is_empty())
}
