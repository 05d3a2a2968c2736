//! The stored types. A root is JSON, and a page is a list of paths and entries in postcard's encoding. So the order of
//! the fields and variants that a page holds is part of the format.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest as _, Sha256};

use super::{Edit, Malformed, SnapshotError};

pub const FORMAT: u64 = 1;
/// Files are cut into chunks of this size, but for their last.
pub const CHUNK: usize = 64 << 10;
/// Limit: The list of a workspace's files, as stored: about 90 bytes and the path for each, and 56 for each 64 KiB.
pub const MAX_MANIFEST: u64 = 32 << 20;
pub const MAX_ROOT: u64 = 4 << 20;
/// A pack is closed once it has this much.
pub const PACK: usize = 4 << 20;

/// Bytes that JSON holds in hexadecimal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id<const N: usize>(pub [u8; N]);

pub type Digest = Id<32>;
/// Four bytes that stand for the installation that stored the pack, and then random ones, so that a pack that is being
/// deleted is never written again.
pub type PackId = Id<16>;

impl PackId {
    pub fn new(installation: Option<&str>) -> Self {
        let mut bytes: [u8; 16] = rand::random();
        if let Some(installation) = installation {
            bytes[..4].copy_from_slice(&Digest::of(installation.as_bytes()).0[..4]);
        }
        Self(bytes)
    }

    pub fn is_of(&self, installation: &str) -> bool {
        self.0[..4] == Digest::of(installation.as_bytes()).0[..4]
    }
}

impl From<[u8; 32]> for Digest {
    fn from(hash: [u8; 32]) -> Self {
        Self(hash)
    }
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl<const N: usize> Id<N> {
    pub fn parse(text: &str) -> Option<Self> {
        let mut bytes = [0; N];
        hex::decode_to_slice(text, &mut bytes).ok().map(|()| Self(bytes))
    }
}

impl<const N: usize> fmt::Display for Id<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl<const N: usize> fmt::Debug for Id<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<const N: usize> Serialize for Id<N> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() { to.collect_str(self) } else { to.serialize_bytes(&self.0) }
    }
}

impl<'de, const N: usize> Deserialize<'de> for Id<N> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let id = if from.is_human_readable() {
            Self::parse(&String::deserialize(from)?)
        } else {
            <&[u8]>::deserialize(from)?.try_into().ok().map(Self)
        };
        id.ok_or_else(|| D::Error::custom("an id has the wrong length"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SnapshotId(pub Digest);

impl SnapshotId {
    /// The snapshot with no files. Its root has no bytes, and is not stored.
    pub fn empty() -> Self {
        Self(Digest::of(b""))
    }

    pub fn parse(text: &str) -> Option<Self> {
        Digest::parse(text.strip_prefix("sha256:")?).map(Self)
    }
}

impl fmt::Display for SnapshotId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

/// Some bytes of a pack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    pub digest: Digest,
    pub pack: PackId,
    pub offset: u32,
    pub length: u32,
}

impl Chunk {
    pub fn end(&self) -> u64 {
        u64::from(self.offset) + u64::from(self.length)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub mode: u16,
    /// Seconds and nanoseconds since 1970.
    pub modified: (i64, u32),
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Folder,
    /// The names of one file have the same `link`.
    File {
        chunks: Vec<Chunk>,
        link: Option<u64>,
    },
    Symlink(Vec<u8>),
}

impl Entry {
    pub fn now(mode: u16, kind: Kind) -> Self {
        let now = jiff::Timestamp::now();
        Self { mode, modified: (now.as_second(), now.subsec_nanosecond().unsigned_abs()), kind }
    }

    pub fn is_folder(&self) -> bool {
        self.kind == Kind::Folder
    }

    pub fn chunks(&self) -> &[Chunk] {
        if let Kind::File { chunks, .. } = &self.kind { chunks } else { &[] }
    }

    pub fn link(&self) -> Option<u64> {
        if let Kind::File { link, .. } = self.kind { link } else { None }
    }

    pub fn size(&self) -> u64 {
        self.chunks().iter().map(|chunk| u64::from(chunk.length)).sum()
    }

    /// Stands for a file's content: the SHA-256 of its chunks' hashes.
    pub fn version(&self) -> Digest {
        Id(self.chunks().iter().fold(Sha256::new(), |hash, chunk| hash.chain_update(chunk.digest.0)).finalize().into())
    }

    /// Wherever the content is stored, and whatever other names it has.
    pub fn has_content_of(&self, other: &Self) -> bool {
        match (&self.kind, &other.kind) {
            (Kind::File { chunks: own, .. }, Kind::File { chunks: theirs, .. }) => {
                own.iter().map(|chunk| chunk.digest).eq(theirs.iter().map(|chunk| chunk.digest))
            }
            (own, theirs) => own == theirs,
        }
    }

    pub fn looks_like(&self, other: &Self) -> bool {
        (self.mode, self.modified) == (other.mode, other.modified) && self.has_content_of(other)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Root {
    pub format: u64,
    /// Random, so that a root that is being deleted is never written again.
    pub nonce: u64,
    /// The snapshot that this one was made from.
    pub parent: Option<SnapshotId>,
    /// If an undo made this snapshot, the one that the next undo goes back to. Otherwise that is the parent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<SnapshotId>,
    pub pages: Vec<Chunk>,
    /// Every pack that the snapshot needs, with its size.
    pub packs: BTreeMap<PackId, u32>,
    /// Set if this is no whole snapshot, but a change that waits to be applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edit: Option<Edit>,
    /// Missing in a line of snapshots that release 0.1.0 began. The workspace's status has the baseline then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
    /// How many entries the pages have, which tells a reader the memory that it needs. Release 0.1.0 did not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entries: Option<u64>,
    /// One more than the parent's, so that the later of two snapshots of a workspace can be told.
    #[serde(default)]
    pub sequence: u64,
    /// The installation that stored it, which alone may delete it. Release 0.1.0 named none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub installation: Option<String>,
}

/// The snapshot that holds the files as they were pushed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Baseline {
    /// A root cannot hold its own hash.
    Itself,
    Snapshot(SnapshotId),
}

impl Root {
    pub fn parse(bytes: &[u8]) -> Result<Self, SnapshotError> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u64,
        }
        match serde_json::from_slice::<Versioned>(bytes).map_err(|_| Malformed::Syntax)?.format {
            FORMAT => {}
            other => return Err(SnapshotError::LaterFormat(other)),
        }
        let root: Self = serde_json::from_slice(bytes).map_err(|_| Malformed::Syntax)?;
        if root.pages.iter().map(|page| u64::from(page.length)).sum::<u64>() > MAX_MANIFEST {
            return Err(SnapshotError::ManifestTooLarge);
        }
        let is_sound = root.packs.values().all(|size| u64::from(*size) <= PACK as u64 + MAX_MANIFEST);
        if is_sound && root.pages.iter().all(|page| root.holds(page)) { Ok(root) } else { Err(Malformed::Chunk.into()) }
    }

    pub fn holds(&self, chunk: &Chunk) -> bool {
        chunk.length > 0 && self.packs.get(&chunk.pack).is_some_and(|size| chunk.end() <= u64::from(*size))
    }
}
