//! Decides what a pull does to each path of the user's folder. Nothing is written here.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use sandboxrun_workspace::files::PathState;
use sandboxrun_workspace::files::changes::{decode, encode};
use sandboxrun_workspace::files::held::fold;
use sandboxrun_workspace::snapshot::path::as_path;

use super::disk::{Above, Disk};
use super::incoming::Incoming;
use super::names::some_names;

#[derive(PartialEq)]
pub struct Update {
    pub local: Option<PathState>,
    pub new: Option<PathState>,
}

#[derive(Default, PartialEq)]
pub struct PullPlan {
    pub updates: BTreeMap<Vec<u8>, Update>,
    /// The user undid what an earlier pull wrote to these, so they stay as they are.
    pub undone: Vec<String>,
}

/// Fails if the user's own changes are in the way.
pub fn decide(folder: &Path, incoming: &BTreeMap<String, Incoming>, force: bool) -> Result<PullPlan> {
    let mut disk = Disk::new(folder);
    let mut plan = PullPlan::default();
    let mut conflicts = Vec::new();
    // Where case is ignored, a file that was renamed from `a` to `A` is found under both names.
    let mut removed = HashMap::new();

    let (removals, others): (Vec<_>, Vec<_>) = incoming.iter().partition(|(_, change)| change.new.is_none());
    for (name, change) in removals.into_iter().chain(others) {
        let path = decode(name);
        let inode = disk.metadata(&path)?.as_ref().map(MetadataExt::ino);
        // This spares hashing every file of a whole copy.
        if !change.may_conflict() && change.diffed.is_empty() && change.old.is_none() && inode.is_some() {
            continue;
        }

        let is_renamed = change.new.is_some() && removed.get(&fold(&path)) == Some(&inode);
        let local = if is_renamed { None } else { disk.state(&path)? };
        if local == change.new || change.merged.contains(&local) {
            continue;
        }

        let is_conflict = change.conflicts_with(local.as_ref());
        if is_conflict && !force {
            conflicts.push(name.clone());
        } else if is_conflict || change.is_from_workspace(local.as_ref()) || (force && local == change.old) {
            if change.new.is_none() {
                removed.insert(fold(&path), inode);
            }
            plan.updates.insert(path, Update { local, new: change.new.clone() });
        } else if local == change.old && !change.new.as_ref().is_some_and(PathState::is_folder) {
            plan.undone.push(name.clone());
        }
    }

    conflicts.sort();
    ensure!(
        conflicts.is_empty(),
        "nothing was pulled, since both you and the workspace have changed {}; merge the version that \
        `sandboxrun workspace cat` shows into yours and name the file with --merged, or give --force to lose your \
        changes here",
        some_names(&conflicts)
    );
    for (path, update) in &plan.updates {
        check_room(&mut disk, &plan, path, update)?;
    }
    Ok(plan)
}

/// Even a forced pull removes no file that the workspace never had, and writes through no link.
fn check_room(disk: &mut Disk, plan: &PullPlan, path: &[u8], update: &Update) -> Result<()> {
    let Some(new) = &update.new else { return Ok(()) };
    if let Above::Blocked(blocker) = disk.above(path)? {
        ensure!(
            plan.updates.contains_key(&blocker),
            "nothing was pulled, since {:?} is a file or a symbolic link here and a folder in the workspace; move it away",
            encode(&blocker)
        );
    }
    if new.is_folder() || !update.local.as_ref().is_some_and(PathState::is_folder) {
        return Ok(());
    }

    let mut pending = vec![path.to_vec()];
    while let Some(inside) = pending.pop() {
        for entry in fs::read_dir(disk.folder.join(as_path(&inside)))? {
            let entry = entry?;
            let inner = [&inside[..], b"/", entry.file_name().as_bytes()].concat();
            ensure!(
                plan.updates.contains_key(&inner),
                "nothing was pulled, since {:?} is no folder in the workspace, and here it holds {:?}; move that away",
                encode(path),
                encode(&inner)
            );
            if entry.file_type()?.is_dir() {
                pending.push(inner);
            }
        }
    }
    Ok(())
}
