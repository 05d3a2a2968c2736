//! Makes sure that the volume holds nothing but the committed snapshot, once no process of a run is left.
//!
//! Whatever is not exactly as in the index is removed, and the controller is told what it must load again. That undoes a
//! run that was not committed, and any change that a run hid from the scan.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;

use rustix::fs::FileType;
use sandboxrun_protocol::volume::VolumeReport;
use sandboxrun_protocol::{NodeKind, RawPath};

use super::channel::Peer;
use super::index::read_chunks;
use super::tree::{Next, Stat, Tree, attributes, split};
use super::{Agent, check};

/// Limit: The entries that are loaded again in one round after a run whose changes were dropped.
const MAX_MISSING: usize = 20_000;
/// The volume's size allows for this much beside the files' bytes.
const MOST_FOR_AN_ENTRY: u64 = 8 << 10;
const MOST_FOR_REMOVED_NAMES: u64 = 32 << 20;

type Paths = BTreeSet<Vec<u8>>;
/// The names of each file that has several, by the id that they share.
type Links = HashMap<u64, Vec<Vec<u8>>>;

impl Agent {
    /// Returns whether all that is missing has been listed.
    pub(super) fn compare(&mut self, snapshot: String, peer: &mut impl Peer) -> io::Result<bool> {
        self.take_committed(snapshot)?;
        let mut tree = self.tree()?;
        self.reset_roots(&mut tree)?;

        let (mut doubtful, mut missing) = self.remove_additions(&mut tree, peer)?;
        let links = self.links();
        for path in doubtful.extract_if(.., |path| !self.index.0[path].is_folder()).collect::<Vec<_>>() {
            if !self.verify(&mut tree, &path, &links, peer)? {
                missing.insert(path);
            }
        }

        // The wrong files go before any is loaded, because they may have filled the volume.
        let mut missing = self.with_all_names(missing.iter(), &links);
        for path in &missing {
            self.index.0.entry(path.clone()).and_modify(|entry| entry.verified = None);
            if tree.stat(path).is_ok() {
                tree.remove(path, &mut || peer.keep_alive())?;
            }
        }

        // Removing an entry changes its folder's time, so folders are looked at last.
        for path in doubtful {
            tree.clear_attributes(&path)?;
            if !self.verify(&mut tree, &path, &links, peer)? {
                missing.insert(path);
            }
        }
        drop(tree);
        check::wait_for_tick(&self.clock)?;

        for path in self.with_all_names(missing.iter().take(MAX_MISSING), &links) {
            peer.report(VolumeReport::Missing(RawPath(path)))?;
        }
        Ok(missing.len() <= MAX_MISSING)
    }

    /// Brings the index to the committed snapshot. The changed entries are not yet verified, so each is read again.
    fn take_committed(&mut self, snapshot: String) -> io::Result<()> {
        let scanned = self.scanned.take();
        if self.snapshot.as_ref() == Some(&snapshot) {
            return Ok(());
        }
        let updates = scanned.ok_or_else(|| io::Error::other("that snapshot is neither loaded nor the last run's"))?;
        for update in updates {
            self.index.apply(update);
        }
        self.snapshot = Some(snapshot);
        Ok(())
    }

    /// A snapshot has no entry for a root, so each run finds the roots as the first one did.
    pub(super) fn reset_roots(&self, tree: &mut Tree) -> io::Result<()> {
        for root in &self.roots {
            tree.clear_attributes(root)?;
            tree.set_mode_later(root, if root == b"/tmp" { 0o1777 } else { 0o755 });
        }
        Ok(())
    }

