//! A snapshot's root, which is stored as JSON. Fields are only ever added to it.

use std::collections::BTreeMap;

use sandboxrun_api::{WorkspaceImage, folders};
use serde::{Deserialize, Serialize};

use super::entry::{Chunk, total_length};
use super::error::{Malformed, SnapshotError};
use super::header::Header;
use super::id::{Digest, PackId, SnapshotId};
use super::index::Index;
use super::merge::Merge;
use super::survey::Totals;

pub const FORMAT: u64 = 1;
/// A root with an image has this format, so that a release which would drop the image refuses it.
pub const FORMAT_WITH_IMAGE: u64 = 2;
/// Limit: The list of a workspace's files, as stored, whatever the policy allows.
pub const MAX_MANIFEST: u64 = 256 << 20;
/// Limit: A snapshot's root, which has about 170 bytes and a path for each 250 files, and 50 for each 4 MiB.
pub const MAX_ROOT: u64 = 4 << 20;
/// A pack is closed once it has this many bytes.
pub const PACK: usize = 4 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Root {
    pub format: u64,
    /// The nonce is random, so that a root that is being deleted is never written again.
    pub nonce: u64,
    /// The snapshot that this one was made from.
    pub parent: Option<SnapshotId>,
    /// If an undo made this snapshot, the next undo goes back to the one named here. Otherwise it goes to the parent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<SnapshotId>,
    pub pages: Vec<Chunk>,
    /// Every pack that the snapshot needs, with its size.
    pub packs: BTreeMap<PackId, u32>,
    /// A root with an edit is not a whole snapshot, but a staged change that waits to be applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edit: Option<Edit>,
    /// Snapshots that descend from one of release 0.1.0 lack this field. The workspace's status has their baseline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
    /// Only the releases that know no totals read this number of entries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entries: Option<u64>,
    /// The sequence number is one more than the parent's, which shows which of a workspace's snapshots is the later.
    #[serde(default)]
    pub sequence: u64,
    /// Only the installation that stored a root may delete it. Release 0.1.0 named none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub installation: Option<String>,
    /// The workspace's image and the folders that it keeps of it. Every descendant has the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<WorkspaceImage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub totals: Option<Totals>,
    /// A root of an earlier release has neither totals nor an index. Its next change gets both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index: Option<Index>,
}

/// The snapshot that holds the files as they were pushed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Baseline {
    /// The snapshot is its own baseline. That needs a variant, because a root cannot hold its own hash.
    Itself,
    Snapshot(SnapshotId),
}

impl Baseline {
    /// `own_id` is the id of the snapshot that has this baseline.
    pub fn id(self, own_id: SnapshotId) -> SnapshotId {
        match self {
            Self::Itself => own_id,
            Self::Snapshot(id) => id,
        }
    }
}

/// What a staged change does beside adding its entries.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Edit {
    /// This path is removed first, with all that is under it. For `/work`, the folder itself is kept.
    pub remove: Option<Vec<u8>>,
    /// The change is refused unless the file at this path has this version.
    pub expect: Option<(Vec<u8>, Digest)>,
    /// A push may put a file in the place of a folder, and it changes the baseline too.
    pub is_push: bool,
    /// All tries of one request have the same key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Digest>,
    /// In a restore, the entries are those of an earlier snapshot, and they replace all that the workspace has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore: Option<Restore>,
    /// A push has this if it was merged with the workspace's changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merge: Option<Merge>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restore {
    /// The change is refused unless this is the current snapshot.
    pub expect: Option<SnapshotId>,
    /// An undo names here the snapshot that the next undo goes back to.
    pub previous: Option<SnapshotId>,
}

impl Root {
    /// Begins the root of a snapshot that is made from `parent`. It has no files yet.
    pub fn after(parent: &Header, image: Option<WorkspaceImage>, installation: Option<String>) -> Self {
        Self {
            format: if image.is_some() { FORMAT_WITH_IMAGE } else { FORMAT },
            // Any JSON parser reads an integer of 53 bits exactly.
            nonce: rand::random::<u64>() >> 11,
            parent: Some(parent.id),
            sequence: parent.root.sequence.saturating_add(1),
            installation,
            image,
            ..Self::default()
        }
    }

    /// Estimates the memory that the parsed root takes.
    pub fn memory(&self) -> u64 {
        let paths: usize = self.index.iter().flat_map(|index| &index.pages).map(|page| page.first_path.len()).sum();
        let image = self.image.iter().flat_map(|image| [&image.reference, &image.image_id, &image.working_dir]);
        (1024 + 160 * self.pages.len() + paths + 50 * self.packs.len() + image.map(String::len).sum::<usize>()) as u64
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, SnapshotError> {
        check_format(bytes, FORMAT_WITH_IMAGE)?;
        let root: Self = serde_json::from_slice(bytes).map_err(|_| Malformed::Syntax)?;
        if (root.format == FORMAT_WITH_IMAGE) != root.image.is_some() {
            return Err(Malformed::Syntax.into());
        }
        if let Some(image) = &root.image {
            folders::check(&image.folders).map_err(|_| Malformed::Path)?;
        }
        if total_length(&root.pages) > MAX_MANIFEST {
            return Err(SnapshotError::ManifestTooLarge);
        }

        let has_oversized_pack = root.packs.values().any(|size| u64::from(*size) > PACK as u64 + MAX_MANIFEST);
        if has_oversized_pack || !root.pages.iter().all(|page| root.covers(page)) {
            return Err(Malformed::Chunk.into());
        }
        if root.index.as_ref().is_some_and(|index| !index.is_well_formed(root.pages.len(), root.packs.len())) {
            return Err(Malformed::Index.into());
        }
        Ok(root)
    }

    /// Returns whether the chunk lies within one of the packs that this root lists.
    pub fn covers(&self, chunk: &Chunk) -> bool {
        chunk.length > 0 && self.packs.get(&chunk.pack).is_some_and(|size| chunk.end() <= u64::from(*size))
    }
}

/// Reads the field `format` alone, so that an object of a later release is not reported as damaged.
pub fn check_format(json: &[u8], latest: u64) -> Result<(), SnapshotError> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u64,
    }

    let Versioned { format } = serde_json::from_slice(json).map_err(|_| Malformed::Syntax)?;
    if (1..=latest).contains(&format) { Ok(()) } else { Err(SnapshotError::LaterFormat(format)) }
}
