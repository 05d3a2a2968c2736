//! Tells whether a file has been written or replaced, without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

/// An ordinary write to a file, or its replacement, changes at least one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileVersion {
    pub inode: u64,
    pub size: u64,
    /// Seconds and nanoseconds since 1970.
    pub modified: (i64, i64),
}

impl FileVersion {
    pub fn of(file: &Metadata) -> Self {
        Self { inode: file.ino(), size: file.size(), modified: (file.mtime(), file.mtime_nsec()) }
    }
}