    /// Removes what the snapshot lacks. Returns the entries that may have changed, and those that are not there.
    fn remove_additions(&mut self, tree: &mut Tree, peer: &mut impl Peer) -> io::Result<(Paths, Paths)> {
        let own_user = rustix::process::geteuid().as_raw();
        let mut added = Vec::new();
        let mut doubtful = Paths::new();
        let mut in_folders = self.roots.iter().map(|root| tree.allocated_for_folder(root)).sum::<io::Result<u64>>()?;
        let mut visit = |path: &[u8], stat: &Stat| {
            peer.keep_alive();
            let known = self.index.0.get_mut(path).filter(|entry| entry.has_type_of(stat) && stat.owner == own_user);
            let Some(entry) = known else {
                added.push(path.to_vec());
                return Next::Skip;
            };

            entry.was_found = true;
            if entry.is_folder() {
                in_folders += stat.allocated;
            }
            if entry.verified != Some(stat.version) {
                doubtful.insert(path.to_vec());
            }
            Next::Enter
        };
        let walked = self.roots.iter().try_for_each(|root| tree.walk(root, &mut visit));
        let missing = self.index.take_not_found().into_iter().collect();
        walked?;

        // A folder keeps the room of the names that it once had, and only a new volume gives that back.
        if in_folders > self.index.0.len() as u64 * MOST_FOR_AN_ENTRY + MOST_FOR_REMOVED_NAMES {
            return Err(io::Error::other("its folders have grown far beyond their entries"));
        }

        for path in added {
            tree.remove(&path, &mut || peer.keep_alive())?;
            let folder = split(&path).0;
            if self.index.0.contains_key(folder) {
                doubtful.insert(folder.to_vec());
            }
        }
        Ok((doubtful, missing))
    }

    /// Returns whether the entry equals the snapshot's, and notes its version if so.
    fn verify(&mut self, tree: &mut Tree, path: &[u8], links: &Links, peer: &mut impl Peer) -> io::Result<bool> {
        let entry = &self.index.0[path];
        let stat = tree.stat(path)?;
        let names = entry.link().and_then(|link| links.get(&link)).map_or(&[][..], Vec::as_slice);
        let has_its_names = stat.kind == FileType::Directory || stat.names == names.len().max(1) as u64;
        // Each name is compared with the first, so that a file with many costs no more than their number.
        let is_the_first =
            |first: &Vec<u8>| tree.stat(first).is_ok_and(|first| first.version.inode == stat.version.inode);

        let is_right = entry.has_metadata_of(&stat)
            && has_its_names
            && names.first().is_none_or(is_the_first)
            && match &entry.node.kind {
                NodeKind::Folder => true,
                NodeKind::Symlink(target) => tree.read_link(path)? == target.0,
                NodeKind::File { size, .. } => {
                    let file = tree.open_file(path)?;
                    let progress = |_: &_, _: &_| {
                        peer.keep_alive();
                        Ok(())
                    };
                    stat.allocated <= most_allocated(*size)
                        && attributes(&file)?.is_empty()
                        && read_chunks(&file, *size, progress)? == *entry.chunks
                }
            };

        let verified = is_right.then(|| tree.stat(path)).transpose()?.map(|stat| stat.version);
        self.index.0.entry(path.to_vec()).and_modify(|entry| entry.verified = verified);
        Ok(is_right)
    }

    fn links(&self) -> Links {
        let mut links = Links::new();
        for (path, entry) in &self.index.0 {
            if let Some(link) = entry.link() {
                links.entry(link).or_default().push(path.clone());
            }
        }
        links
    }

    /// A file is loaded again under all its names, so that they stay one file.
    fn with_all_names<'a>(&self, paths: impl Iterator<Item = &'a Vec<u8>>, links: &Links) -> Paths {
        let mut all: Paths = paths.cloned().collect();
        let wanted: HashSet<_> = all.iter().filter_map(|path| self.index.0.get(path)?.link()).collect();
        all.extend(wanted.iter().flat_map(|link| &links[link]).cloned());
        all
    }
}

/// Code can reserve blocks past a file's end, which no snapshot counts.
fn most_allocated(size: u64) -> u64 {
    size + size / 64 + MOST_FOR_AN_ENTRY
}
