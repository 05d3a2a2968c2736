//! Carries out a pull's plan. All content is first downloaded beside the user's files, and then moved in by rename.
//!
//! Each folder is opened from its parent, so no link is ever followed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, Timespec, Timestamps, chmod, fchmod, futimens, renameat, statat, unlinkat, utimensat,
};
use rustix::io::Errno;
use sandboxrun_workspace::files::archive::{ArchivedFile, Member, each_member};
use sandboxrun_workspace::files::{PathState, encode};
use sandboxrun_workspace::snapshot::Kind;
use sandboxrun_workspace::snapshot::path::as_path;
use tempfile::TempDir;

use super::incoming::Incoming;
use super::plan::{PullPlan, Update};
use crate::folder::Folder;

/// A pull that is killed leaves a folder whose name starts with this.
pub const DOWNLOAD_PREFIX: &str = ".sandboxrun-pull-";

struct Downloaded {
    file: PathBuf,
    state: PathState,
    member: Member,
}

/// The files that have been downloaded, and wait to be moved in.
pub struct Download {
    folder: TempDir,
    members: HashMap<Vec<u8>, Downloaded>,
    count: usize,
}

impl Download {
    pub fn new(destination: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix(DOWNLOAD_PREFIX).tempdir_in(destination);
        let folder = folder.with_context(|| format!("cannot write in {}", destination.display()))?;
        fs::write(folder.path().join(".gitignore"), "*\n")?;
        Ok(Self { folder, members: HashMap::new(), count: 0 })
    }

    pub fn is_complete(&self, plan: &PullPlan) -> bool {
        plan.updates.iter().all(|(path, update)| {
            let downloaded = self.members.get(path).map(|downloaded| &downloaded.state);
            update.new.as_ref().is_none_or(|new| new.is_folder() || downloaded == Some(new))
        })
    }

    /// Keeps those members of a hostile archive that the plan needs. This call blocks.
    pub fn receive(
        &mut self,
        archive: impl Read,
        plan: &PullPlan,
        incoming: &BTreeMap<String, Incoming>,
    ) -> Result<()> {
        let states: HashSet<_> = plan.updates.values().filter_map(|update| update.new.as_ref()).collect();
        let received = each_member(archive, |member, content| {
            // A file that is not to be written may be the first name of one that is.
            let new = incoming.get(&encode(&member.path)).and_then(|change| change.new.as_ref());
            if new.is_some_and(|new| states.contains(new)) {
                self.keep(member, content)
            } else {
                io::copy(content, &mut io::sink()).map(drop)
            }
        });
        received.context("nothing was pulled, since the download failed; try again")
    }

    fn keep(&mut self, member: Member, content: &mut dyn Read) -> io::Result<()> {
        self.count += 1;
        let file = self.folder.path().join(self.count.to_string());
        let state = match &member.entry.kind {
            Kind::Folder => PathState::folder(),
            Kind::File(ArchivedFile::Content(_)) => {
                PathState::of_content(member.entry.mode.into(), content, File::create_new(&file)?)?
            }
            Kind::Symlink(target) => {
                symlink(as_path(target), &file)?;
                PathState::link(target)
            }
            Kind::File(ArchivedFile::HardLink(first)) => {
                let first = self
                    .members
                    .get(first)
                    .filter(|first| matches!(first.member.entry.kind, Kind::File(ArchivedFile::Content(_))));
                let Some(first) = first else { return Ok(()) };
                fs::hard_link(&first.file, &file)?;
                first.state.clone()
            }
        };
        self.members.insert(member.path.clone(), Downloaded { file, state, member });
        Ok(())
    }

    /// Only a first copy keeps the workspace's times. Elsewhere, make would miss a change with an earlier time.
    pub fn commit(self, destination: &Path, plan: &PullPlan, keep_times: bool) -> Result<()> {
        ensure!(self.is_complete(plan), "nothing was pulled, since the download lacks some files; try again");
        let folder = Folder::open(destination)?;
        let failed = |path: &[u8]| format!("cannot write {:?}; mend that, and pull again for the rest", encode(path));
        for (path, update) in plan.updates.iter().rev() {
            remove(&folder, path, update).with_context(|| failed(path))?;
        }
        for (path, update) in &plan.updates {
            match &update.new {
                Some(new) if new.is_folder() => folder.descend(steps(path), true).map(drop),
                Some(_) => move_in(&folder, &self.members[path], keep_times),
                None => Ok(()),
            }
            .with_context(|| failed(path))?;
        }
        let made = plan.updates.keys().rev().filter_map(|path| self.members.get(path));
        for Downloaded { member, .. } in made.filter(|downloaded| keep_times && downloaded.state.is_folder()) {
            let opened = folder.descend(steps(&member.path), false)?;
            fchmod(&opened, mode(member.entry.mode | 0o700))?;
            futimens(&opened, &times(member))?;
        }
        Ok(())
    }
}

fn steps(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/')
}

fn open_parent<'a>(folder: &Folder, path: &'a [u8], create: bool) -> Result<(OwnedFd, &'a [u8])> {
    let mut steps = steps(path);
    let name = steps.next_back().unwrap_or_default();
    Ok((folder.descend(steps, create)?, name))
}

/// Removes what no rename will replace.
fn remove(folder: &Folder, path: &[u8], update: &Update) -> Result<()> {
    let Some(local) = &update.local else { return Ok(()) };
    if update.new.as_ref().is_some_and(|new| !new.is_folder() && !local.is_folder()) {
        return Ok(());
    }
    let (parent, name) = open_parent(folder, path, false)?;
    match unlinkat(&parent, name, if local.is_folder() { AtFlags::REMOVEDIR } else { AtFlags::empty() }) {
        // The folder has files of the user's, which stay.
        Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(()),
        other => Ok(other?),
    }
}

fn move_in(folder: &Folder, downloaded: &Downloaded, keep_times: bool) -> Result<()> {
    let Downloaded { file, member, .. } = downloaded;
    let (parent, name) = open_parent(folder, &member.path, true)?;
    if !downloaded.state.is_link() {
        let local = statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW).ok();
        let local = local.filter(|local| FileType::from_raw_mode(local.st_mode) == FileType::RegularFile);
        // A file that the user keeps private stays so.
        let kept = local.map(|local| {
            let bits = local.st_mode & 0o666;
            Mode::from_raw_mode(if member.entry.mode & 0o100 == 0 { bits } else { bits | 0o100 | (bits & 0o044) >> 2 })
        });
        chmod(file, kept.unwrap_or(mode(member.entry.mode)))?;
    }
    if keep_times {
        utimensat(CWD, file, &times(member), AtFlags::SYMLINK_NOFOLLOW)?;
    }
    Ok(renameat(CWD, file, &parent, name)?)
}

/// Nothing new gets a set-id bit, or becomes writable by others.
#[allow(clippy::useless_conversion, reason = "a mode has 16 bits on macOS")]
fn mode(bits: u16) -> Mode {
    Mode::from_raw_mode((bits & 0o755).into())
}

fn times(member: &Member) -> Timestamps {
    let time = Timespec { tv_sec: member.entry.modified.0, tv_nsec: member.entry.modified.1.into() };
    Timestamps { last_access: time, last_modification: time }
}
