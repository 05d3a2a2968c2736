//! Finds what a run has changed, and sends that to the controller.
//!
//! The run's pod has said that its code has ended, which may be a lie. What is sent is then a mixture of moments, which
//! spoils only that run's own result. Nothing found here is trusted afterwards, since `compare` reads it all again.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::PathBuf;

use rustix::fs::FileType;
use sandboxrun_protocol::volume::VolumeReport;
use sandboxrun_protocol::{EntryChange, Excess, Frame, NotSaved, RawPath, Report, WorkspaceJob};

use super::Agent;
use super::channel::Peer;
use super::index::{Entry, Update, node_of, read_chunks};
use super::tree::{Next, Stat, Tree, split};
use crate::workspace::{BEYOND_LIMIT, Digest, MAX_PATH, as_path, largest, link_id, paths_under};
use crate::{cell, collect, scratch};

/// No snapshot has this path, because in memory it is the supervisor's own folder.
const RESERVED: &[u8] = b"/tmp/.sandboxrun";

#[derive(Default)]
struct Found {
    /// The entries that may differ from the index, each with the id that its file's names share.
    touched: BTreeMap<Vec<u8>, (Stat, Option<u64>)>,
    /// The paths that are gone. What was under one of them is not listed.
    removed: Vec<Vec<u8>>,
    excess: Option<Excess>,
}

impl Agent {
    pub(super) fn scan(&mut self, job: &WorkspaceJob, is_cell: bool, peer: &mut impl Peer) -> io::Result<()> {
        self.scanned = None;
        let refusal = match self.try_scan(job, is_cell, peer) {
            Ok(refusal) => refusal,
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return Err(error),
            Err(_) => Some(NotSaved { cause: Excess::Unreadable, largest: Vec::new() }),
        };
        peer.send(&Frame::Message(Report::Saved(refusal)))
    }

    fn try_scan(&mut self, job: &WorkspaceJob, is_cell: bool, peer: &mut impl Peer) -> io::Result<Option<NotSaved>> {
        if self.snapshot.as_ref() != Some(&job.snapshot) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let mut tree = self.tree()?;
        let found = self.find_changes(&mut tree, job, is_cell, peer)?;

        let written = collect::likeliest_outputs(self.written_files(&found));
        let written = written.into_iter().map(|path| RawPath(path.into_os_string().into_encoded_bytes()));
        peer.report(VolumeReport::Written(written.collect()))?;

        if !job.save {
            return Ok(None);
        }
        if let Some(cause) = found.excess {
            return Ok(Some(NotSaved { cause, largest: self.largest(&mut tree, job, cause, peer)? }));
        }
        self.scanned = Some(self.send_changes(&mut tree, found, peer)?);
        Ok(None)
    }

    fn find_changes(
        &mut self,
        tree: &mut Tree,
        job: &WorkspaceJob,
        is_cell: bool,
        peer: &mut impl Peer,
    ) -> io::Result<Found> {
        // Variables whose save was cut short stay as they were in the snapshot.
        let variables = format!("{}/{}", scratch::HOME, cell::VARIABLES).into_bytes();
        let is_half_saved = is_cell && tree.stat(&[&variables, &b"/"[..], cell::NEW_INDEX.as_bytes()].concat()).is_ok();
        if is_half_saved {
            self.index.mark_found(&variables);
        }

        let mut found = Found::default();
        let mut with_several_names = BTreeMap::new();
        let mut entries = 0;
        let mut bytes = 0_u64;
        let mut visit = |path: &[u8], stat: &Stat| {
            peer.keep_alive();
            let can_be_saved = matches!(stat.kind, FileType::RegularFile | FileType::Directory | FileType::Symlink);
            if !can_be_saved || path == RESERVED || (is_half_saved && path == variables) {
                return Next::Skip;
            }
            if path.len() > MAX_PATH {
                found.excess = Some(Excess::PathTooLong);
                return Next::Skip;
            }

            let known = self.index.0.get_mut(path).map(|entry| {
                entry.was_found = true;
                &*entry
            });
            if stat.kind == FileType::RegularFile && stat.names > 1 {
                with_several_names.insert(path.to_vec(), *stat);
            } else {
                bytes = bytes.saturating_add(stat.size);
                if !known.is_some_and(|entry| is_unchanged(entry, stat, None)) {
                    found.touched.insert(path.to_vec(), (*stat, None));
                }
            }

            entries += 1;
            if entries > job.max_entries + BEYOND_LIMIT { Next::Stop } else { Next::Enter }
        };
        let walked = self.roots.iter().try_for_each(|root| tree.walk(root, &mut visit));
        found.removed = outermost(&self.index.take_not_found());
        walked?;

        let mut links = HashMap::new();
        for (path, stat) in with_several_names {
            let link = *links.entry(stat.version.inode).or_insert_with(|| {
                bytes = bytes.saturating_add(stat.size);
                link_id(&path)
            });
            if !self.index.0.get(&path).is_some_and(|entry| is_unchanged(entry, &stat, Some(link))) {
                found.touched.insert(path, (stat, Some(link)));
            }
        }

        if bytes > job.max_bytes {
            found.excess = Some(Excess::Bytes);
        } else if entries > job.max_entries {
            found.excess = Some(Excess::Entries);
        }
        Ok(found)
    }

