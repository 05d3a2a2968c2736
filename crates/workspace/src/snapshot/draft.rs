//! Gathers the changes to an earlier snapshot, its *base*. `finish.rs` checks and stores them.

use std::collections::BTreeMap;

use sandboxrun_api::{WorkspaceImage, WorkspaceRules};

use super::entry::{CHUNK, Chunk, Entry, Kind};
use super::error::{Malformed, SnapshotError};
use super::header::Snapshot;
use super::id::{Digest, PackId, SnapshotId};
use super::known::KnownChunks;
use super::manifest::Manifest;
use super::memory::Charge;
use super::packer::Packer;
use super::page::EntryRef;
use super::path::{self, RootFolders};
use super::root::{Baseline, MAX_MANIFEST};
use super::store::Store;

/// An entry takes at least this many bytes in a page, beside its path and its chunks.
const ENTRY_BYTES: u64 = 4;
/// A chunk takes at least this many bytes in a page.
const CHUNK_BYTES: u64 = 52;
/// Limit: The list of a workspace's files under any policy: about 70 bytes and the path for each, and 56 for each 64 KiB.
const LEAST_MANIFEST_LIMIT: u64 = 32 << 20;
/// Limit: The bytes of that list for each of a policy's maxFiles, beside 56 for each 64 KiB of maxSize, if that is more.
const MANIFEST_BYTES_PER_ENTRY: u64 = 256;

/// How large a policy lets a snapshot be.
#[derive(Clone, Copy, Debug)]
pub struct SnapshotLimits {
    pub bytes: u64,
    pub entries: u64,
}

impl From<&WorkspaceRules> for SnapshotLimits {
    fn from(rules: &WorkspaceRules) -> Self {
        Self { bytes: rules.max_bytes(), entries: rules.max_entries() }
    }
}

impl SnapshotLimits {
    pub(crate) fn manifest_bytes(self) -> u64 {
        let for_chunks = self.bytes / CHUNK as u64 * size_of::<Chunk>() as u64;
        (for_chunks + MANIFEST_BYTES_PER_ENTRY * self.entries).clamp(LEAST_MANIFEST_LIMIT, MAX_MANIFEST)
    }
}

/// A snapshot that is being made. Whatever is added to it, its memory and what it stores stay within the limits.
pub struct Draft {
    pub(super) store: Store,
    pub(super) base: Snapshot,
    pub(super) limits: SnapshotLimits,
    pub(super) manifest: Manifest,
    /// The packs of other snapshots that an entry may refer to, with their sizes.
    pub(super) packs: BTreeMap<PackId, u32>,
    /// The draft has the baseline of its base, unless a push or a restore sets another.
    pub(super) baseline: Option<Baseline>,
    /// An undo sets this to the snapshot that the next undo goes back to.
    pub(super) previous: Option<SnapshotId>,
    pub(super) image: Option<WorkspaceImage>,
    pub(super) known: KnownChunks,
    /// The chunks that the base has at the path of the next file, in a draft that started with no entries.
    reusable: KnownChunks,
    pub(super) packer: Packer,
    added: Added,
    /// This pays for the list of chunks that the caller gathers for its next entry.
    file_memory: Charge,
}

/// How much has been added to a draft.
#[derive(Default)]
struct Added {
    bytes: u64,
    entries: u64,
    manifest_bytes: u64,
    /// The chunks since the last entry.
    file_chunks: u64,
}

impl Draft {
    /// Starts with the entries of `base`, of which none is read yet.
    pub async fn new(store: Store, base: Snapshot, limits: SnapshotLimits) -> Result<Self, SnapshotError> {
        let manifest = Manifest::open(&store, base.clone()).await?;
        Ok(Self::with_manifest(store, base, manifest, limits))
    }

    /// Starts with no entries. That suits a change to `base` that [`Draft::stage`] ends.
    pub(crate) async fn empty(store: Store, base: &Snapshot, limits: SnapshotLimits) -> Result<Self, SnapshotError> {
        let mut manifest = Manifest::open(&store, Snapshot::empty()).await?;
        manifest.folders = base.folders();
        Ok(Self::with_manifest(store, base.clone(), manifest, limits))
    }

    fn with_manifest(store: Store, base: Snapshot, manifest: Manifest, limits: SnapshotLimits) -> Self {
        Self {
            limits,
            manifest,
            packs: base.root.packs.clone(),
            baseline: base.baseline().map(Baseline::Snapshot),
            previous: None,
            image: base.root.image.clone(),
            known: KnownChunks::new(&store),
            reusable: KnownChunks::new(&store),
            packer: Packer::new(store.clone()),
            added: Added::default(),
            file_memory: store.charge(),
            base,
            store,
        }
    }

