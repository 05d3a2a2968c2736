//! What the agent knows of the loaded snapshot, and of how its entries look on the volume.

use std::collections::BTreeMap;
use std::io::{self, Read};

use rustix::fs::FileType;
use sandboxrun_protocol::{CHUNK, Node, NodeKind, RawPath};
use sha2::{Digest as _, Sha256};

use super::tree::{Stat, Version};
use crate::workspace::{Digest, paths_under};

/// The entries by path, so that a folder comes before what is in it.
#[derive(Default)]
pub struct Index(pub BTreeMap<Vec<u8>, Entry>);

/// A path and its new entry. With no entry, the path is removed with all that is under it.
pub type Update = (Vec<u8>, Option<Entry>);

pub struct Entry {
    pub node: Node,
    pub chunks: Box<[Digest]>,
    /// The entry's version when it was last known to equal the snapshot. Without one, it must be read to know that.
    pub verified: Option<Version>,
    /// The walk in progress has found something at this path.
    pub was_found: bool,
}

impl Entry {
    pub fn new(node: Node, chunks: Vec<Digest>) -> Self {
        Self { node, chunks: chunks.into(), verified: None, was_found: false }
    }

    pub fn is_folder(&self) -> bool {
        self.node.kind == NodeKind::Folder
    }

    pub fn link(&self) -> Option<u64> {
        if let NodeKind::File { link, .. } = self.node.kind { link } else { None }
    }

    pub fn has_type_of(&self, stat: &Stat) -> bool {
        matches!(
            (&self.node.kind, stat.kind),
            (NodeKind::Folder, FileType::Directory)
                | (NodeKind::File { .. }, FileType::RegularFile)
                | (NodeKind::Symlink(_), FileType::Symlink)
        )
    }

    /// Compares all but the content. A link's mode is the same on every Linux file system, and so says nothing.
    pub fn has_metadata_of(&self, stat: &Stat) -> bool {
        let has_same_rest = match &self.node.kind {
            NodeKind::Folder => self.node.mode == stat.mode,
            NodeKind::File { size, .. } => self.node.mode == stat.mode && *size == stat.size,
            NodeKind::Symlink(_) => true,
        };
        self.has_type_of(stat) && self.node.modified == stat.modified && has_same_rest
    }
}

impl Index {
    pub fn apply(&mut self, (path, entry): Update) {
        // A folder that is put again keeps its contents.
        let was_folder = self.0.get(&path).is_some_and(Entry::is_folder);
        if was_folder && !entry.as_ref().is_some_and(Entry::is_folder) {
            self.0.extract_if(paths_under(&path), |_, _| true).for_each(drop);
        }
        match entry {
            Some(entry) => self.0.insert(path, entry),
            None => self.0.remove(&path),
        };
    }

    /// Marks the folder and its contents as found, so that a walk which passes them over does not miss them.
    pub fn mark_found(&mut self, folder: &[u8]) {
        self.0.get_mut(folder).into_iter().for_each(|entry| entry.was_found = true);
        self.0.range_mut(paths_under(folder)).for_each(|(_, entry)| entry.was_found = true);
    }

    /// Ends a walk, and returns the paths that it did not find, in order.
    pub fn take_not_found(&mut self) -> Vec<Vec<u8>> {
        let not_found =
            self.0.iter_mut().filter_map(|(path, entry)| (!std::mem::take(&mut entry.was_found)).then_some(path));
        not_found.cloned().collect()
    }
}

/// `target` is that of a symbolic link, and `link` is shared by the names of one file.
pub fn node_of(stat: &Stat, target: Option<Vec<u8>>, link: Option<u64>) -> Node {
    let kind = match target {
        Some(target) => NodeKind::Symlink(RawPath(target)),
        None if stat.kind == FileType::Directory => NodeKind::Folder,
        None => NodeKind::File { size: stat.size, link },
    };
    Node { kind, mode: stat.mode, modified: stat.modified }
}

/// Reads `size` bytes, and hands each chunk to `take` with its hash. Returns the hashes.
pub fn read_chunks(
    mut file: impl Read,
    size: u64,
    mut take: impl FnMut(&Digest, &[u8]) -> io::Result<()>,
) -> io::Result<Vec<Digest>> {
    let mut digests = Vec::new();
    let mut left = usize::try_from(size).map_err(io::Error::other)?;
    let mut buffer = vec![0; left.min(CHUNK)];
    while left > 0 {
        let chunk = &mut buffer[..left.min(CHUNK)];
        file.read_exact(chunk)?;
        left -= chunk.len();

        let digest = Sha256::digest(&*chunk).into();
        take(&digest, chunk)?;
        digests.push(digest);
    }
    Ok(digests)
}
