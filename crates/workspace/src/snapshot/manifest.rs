//! The entries of a snapshot: how they are parsed, checked, paged and compared. No I/O.

use std::collections::{BTreeMap, HashMap};

use sandboxrun_api::workspace::MAX_ENTRIES;

use super::format::{CHUNK, Digest, Entry, Kind};
use super::{Malformed, SnapshotError, path};

/// A page ends after about one path in this many. The path decides, so a change leaves the other pages as they were.
const ENTRIES_IN_PAGE: u8 = 128;
const PAGE_BYTES: usize = 48 << 10;

/// By path. A folder comes before what is in it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Manifest(pub BTreeMap<Vec<u8>, Entry>);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub entries: u64,
    /// The entries that are not folders.
    pub files: u64,
    /// A file with several names counts once.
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

    /// Each is encoded when it is asked for.
    pub fn pages(&self) -> impl Iterator<Item = Vec<u8>> {
        let mut entries = self.0.iter();
        std::iter::from_fn(move || {
            let mut page = Vec::new();
            for (path, entry) in entries.by_ref() {
                page = postcard::to_extend(&(path, entry), page).expect("a Vec takes any write");
                if Digest::of(path).0[0].is_multiple_of(ENTRIES_IN_PAGE) || page.len() >= PAGE_BYTES {
                    break;
                }
            }
            (!page.is_empty()).then_some(page)
        })
    }

    /// Like [`Manifest::check`], off the async threads.
    pub async fn checked(self, whole: bool) -> Result<(Self, Totals), Malformed> {
        let check = move || self.check(whole).map(|totals| (self, totals));
        tokio::task::spawn_blocking(check).await.expect("checking does not panic")
    }

    /// Sees that unpacking the entries in order writes only inside the three folders, and never through a link. A
    /// change that waits to be applied is not `whole`, and may lack folders.
    pub fn check(&self, whole: bool) -> Result<Totals, Malformed> {
        let (mut totals, mut links, mut known_folder) = (Totals::default(), HashMap::new(), None);
        for (path, entry) in &self.0 {
            check_entry(path, entry)?;
            let parent = path::ancestors(path).next();
            if parent != known_folder
                && parent.is_some_and(|parent| !self.0.get(parent).map_or(!whole, Entry::is_folder))
            {
                return Err(Malformed::Parent);
            }
            known_folder = parent;
            let (first_path, first) =
                entry.link().map_or((path, entry), |id| *links.entry(id).or_insert((path, entry)));
            if first_path == path {
                totals.bytes += entry.size();
            } else if !first.looks_like(entry) || path::root_of(first_path) != path::root_of(path) {
                return Err(Malformed::HardLink);
            }
            totals.entries += 1;
            totals.files += u64::from(!entry.is_folder());
        }
        Ok(totals)
    }

    /// What is under `folder`, at any depth.
    pub fn under(&self, folder: &[u8]) -> impl Iterator<Item = (&Vec<u8>, &Entry)> + use<'_> {
        self.0.range(path::subtree(folder))
    }

    /// With all that is under it.
    pub fn remove(&mut self, path: &[u8]) {
        self.0.remove(path);
        self.0.extract_if(path::subtree(path), |_, _| true).for_each(drop);
    }

    /// In the order of the paths.
    pub fn differences<'a>(&'a self, new: &'a Self) -> impl Iterator<Item = Difference<'a>> {
        let (mut olds, mut news) = (self.0.iter().peekable(), new.0.iter().peekable());
        let pairs = std::iter::from_fn(move || {
            let path: &Vec<u8> = olds.peek().into_iter().chain(news.peek()).map(|(path, _)| *path).min()?;
            let [old, new] = [&mut olds, &mut news].map(|side| side.next_if(|(next, _)| *next == path));
            Some(Difference { path, old: old.map(|(_, entry)| entry), new: new.map(|(_, entry)| entry) })
        });
        pairs.filter(|pair| {
            pair.old.zip(pair.new).is_none_or(|(old, new)| !old.looks_like(new) || old.link() != new.link())
        })
    }

    /// How many files and links `new` has added, changed and removed.
    pub fn count_changes(&self, new: &Self) -> [u64; 3] {
        let mut counts = [0; 3];
        for difference in self.differences(new) {
            match [difference.old, difference.new].map(|side| side.filter(|entry| !entry.is_folder())) {
                [None, Some(_)] => counts[0] += 1,
                [Some(old), Some(new)] => counts[1] += u64::from(!old.looks_like(new)),
                [Some(_), None] => counts[2] += 1,
                [None, None] => {}
            }
        }
        counts
    }
}

fn check_entry(path: &[u8], entry: &Entry) -> Result<(), Malformed> {
    if !path::is_valid(path) {
        return Err(Malformed::Path);
    }
    let has_bad_target =
        matches!(&entry.kind, Kind::Symlink(to) if to.is_empty() || to.len() > path::MAX_PATH || to.contains(&0));
    if entry.mode > 0o7777 || entry.modified.1 >= 1_000_000_000 || has_bad_target {
        return Err(Malformed::Value);
    }
    let is_cut_right = entry.chunks().split_last().is_none_or(|(last, others)| {
        (1..=CHUNK).contains(&(last.length as usize)) && others.iter().all(|chunk| chunk.length as usize == CHUNK)
    });
    if is_cut_right { Ok(()) } else { Err(Malformed::Chunk) }
}
