//! Checks and counts all entries of a manifest as its pages pass. No I/O is done here.

use std::collections::BTreeMap;

use sandboxrun_api::workspace::MAX_ENTRIES;
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::error::{Malformed, SnapshotError};
use super::id::Digest;
use super::index::PackUse;
use super::page::Page;
use super::parents::Parents;
use super::path::{self, RootFolders};

/// A file with several names takes this much memory while they are compared.
pub const LINK_MEMORY: u64 = 140;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub entries: u64,
    /// The entries that are not folders.
    pub files: u64,
    /// A file with several hard links counts once.
    pub bytes: u64,
}

/// Checks that unpacking the entries in order writes only inside the root folders, and never through a link.
pub struct Survey {
    pub totals: Totals,
    pub(super) pack_use: PackUse,
    folders: RootFolders,
    /// A staged change is not whole, and may lack the folders above its entries.
    is_whole: bool,
    /// The value says whether a path is a folder.
    parents: Parents<bool>,
    links: BTreeMap<u64, Digest>,
}

impl Survey {
    pub fn new(folders: RootFolders, is_whole: bool) -> Self {
        Self {
            totals: Totals::default(),
            pack_use: PackUse::default(),
            folders,
            is_whole,
            parents: Parents::default(),
            links: BTreeMap::new(),
        }
    }

    /// Returns the most memory that the survey can hold once it has that page too.
    pub(super) fn memory_with(&self, page: &Page) -> u64 {
        LINK_MEMORY * (self.links.len() + page.len()) as u64
    }

    pub fn add(&mut self, page: &Page) -> Result<(), SnapshotError> {
        page.items().try_for_each(|(path, entry)| self.add_entry(path, &entry.decode()))?;
        if self.totals.entries > MAX_ENTRIES.into() {
            return Err(SnapshotError::TooMany(MAX_ENTRIES.into()));
        }
        Ok(())
    }

    fn add_entry(&mut self, path: &[u8], entry: &Entry) -> Result<(), Malformed> {
        if !self.folders.is_valid(path) {
            return Err(Malformed::Path);
        }
        if path <= self.parents.latest() {
            return Err(Malformed::Syntax);
        }
        let parent_is_folder = self.parents.visit(path, entry.is_folder());
        if !parent_is_folder.unwrap_or_else(|| !self.is_whole || self.folders.contains(path::parent(path))) {
            return Err(Malformed::Parent);
        }

        let mut is_first_name = true;
        if let Some(link) = entry.link() {
            let identity = link_identity(&self.folders, path, entry);
            match self.links.insert(link, identity) {
                Some(first) if first != identity => return Err(Malformed::HardLink),
                first => is_first_name = first.is_none(),
            }
        }

        self.totals.entries += 1;
        self.totals.files += u64::from(!entry.is_folder());
        self.totals.bytes += if is_first_name { entry.size() } else { 0 };
        self.pack_use.add(entry.chunks());
        Ok(())
    }
}

/// Hashes all that the names of one file must agree in. Each root folder is a mount, so they must share that too.
pub fn link_identity(folders: &RootFolders, path: &[u8], entry: &Entry) -> Digest {
    let fields = (folders.root_of(path), entry.mode, entry.modified, entry.size(), entry.version());
    Digest::of(&postcard::to_extend(&fields, Vec::new()).expect("a Vec takes any write"))
}
