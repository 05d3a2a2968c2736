//! The names of snapshots, packs and chunks.

use std::fmt;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest as _, Sha256};

/// An id of `N` bytes. JSON holds it in hexadecimal, and a page holds the bytes themselves.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id<const N: usize>(pub [u8; N]);

impl<const N: usize> Id<N> {
    pub fn parse(text: &str) -> Option<Self> {
        let mut bytes = [0; N];
        hex::decode_to_slice(text, &mut bytes).ok()?;
        Some(Self(bytes))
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

/// A SHA-256 hash.
pub type Digest = Id<32>;

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// Hashes the concatenation of `digests`.
    pub(super) fn of_all(digests: impl Iterator<Item = Self>) -> Self {
        let mut hasher = Sha256::new();
        for digest in digests {
            hasher.update(digest.0);
        }
        Self(hasher.finalize().into())
    }
}

impl From<[u8; 32]> for Digest {
    fn from(hash: [u8; 32]) -> Self {
        Self(hash)
    }
}

/// The first four bytes of a pack's id identify the installation that stored it. The rest are random, so that a pack
/// that is being deleted is never written again.
pub type PackId = Id<16>;

impl PackId {
    pub(super) fn new(installation: Option<&str>) -> Self {
        let mut bytes: [u8; 16] = rand::random();
        if let Some(installation) = installation {
            bytes[..4].copy_from_slice(&Digest::of(installation.as_bytes()).0[..4]);
        }
        Self(bytes)
    }

    pub(super) fn was_stored_by(&self, installation: &str) -> bool {
        self.0[..4] == Digest::of(installation.as_bytes()).0[..4]
    }
}

/// The hash of a snapshot's root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SnapshotId(pub Digest);

impl SnapshotId {
    /// Names the snapshot with no files. Its root has no bytes, and is not stored.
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
