//! The Landlock rules: write only in scratch, and execute only outside it.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};

use crate::scratch::Layout;

/// Ordinary programs write to these devices.
const DEVICES: [&str; 8] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx", "/dev/pts"];

/// Returns `None` where the kernel has no Landlock.
pub fn ruleset(exec_from_scratch: bool) -> io::Result<Option<OwnedFd>> {
    let executable = if exec_from_scratch { vec!["/".into()] } else { outside_scratch(Path::new("/"))? };
    build(Layout::pod().writable_folders(), executable).map_err(io::Error::other)
}

/// A volume's agent writes only in `volume`, and executes nothing.
pub fn ruleset_for_agent(volume: &Path) -> io::Result<Option<OwnedFd>> {
    build(vec![volume.to_owned()], Vec::new()).map_err(io::Error::other)
}

fn build(writable: Vec<PathBuf>, executable: Vec<PathBuf>) -> Result<Option<OwnedFd>, RulesetError> {
    let write = AccessFs::from_write(ABI::V3);
    let ruleset = Ruleset::default()
        .handle_access(write | AccessFs::Execute)?
        // From Linux 6.12, this keeps signals and abstract sockets among the code's own processes.
        .scope(Scope::from_all(ABI::V6))?
        .create()?
        .add_rules(path_beneath_rules(writable, write))?
        .add_rules(path_beneath_rules(DEVICES, AccessFs::WriteFile))?
        .add_rules(path_beneath_rules(executable, AccessFs::Execute))?;
    Ok(ruleset.into())
}

/// Landlock can only allow, so "all but scratch" is listed as every entry that neither is nor holds a scratch folder.
fn outside_scratch(folder: &Path) -> io::Result<Vec<PathBuf>> {
    // An image may reach a scratch folder through a link, as /home often is.
    let folders = Layout::pod().writable_folders().into_iter();
    let scratch: Vec<_> = folders.map(|folder| fs::canonicalize(&folder).unwrap_or(folder)).collect();

    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        // A rule on a link would apply to its target.
        if entry.file_type()?.is_symlink() || path == Path::new("/dev") || scratch.contains(&path) {
            continue;
        }
        if scratch.iter().any(|folder| folder.starts_with(&path)) {
            found.extend(outside_scratch(&path)?);
        } else {
            found.push(path);
        }
    }
    Ok(found)
}
