//! A workspace's files on their way into a pod, or out of it.

use serde::{Deserialize, Serialize};

/// A file travels in chunks of this size, but for its last. Each is one data frame: the chunk's SHA-256 and then its
/// bytes. The supervisor leaves the bytes out if the loaded snapshot has them, or if it has sent them before.
pub const CHUNK: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EntryChange {
    /// Removes the entry and all that is under it.
    Remove(RawPath),
    /// Adds or replaces the entry, and a file's chunks follow. Towards the pod, a file with several names has chunks
    /// only at its first.
    Put(RawPath, Node),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub kind: NodeKind,
    pub mode: u16,
    /// Seconds and nanoseconds since 1970.
    pub modified: (i64, u32),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeKind {
    Folder,
    /// The names of one file have the same `link`.
    File {
        size: u64,
        link: Option<u64>,
    },
    Symlink(RawPath),
}

/// A path of any bytes. In JSON, each byte is the character of that number.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct RawPath(pub Vec<u8>);

impl From<RawPath> for String {
    fn from(path: RawPath) -> Self {
        path.0.into_iter().map(char::from).collect()
    }
}

impl TryFrom<String> for RawPath {
    type Error = std::char::TryFromCharError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.chars().map(u8::try_from).collect::<Result<_, _>>().map(Self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkspaceJob {
    /// The job does not start unless this is the snapshot that was loaded.
    pub snapshot: String,
    /// Whether the changes are sent back.
    pub save: bool,
    pub max_bytes: u64,
    pub max_entries: u64,
}

/// Why the changes were not sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NotSaved {
    pub cause: Excess,
    /// The paths that take the most, each with its bytes and its number of entries.
    pub largest: Vec<(String, u64, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Excess {
    Bytes,
    Entries,
    PathTooLong,
    Unreadable,
}
