//! Finds the paths that only this machine can know to be a repository's own files or its hooks.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, ensure};
use sandboxrun_workspace::files::changes::decode;
use sandboxrun_workspace::files::held::{fold, is_hook};
use sandboxrun_workspace::files::{HeldBack, HoldReason, PathState, is_in_git_dir};
use sandboxrun_workspace::snapshot::path::as_path;

use super::incoming::Incoming;
use super::names::folders_above;
use crate::git::{folded_hooks, is_git_dir};

/// Takes such paths out of `incoming`, and gives them.
pub fn hold_back(folder: &Path, incoming: &mut BTreeMap<String, Incoming>, trust: bool) -> Result<Vec<HeldBack>> {
    let mut work_trees = Vec::new();
    work_trees.extend(folder.ancestors().find(|above| above.is_dir()).map(Path::to_owned));
    let mut git_dirs = HashSet::new();
    let folders: HashSet<_> = incoming.keys().flat_map(|path| folders_above(path)).collect();
    for above in folders {
        let local = folder.join(as_path(&decode(above)));
        if is_git_dir(&local) {
            git_dirs.insert(above.to_owned());
        } else if local.join(".git").exists() {
            work_trees.push(local);
        }
    }

    let mut hooks = Vec::new();
    if !trust {
        for work_tree in &work_trees {
            hooks.extend(folded_hooks(work_tree)?);
        }
    }

    let mut held = Vec::new();
    for (path, change) in incoming.iter() {
        let bytes = decode(path);
        let is_inside = bytes.split(|byte| *byte == b'/').all(|name| !matches!(name, b"" | b"." | b".."));
        ensure!(is_inside, "nothing was pulled, since the path {path:?} leads out of the folder");

        let folded = fold(folder.join(as_path(&bytes)).as_os_str().as_bytes());
        let is_link = change.new.as_ref().is_some_and(PathState::is_link);
        if is_in_git_dir(&bytes) || folders_above(path).any(|above| git_dirs.contains(above)) {
            held.push(HeldBack { path: path.clone(), reason: HoldReason::Git });
        } else if hooks.iter().any(|hook| is_hook(&folded, is_link, hook)) {
            held.push(HeldBack { path: path.clone(), reason: HoldReason::Tool });
        }
    }

    for HeldBack { path, .. } in &held {
        incoming.remove(path);
    }
    Ok(held)
}
