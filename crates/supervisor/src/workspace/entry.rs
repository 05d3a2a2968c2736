//! An entry of a workspace, which is a file, a folder or a symbolic link, as the file system shows it.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::FileType;

use crate::file_version::FileVersion;

/// The bytes of a chunk's SHA-256, with which each data frame begins.
pub const DIGEST_BYTES: usize = 32;

pub type Digest = [u8; DIGEST_BYTES];

/// A device and an inode number.
pub type Inode = (u64, u64);

/// If two states of an entry are equal, the code has not changed it, even in a way that hides from its [`FileVersion`].
#[derive(Clone, Copy, PartialEq)]
pub struct EntryState {
    pub version: FileVersion,
    pub mode: u32,
    /// The ctime, which a program cannot set back as it can the mtime. A folder has no content to hide, and so has none.
    changed: Option<(i64, i64)>,
    /// A file's atime. On tmpfs a write through a memory map may change no time, but making the map changes this one.
    accessed: Option<(i64, i64)>,
}

impl EntryState {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            version: FileVersion::of(metadata),
            mode: metadata.mode(),
            changed: (!metadata.is_dir()).then(|| (metadata.ctime(), metadata.ctime_nsec())),
            accessed: metadata.is_file().then(|| (metadata.atime(), metadata.atime_nsec())),
        }
    }

    pub fn read(path: &Path) -> Option<Self> {
        fs::symlink_metadata(path).ok().map(|metadata| Self::of(&metadata))
    }

    pub fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }
}

/// An entry that is in scratch after the code has ended.
pub struct FoundEntry {
    pub path: Vec<u8>,
    pub state: EntryState,
    /// This is set only for a file that has several names.
    pub shared_inode: Option<Inode>,
}

impl FoundEntry {
    pub fn is_file(&self) -> bool {
        self.state.file_type() == FileType::RegularFile
    }

    /// A sparse file counts with its holes.
    pub fn size(&self) -> u64 {
        if self.is_file() { self.state.version.size } else { 0 }
    }
}

/// Paths are kept as bytes, because a snapshot is sorted by bytes and a `Path` sorts by components.
pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
