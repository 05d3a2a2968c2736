//! The entries of a snapshot: how they are parsed, checked, paged and compared. No I/O is done here.

use std::collections::{BTreeMap, HashMap};

use sandboxrun_api::workspace::MAX_ENTRIES;

use super::entry::{CHUNK, Chunk, Entry};
use super::error::{Malformed, SnapshotError};
use super::id::Digest;
use super::path;

/// A page ends after about one path in this many. The path decides, so a change leaves the other pages as they were.
const ENTRIES_IN_PAGE: u8 = 128;
const PAGE_BYTES: usize = 48 << 10;

/// A snapshot's entries, sorted by path, so that a folder comes before what is in it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Manifest(pub BTreeMap<Vec<u8>, Entry>);

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Totals {
    pub entries: u64,
    /// The entries that are not folders.
    pub files: u64,
    /// A file with several hard links counts once.
    pub bytes: u64,
}

/// A path at which two manifests differ.
pub struct Difference<'a> {
    pub path: &'a [u8],
    pub old: Option<&'a Entry>,
    pub new: Option<&'a Entry>,
}

impl Manifest {
    /// Adds a page's entries, which must come after those that are there.
    pub fn parse_page(&mut self, mut page: &[u8]) -> Result<(), SnapshotError> {
        while !page.is_empty() {
            let ((path, entry), rest) =
                postcard::take_from_bytes::<(&[u8], Entry)>(page).map_err(|_| Malformed::Syntax)?;
            if self.0.last_key_value().is_some_and(|(last, _)| **last >= *path) {
                return Err(Malformed::Syntax.into());
            }
            if self.0.len() >= MAX_ENTRIES as usize {
                return Err(SnapshotError::TooMany(MAX_ENTRIES.into()));
            }

            self.0.insert(path.to_vec(), entry);
            page = rest;
        }
        Ok(())
    }

    /// Encodes the pages one at a time, as they are asked for.
    pub fn pages(&self) -> impl Iterator<Item = Vec<u8>> {
        let mut entries = self.0.iter();
        std::iter::from_fn(move || {
            let mut page = Vec::new();
            for (path, entry) in entries.by_ref() {
                page = postcard::to_extend(&(path, entry), page).expect("a Vec takes any write");
                let ends_page = Digest::of(path).0[0].is_multiple_of(ENTRIES_IN_PAGE);
                if ends_page || page.len() >= PAGE_BYTES {
                    break;
                }
            }
            (!page.is_empty()).then_some(page)
        })
    }

    /// Runs [`Manifest::check`] off the async threads.
    pub(super) async fn checked(self, is_whole: bool) -> Result<(Self, Totals), Malformed> {
        let check = move || self.check(is_whole).map(|totals| (self, totals));
        tokio::task::spawn_blocking(check).await.expect("checking does not panic")
    }

    /// Checks that unpacking the entries in order writes only inside [`path::ROOTS`], and never through a link. A staged
    /// change is not whole, and may lack the folders above its entries.
    pub fn check(&self, is_whole: bool) -> Result<Totals, Malformed> {
        let mut totals = Totals::default();
        let mut first_links = HashMap::new();
        let mut checked_parent = None;
        for (path, entry) in &self.0 {
            check_entry(path, entry)?;

            let parent = path::ancestors(path).next();
            if parent != checked_parent
                && let Some(parent) = parent
            {
                self.check_parent(parent, is_whole)?;
            }
            checked_parent = parent;

            let (first_path, first) = match entry.link() {
                Some(link) => *first_links.entry(link).or_insert((path, entry)),
                None => (path, entry),
            };
            if first_path == path {
                totals.bytes += entry.size();
            } else if !first.has_content_and_metadata_of(entry) || path::root_of(first_path) != path::root_of(path) {
                return Err(Malformed::HardLink);
            }

            totals.entries += 1;
            totals.files += u64::from(!entry.is_folder());
        }
        Ok(totals)
    }

    fn check_parent(&self, parent: &[u8], is_whole: bool) -> Result<(), Malformed> {
        match self.0.get(parent) {
            Some(entry) if entry.is_folder() => Ok(()),
            None if !is_whole => Ok(()),
            _ => Err(Malformed::Parent),
        }
    }

    /// Returns the entries under `folder`, at any depth.
    pub fn under(&self, folder: &[u8]) -> impl Iterator<Item = (&Vec<u8>, &Entry)> + use<'_> {
        self.0.range(path::subtree(folder))
    }

    pub(super) fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.0.values().flat_map(Entry::chunks)
    }

    /// Removes the path and all that is under it.
    pub fn remove(&mut self, path: &[u8]) {
        self.0.remove(path);
        self.0.extract_if(path::subtree(path), |_, _| true).for_each(drop);
    }

    /// Returns the paths at which `new` differs from this manifest, in order.
    pub fn differences<'a>(&'a self, new: &'a Self) -> impl Iterator<Item = Difference<'a>> {
        let mut olds = self.0.iter().peekable();
        let mut news = new.0.iter().peekable();
        let all_paths = std::iter::from_fn(move || {
            let path: &Vec<u8> = olds.peek().into_iter().chain(news.peek()).map(|(path, _)| *path).min()?;
            let old = olds.next_if(|(next, _)| *next == path).map(|(_, entry)| entry);
            let new = news.next_if(|(next, _)| *next == path).map(|(_, entry)| entry);
            Some(Difference { path, old, new })
        });

        all_paths.filter(|pair| match (pair.old, pair.new) {
            (Some(old), Some(new)) => !old.has_content_and_metadata_of(new) || old.link() != new.link(),
            _ => true,
        })
    }

    /// Counts the files and links that `new` has added, changed and removed, in that order.
    pub fn count_changes(&self, new: &Self) -> [u64; 3] {
        let mut added = 0;
        let mut changed = 0;
        let mut removed = 0;
        for difference in self.differences(new) {
            let old = difference.old.filter(|entry| !entry.is_folder());
            let new = difference.new.filter(|entry| !entry.is_folder());
            match (old, new) {
                (None, Some(_)) => added += 1,
                (Some(old), Some(new)) if !old.has_content_and_metadata_of(new) => changed += 1,
                (Some(_), None) => removed += 1,
                _ => {}
            }
        }
        [added, changed, removed]
    }
}

fn check_entry(path: &[u8], entry: &Entry) -> Result<(), Malformed> {
    if !path::is_valid(path) {
        return Err(Malformed::Path);
    }

    let is_bad_target = |target: &[u8]| target.is_empty() || target.len() > path::MAX_PATH || target.contains(&0);
    let (_, nanoseconds) = entry.modified;
    if entry.mode > 0o7777 || nanoseconds >= 1_000_000_000 || entry.symlink_target().is_some_and(is_bad_target) {
        return Err(Malformed::Value);
    }

    if let Some((last, others)) = entry.chunks().split_last() {
        let others_are_full = others.iter().all(|chunk| chunk.length as usize == CHUNK);
        if !others_are_full || !(1..=CHUNK).contains(&(last.length as usize)) {
            return Err(Malformed::Chunk);
        }
    }
    Ok(())
}