    /// Makes this the first snapshot of a workspace with that image. The base must be the empty snapshot.
    pub fn start_history(&mut self, image: WorkspaceImage) -> Result<(), SnapshotError> {
        sandboxrun_api::folders::check(&image.folders).map_err(|_| Malformed::Path)?;
        self.manifest.folders = RootFolders::of(Some(&image));
        self.image = Some(image);
        self.baseline = Some(Baseline::Itself);
        Ok(())
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Removes the path and all that is under it.
    pub async fn remove(&mut self, path: &[u8]) -> Result<(), SnapshotError> {
        self.manifest.remove(path.to_vec()..[path, b"\0"].concat()).await?;
        self.manifest.remove(path::subtree(path)).await
    }

    /// Adds or replaces an entry. What is under the path stays only if `entry` is a folder.
    pub async fn put(&mut self, path: &[u8], entry: &Entry) -> Result<(), SnapshotError> {
        self.check_path(path)?;
        entry.check()?;
        let target = entry.symlink_target().unwrap_or_default();
        self.count_manifest_bytes(ENTRY_BYTES + (path.len() + target.len()) as u64)?;
        self.added.file_chunks = 0;
        self.added.entries += 1;
        if self.added.entries > self.limits.entries.max(self.base.totals.entries) {
            return Err(SnapshotError::TooMany(self.limits.entries));
        }

        if !entry.is_folder() {
            self.manifest.remove(path::subtree(path)).await?;
        }
        self.manifest.insert(path, entry).await
    }

    fn check_path(&self, path: &[u8]) -> Result<(), Malformed> {
        if self.manifest.folders.is_valid(path) { Ok(()) } else { Err(Malformed::Path) }
    }

    /// Announces that the chunks of a file at `path` come next, so that those which it has now are not stored again.
    pub async fn begin_file(&mut self, path: &[u8]) -> Result<(), SnapshotError> {
        self.check_path(path)?;
        match self.manifest.find_entry(path).await? {
            Some(old) => self.known.add(old.decode().chunks()).await,
            None => Ok(()),
        }
    }

    /// Works like [`Draft::begin_file`], in a draft that started with no entries. `old` must be the base's.
    pub(crate) async fn reuse_content_of(&mut self, old: Option<EntryRef<'_>>) -> Result<(), SnapshotError> {
        let Some(old) = old else { return Ok(()) };
        self.reusable = KnownChunks::new(&self.store);
        self.reusable.add(old.decode().chunks()).await
    }

    /// Returns the entry for a further name of what is at `path`.
    pub(crate) async fn link_to(&mut self, path: &[u8]) -> Result<Option<Entry>, SnapshotError> {
        let Some(mut entry) = self.manifest.find_entry(path).await?.map(EntryRef::decode) else { return Ok(None) };
        if let Kind::File(file) = &mut entry.kind {
            file.link.get_or_insert_with(rand::random);
            self.count_manifest_bytes(CHUNK_BYTES * file.chunks.len() as u64)?;
            self.manifest.insert(path, &entry).await?;
        }
        Ok(Some(entry))
    }

    /// Stores a chunk, unless the draft knows it.
    pub async fn chunk(&mut self, bytes: &[u8]) -> Result<Chunk, SnapshotError> {
        self.count_chunk().await?;
        let digest = Digest::of(bytes);
        if let Some(known) = self.reusable.get(digest).or_else(|| self.known.get(digest)) {
            return Ok(known);
        }

        self.added.bytes += bytes.len() as u64;
        if self.added.bytes > self.limits.bytes {
            return Err(SnapshotError::TooLarge(self.limits.bytes));
        }
        self.packer.charge(bytes.len()).await?;
        let chunk = self.packer.add(digest, bytes).await?;
        self.known.add(&[chunk]).await?;
        Ok(chunk)
    }

    /// Finds a chunk of the base or of this draft. Nothing else is searched, so a guessed hash reveals no other content.
    ///
    /// The whole base is read only for a chunk that is not in a path which has been begun, replaced or removed.
    pub async fn known_chunk(&mut self, digest: Digest) -> Result<Chunk, SnapshotError> {
        self.count_chunk().await?;
        match self.known.get(digest) {
            Some(known) => Ok(known),
            None => Ok(Box::pin(self.known.search(digest, &self.manifest)).await?.ok_or(Malformed::Content)?),
        }
    }

    async fn count_chunk(&mut self) -> Result<(), SnapshotError> {
        self.count_manifest_bytes(CHUNK_BYTES)?;
        self.added.file_chunks += 1;
        self.file_memory.raise_to(2 * size_of::<Chunk>() as u64 * self.added.file_chunks).await
    }

    fn count_manifest_bytes(&mut self, bytes: u64) -> Result<(), SnapshotError> {
        self.added.manifest_bytes += bytes;
        self.check_manifest_bytes(self.added.manifest_bytes)
    }

    /// A workspace that is past a lowered limit can still shrink.
    pub(super) fn check_manifest_bytes(&self, bytes: u64) -> Result<(), SnapshotError> {
        if bytes > self.limits.manifest_bytes() && bytes > self.base.page_bytes() {
            return Err(SnapshotError::ManifestTooLarge);
        }
        Ok(())
    }
}
