//! A directory entry: a folder, a file or a symbolic link.
//!
//! A page of a manifest holds entries in postcard's encoding, so the order of the fields and variants here is part of
//! the stored format.

use serde::{Deserialize, Serialize};

use super::error::Malformed;
use super::id::{Digest, PackId};
use super::path::MAX_PATH;

/// Files are cut into chunks of this size. Only a file's last chunk may be shorter.
pub const CHUNK: usize = 64 << 10;

/// A directory entry without its path. `F` says where a file's content is, which by default is in the bucket.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry<F = StoredFile> {
    pub mode: u16,
    /// The time of the last write, in seconds and nanoseconds since 1970.
    pub modified: (i64, u32),
    pub kind: Kind<F>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind<F = StoredFile> {
    Folder,
    File(F),
    /// A symbolic link, with its target.
    Symlink(Vec<u8>),
}

/// A file whose content is in the bucket.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredFile {
    pub chunks: Vec<Chunk>,
    /// All hard links to one file have the same number here.
    pub link: Option<u64>,
}

/// A range of bytes in a pack, with their hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Chunk {
    pub digest: Digest,
    pub pack: PackId,
    pub offset: u32,
    pub length: u32,
}

impl Chunk {
    pub(super) fn end(&self) -> u64 {
        u64::from(self.offset) + u64::from(self.length)
    }
}

pub(super) fn total_length(chunks: &[Chunk]) -> u64 {
    chunks.iter().map(|chunk| u64::from(chunk.length)).sum()
}

fn have_same_content(first: &[Chunk], second: &[Chunk]) -> bool {
    first.iter().map(|chunk| chunk.digest).eq(second.iter().map(|chunk| chunk.digest))
}

impl<F> Entry<F> {
    pub fn is_folder(&self) -> bool {
        matches!(self.kind, Kind::Folder)
    }

    pub fn is_file(&self) -> bool {
        matches!(self.kind, Kind::File(_))
    }

    pub fn is_symlink(&self) -> bool {
        matches!(self.kind, Kind::Symlink(_))
    }

    pub fn symlink_target(&self) -> Option<&[u8]> {
        match &self.kind {
            Kind::Symlink(target) => Some(target),
            Kind::Folder | Kind::File(_) => None,
        }
    }
}

impl Entry {
    /// Makes an entry that was last written at this moment.
    pub fn now(mode: u16, kind: Kind) -> Self {
        let now = jiff::Timestamp::now();
        Self { mode, modified: (now.as_second(), now.subsec_nanosecond().unsigned_abs()), kind }
    }

    pub fn chunks(&self) -> &[Chunk] {
        if let Kind::File(file) = &self.kind { &file.chunks } else { &[] }
    }

    /// Returns the number that all hard links to this file share.
    pub fn link(&self) -> Option<u64> {
        if let Kind::File(file) = &self.kind { file.link } else { None }
    }

    pub fn size(&self) -> u64 {
        total_length(self.chunks())
    }

    /// A file's version identifies its content. It is the SHA-256 of its chunks' hashes.
    pub fn version(&self) -> Digest {
        Digest::of_all(self.chunks().iter().map(|chunk| chunk.digest))
    }

    /// Compares content or targets. It does not matter which packs hold a file, or which hard links it has.
    pub(crate) fn has_content_of(&self, other: &Self) -> bool {
        match (&self.kind, &other.kind) {
            (Kind::File(own), Kind::File(theirs)) => have_same_content(&own.chunks, &theirs.chunks),
            (own, theirs) => own == theirs,
        }
    }

    pub(super) fn has_content_and_metadata_of(&self, other: &Self) -> bool {
        self.mode == other.mode && self.modified == other.modified && self.has_content_of(other)
    }

    /// Compares all but where the content is stored.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.has_content_and_metadata_of(other) && self.link() == other.link()
    }

    pub(super) fn check(&self) -> Result<(), Malformed> {
        let is_bad_target = |target: &[u8]| target.is_empty() || target.len() > MAX_PATH || target.contains(&0);
        let (_, nanoseconds) = self.modified;
        if self.mode > 0o7777 || nanoseconds >= 1_000_000_000 || self.symlink_target().is_some_and(is_bad_target) {
            return Err(Malformed::Value);
        }

        if let Some((last, others)) = self.chunks().split_last() {
            let others_are_full = others.iter().all(|chunk| chunk.length as usize == CHUNK);
            if !others_are_full || !(1..=CHUNK).contains(&(last.length as usize)) {
                return Err(Malformed::Chunk);
            }
        }
        Ok(())
    }
}