    /// Returns the files in the working folder that are new or were written, relative to it.
    fn written_files(&self, found: &Found) -> Vec<PathBuf> {
        let mut written = Vec::new();
        for (path, (stat, _)) in found.touched.range(paths_under(&self.files)) {
            let is_as_before = self.index.0.get(path).is_some_and(|entry| {
                let is_same_file = entry.verified.is_some_and(|version| version.inode == stat.version.inode);
                is_same_file && entry.has_metadata_of(&Stat { mode: entry.node.mode, ..*stat })
            });
            if stat.kind == FileType::RegularFile && !is_as_before {
                written.push(as_path(&path[self.files.len() + 1..]).to_owned());
            }
        }
        written
    }

    /// A chunk is named only by its hash if the controller has just seen it, and so need not search the snapshot for it.
    fn send_changes(&self, tree: &mut Tree, found: Found, peer: &mut impl Peer) -> io::Result<Vec<Update>> {
        let mut updates = Vec::new();
        let mut known = HashSet::<Digest>::new();
        for path in found.removed {
            let entries = self
                .index
                .0
                .get(&path)
                .into_iter()
                .chain(self.index.0.range(paths_under(&path)).map(|(_, entry)| entry));
            known.extend(entries.flat_map(|entry| &entry.chunks));
            peer.send(&Frame::Message(Report::Change(EntryChange::Remove(RawPath(path.clone())))))?;
            updates.push((path, None));
        }

        for (path, (stat, link)) in found.touched {
            let target = (stat.kind == FileType::Symlink).then(|| tree.read_link(&path)).transpose()?;
            let node = node_of(&stat, target, link);
            peer.send(&Frame::Message(Report::Change(EntryChange::Put(RawPath(path.clone()), node.clone()))))?;

            let mut chunks = Vec::new();
            if stat.size > 0 {
                let earlier: HashSet<_> = self.index.0.get(&path).into_iter().flat_map(|entry| &entry.chunks).collect();
                chunks = read_chunks(tree.open_file(&path)?, stat.size, |digest, bytes| {
                    peer.keep_alive();
                    let is_new = known.insert(*digest) && !earlier.contains(digest);
                    peer.send(&Frame::Data([&digest[..], if is_new { bytes } else { &[] }].concat()))
                })?;
            }
            updates.push((path, Some(Entry::new(node, chunks))));
        }
        Ok(updates)
    }

    fn largest(
        &self,
        tree: &mut Tree,
        job: &WorkspaceJob,
        cause: Excess,
        peer: &mut impl Peer,
    ) -> io::Result<Vec<(String, u64, u64)>> {
        let mut sizes = Vec::new();
        for root in &self.roots {
            tree.walk(root, &mut |path, stat| {
                peer.keep_alive();
                sizes.push((path.to_vec(), stat.size));
                if path.len() > MAX_PATH {
                    return Next::Skip;
                }
                if sizes.len() as u64 > job.max_entries + BEYOND_LIMIT { Next::Stop } else { Next::Enter }
            })?;
        }

        let roots: Vec<_> = self.roots.iter().map(|root| as_path(root).to_owned()).collect();
        Ok(largest(sizes.iter().map(|(path, size)| (&path[..], *size)), cause, &roots))
    }
}

fn is_unchanged(entry: &Entry, stat: &Stat, link: Option<u64>) -> bool {
    // A folder has no content to hide, so its mode and its time say all.
    let is_same = entry.verified == Some(stat.version) || (entry.is_folder() && entry.has_metadata_of(stat));
    is_same && entry.link() == link
}

/// Leaves out each path whose folder is in the list too.
fn outermost(paths: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let is_outermost = |path: &Vec<u8>| paths.binary_search_by(|other| other[..].cmp(split(path).0)).is_err();
    paths.iter().filter(|path| is_outermost(path)).cloned().collect()
}
