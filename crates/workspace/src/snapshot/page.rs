//! One page of a manifest. It stays encoded in memory, where decoded entries would take three times as much.

use std::ops::Range;

use super::entry::Entry;
use super::error::Malformed;

/// A page of several entries is split in two once it has this many bytes.
pub const SPLIT_BYTES: usize = 64 << 10;
/// A page that is edited grows by this much at a time.
pub const GROWTH: usize = 4 << 10;

/// These are the positions of the variants of `Kind`.
const FOLDER: u32 = 0;
const FILE: u32 = 1;
const SYMLINK: u32 = 2;

const WAS_PARSED: &str = "a page was parsed or encoded whole";

/// A path with its entry.
pub type Item<'a> = (&'a [u8], EntryRef<'a>);

/// An entry as a page holds it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EntryRef<'a>(&'a [u8]);

impl<'a> EntryRef<'a> {
    pub fn decode(self) -> Entry {
        postcard::from_bytes(self.0).expect(WAS_PARSED)
    }

    /// Returns the variant of the entry's kind, and the bytes that follow it.
    fn kind(self) -> (u32, &'a [u8]) {
        let ((_mode, _modified, kind), rest) =
            postcard::take_from_bytes::<(u16, (i64, u32), u32)>(self.0).expect(WAS_PARSED);
        (kind, rest)
    }

    pub fn is_folder(self) -> bool {
        self.kind().0 == FOLDER
    }

    pub fn is_file(self) -> bool {
        self.kind().0 == FILE
    }

    pub fn is_symlink(self) -> bool {
        self.kind().0 == SYMLINK
    }

    pub fn symlink_target(self) -> Option<&'a [u8]> {
        let (kind, rest) = self.kind();
        (kind == SYMLINK).then(|| postcard::from_bytes(rest).expect(WAS_PARSED))
    }

    /// Estimates the memory that the entry takes once it is decoded.
    pub fn memory(self) -> u64 {
        (size_of::<Entry>() + 2 * self.0.len()) as u64
    }
}

/// An entry that is about to be put in a page.
pub struct EncodedEntry(Vec<u8>);

impl EncodedEntry {
    pub fn of(entry: &Entry) -> Self {
        Self(postcard::to_extend(entry, Vec::new()).expect("a Vec takes any write"))
    }

    pub fn as_ref(&self) -> EntryRef<'_> {
        EntryRef(&self.0)
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }
}

/// Entries that are sorted by their paths.
#[derive(Clone, Debug, Default)]
pub struct Page {
    bytes: Vec<u8>,
    /// Where each item begins.
    starts: Vec<u32>,
}

impl Page {
    /// Checks the order and the values of the entries, and gives each to `check` too.
    pub fn parse(
        bytes: &[u8],
        mut check: impl FnMut(&[u8], &Entry) -> Result<(), Malformed>,
    ) -> Result<Self, Malformed> {
        let mut starts = Vec::new();
        let mut last_path = None;
        let mut rest = bytes;
        while !rest.is_empty() {
            starts.push(offset(bytes.len() - rest.len()));
            let ((path, entry), after) =
                postcard::take_from_bytes::<(&[u8], Entry)>(rest).map_err(|_| Malformed::Syntax)?;
            if last_path.replace(path).is_some_and(|last| last >= path) {
                return Err(Malformed::Syntax);
            }
            entry.check()?;
            check(path, &entry)?;
            rest = after;
        }
        starts.shrink_to_fit();
        Ok(Self { bytes: bytes.to_vec(), starts })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    pub fn memory(&self) -> u64 {
        (self.bytes.capacity() + 4 * self.starts.capacity() + 128) as u64
    }

    fn start(&self, at: usize) -> usize {
        self.starts.get(at).map_or(self.bytes.len(), |start| *start as usize)
    }

    pub fn item(&self, at: usize) -> Item<'_> {
        let (path, entry) = take_path(&self.bytes[self.start(at)..self.start(at + 1)]);
        (path, EntryRef(entry))
    }

    pub fn items(&self) -> impl DoubleEndedIterator<Item = Item<'_>> {
        (0..self.len()).map(|at| self.item(at))
    }

    /// Returns where the path is, or else where it would be put.
    pub fn position(&self, path: &[u8]) -> Result<usize, usize> {
        self.starts.binary_search_by(|start| take_path(&self.bytes[*start as usize..]).0.cmp(path))
    }

    pub fn get(&self, path: &[u8]) -> Option<Item<'_>> {
        self.position(path).ok().map(|at| self.item(at))
    }

    /// Returns the positions of the paths in that range.
    pub fn positions(&self, paths: &Range<Vec<u8>>) -> Range<usize> {
        let at = |path| self.position(path).unwrap_or_else(|at| at);
        at(&paths.start)..at(&paths.end)
    }

    /// `path` must come after all that the page has.
    pub fn push(&mut self, (path, entry): Item) {
        self.starts.push(offset(self.bytes.len()));
        let mut length = [0; 10];
        self.bytes.extend_from_slice(postcard::to_slice(&path.len(), &mut length).expect("a length fits in 10 bytes"));
        self.bytes.extend_from_slice(path);
        self.bytes.extend_from_slice(entry.0);
    }

    /// Puts `item` in the place of the items at these positions.
    pub fn replace(&mut self, positions: Range<usize>, item: Option<Item>) {
        let start = self.start(positions.start);
        let end = self.start(positions.end);
        let mut new = Self::default();
        if let Some(item) = item {
            new.push(item);
        }

        // A vector would double its size, and a manifest with it.
        let old_length = self.bytes.len();
        let length = old_length - (end - start) + new.bytes.len();
        if length > self.bytes.capacity() {
            self.bytes.reserve_exact(length - old_length + GROWTH);
        }
        self.bytes.resize(length.max(old_length), 0);
        self.bytes.copy_within(end..old_length, start + new.bytes.len());
        self.bytes[start..start + new.bytes.len()].copy_from_slice(&new.bytes);
        self.bytes.truncate(length);

        let (removed, added) = (offset(end - start), offset(new.bytes.len()));
        for later in &mut self.starts[positions.end..] {
            *later = *later - removed + added;
        }
        self.starts.splice(positions, item.map(|_| offset(start)));
    }

    /// Takes the second half off a page that has grown too large.
    pub fn split(&mut self) -> Option<Self> {
        if self.bytes.len() < SPLIT_BYTES || self.len() < 2 {
            return None;
        }
        let middle = offset(self.bytes.len() / 2);
        let at = self.starts.partition_point(|start| *start < middle).min(self.len() - 1);

        let start = self.starts[at];
        let second = Self {
            bytes: self.bytes.split_off(start as usize),
            starts: self.starts.drain(at..).map(|later| later - start).collect(),
        };
        self.shrink();
        Some(second)
    }

    pub fn shrink(&mut self) {
        self.bytes.shrink_to_fit();
        self.starts.shrink_to_fit();
    }
}

fn take_path(item: &[u8]) -> (&[u8], &[u8]) {
    postcard::take_from_bytes(item).expect(WAS_PARSED)
}

fn offset(at: usize) -> u32 {
    at.try_into().expect("a page is far below 4 GiB")
}
