//! Makes a snapshot from an earlier one, its *base*, and stores only what the base lacks.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures::TryStreamExt;
use sandboxrun_api::{WorkspaceImage, WorkspaceRules};

use super::entry::{Chunk, Entry, Kind, have_same_content};
use super::error::{Malformed, SnapshotError};
use super::header::{Header, Snapshot};
use super::id::{Digest, PackId, SnapshotId};
use super::manifest::{Manifest, Totals};
use super::memory::{CHUNK_MEMORY, ENTRY_MEMORY, PACKING_MEMORY};
use super::packer::Packer;
use super::root::{Baseline, Edit, FORMAT, FORMAT_WITH_IMAGE, MAX_MANIFEST, MAX_ROOT, Root};
use super::store::Store;
use super::{compaction, path};

/// An entry takes at least this many bytes in a page, beside its path and its chunks.
const ENTRY_BYTES: u64 = 4;
/// A chunk takes at least this many bytes in a page.
const CHUNK_BYTES: u64 = 52;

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

/// A snapshot that is being made. Whatever is added to it, its memory and what it stores stay within the limits.
pub struct Draft {
    store: Store,
    base: Header,
    base_totals: Totals,
    limits: SnapshotLimits,
    pub(super) manifest: Manifest,
    /// The packs of other snapshots that an entry may refer to, with their sizes.
    pub(super) packs: BTreeMap<PackId, u32>,
    /// The draft has the baseline of its base, unless a push or a restore sets another.
    pub(super) baseline: Option<Baseline>,
    /// An undo sets this to the snapshot that the next undo goes back to.
    pub(super) previous: Option<SnapshotId>,
    image: Option<WorkspaceImage>,
    /// The chunks and pages that need not be stored again.
    known: HashMap<Digest, Chunk>,
    packer: Packer,
    added: Added,
}

/// How much has been added to a draft.
#[derive(Default)]
struct Added {
    bytes: u64,
    chunks: u64,
    entries: u64,
    manifest_bytes: u64,
}

impl Draft {
    /// Starts with the entries of `base`. They are copied only if `base` is shared.
    pub fn new(store: Store, base: Arc<Snapshot>, limits: SnapshotLimits) -> Self {
        let empty = Self::empty(store, &base, limits);
        let manifest = match Arc::try_unwrap(base) {
            Ok(owned) => owned.manifest,
            Err(shared) => shared.manifest.clone(),
        };
        Self { manifest, ..empty }
    }

    /// Starts with no entries, but can use the chunks of `base`. That suits a change that [`Draft::stage`] ends.
    pub(crate) fn empty(store: Store, base: &Snapshot, limits: SnapshotLimits) -> Self {
        let chunks = base.manifest.chunks().chain(&base.root.pages);
        Self {
            packer: Packer::new(store.clone()),
            store,
            base: base.header(),
            base_totals: base.totals,
            limits,
            manifest: Manifest::default(),
            packs: base.root.packs.clone(),
            baseline: base.baseline().map(Baseline::Snapshot),
            previous: None,
            image: base.root.image.clone(),
            known: chunks.map(|chunk| (chunk.digest, *chunk)).collect(),
            added: Added::default(),
        }
    }

    /// Makes this the first snapshot of a workspace with that image. The base must be the empty snapshot.
    pub fn start_history(&mut self, image: WorkspaceImage) {
        self.image = Some(image);
        self.baseline = Some(Baseline::Itself);
    }

    /// Estimates the memory that the draft has taken for what was added to it.
    pub fn added_memory(&self) -> u64 {
        let Added { bytes, chunks, entries, manifest_bytes } = self.added;
        manifest_bytes + ENTRY_MEMORY * entries + CHUNK_MEMORY * chunks + bytes.min(PACKING_MEMORY)
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub fn get_mut(&mut self, path: &[u8]) -> Option<&mut Entry> {
        self.manifest.0.get_mut(path)
    }

    /// Removes the path and all that is under it.
    pub fn remove(&mut self, path: &[u8]) {
        self.manifest.remove(path);
    }

    /// Adds or replaces an entry. What is under the path stays only if `entry` is a folder.
    pub fn put(&mut self, path: Vec<u8>, entry: Entry) -> Result<(), SnapshotError> {
        if !path::is_valid(&path) {
            return Err(Malformed::Path.into());
        }
        let target = entry.symlink_target().unwrap_or_default();
        self.count_manifest_bytes(ENTRY_BYTES + (path.len() + target.len()) as u64)?;
        self.added.entries += 1;
        if self.added.entries > self.limits.entries {
            return Err(SnapshotError::TooMany(self.limits.entries));
        }

        if !entry.is_folder() {
            self.manifest.remove(&path);
        }
        self.manifest.0.insert(path, entry);
        Ok(())
    }

    /// Stores a chunk, unless the base or this draft has it.
    pub async fn chunk(&mut self, bytes: &[u8]) -> Result<Chunk, SnapshotError> {
        let digest = Digest::of(bytes);
        if !self.known.contains_key(&digest) {
            self.added.bytes += bytes.len() as u64;
            self.added.chunks += 1;
            if self.added.bytes > self.limits.bytes {
                return Err(SnapshotError::TooLarge(self.limits.bytes));
            }

            self.packer.charge(bytes.len()).await?;
            let chunk = self.packer.add(digest, bytes).await?;
            self.known.insert(digest, chunk);
        }
        self.known_chunk(digest)
    }

    /// Finds a chunk of the base or of this draft. Nothing else is searched, so a guessed hash reveals no other content.
    pub fn known_chunk(&mut self, digest: Digest) -> Result<Chunk, SnapshotError> {
        self.count_manifest_bytes(CHUNK_BYTES)?;
        Ok(*self.known.get(&digest).ok_or(Malformed::Content)?)
    }

    pub(crate) fn count_manifest_bytes(&mut self, bytes: u64) -> Result<(), SnapshotError> {
        self.added.manifest_bytes += bytes;
        self.store.set_drafted_memory(self.added_memory());
        if self.added.manifest_bytes > MAX_MANIFEST {
            return Err(SnapshotError::ManifestTooLarge);
        }
        Ok(())
    }

    /// Stores the draft as a whole snapshot. If nothing differs from the base, the result has the base's id.
    pub async fn finish(self) -> Result<Arc<Snapshot>, SnapshotError> {
        Box::pin(self.write_whole()).await.map(Arc::new)
    }

    /// Stores the entries as a change that the controller applies later.
    pub(crate) async fn stage(mut self, edit: Edit) -> Result<SnapshotId, SnapshotError> {
        let totals = self.check(false).await?;
        let pages = self.write_pages(true).await?;
        let staged = Box::pin(self.write_root(pages, totals, Some(edit))).await?;
        Ok(staged.id)
    }

    async fn write_whole(mut self) -> Result<Snapshot, SnapshotError> {
        let totals = self.check(true).await?;
        self.compact().await?;

        // The pages of a snapshot that shrinks are free, so that a caller with no room left can still delete files.
        let shrinks = totals.bytes < self.base_totals.bytes || totals.entries < self.base_totals.entries;
        let pages = self.write_pages(!shrinks).await?;
        if self.equals_base(&pages) {
            return Ok(Snapshot { id: self.base.id, manifest: self.manifest, totals, root: self.base.root });
        }
        self.write_root(pages, totals, None).await
    }

    async fn check(&mut self, is_whole: bool) -> Result<Totals, SnapshotError> {
        let (manifest, totals) = std::mem::take(&mut self.manifest).checked(is_whole).await?;
        self.manifest = manifest;

        // A workspace that is past a lowered limit can still shrink.
        if totals.bytes > self.limits.bytes.max(self.base_totals.bytes) {
            return Err(SnapshotError::TooLarge(self.limits.bytes));
        }
        if totals.entries > self.limits.entries.max(self.base_totals.entries) {
            return Err(SnapshotError::TooMany(self.limits.entries));
        }
        Ok(totals)
    }

    async fn compact(&mut self) -> Result<(), SnapshotError> {
        let sparse = compaction::sparse_packs(self.manifest.chunks().chain(&self.base.root.pages), &self.packs);
        if !sparse.is_empty() {
            self.copy_chunks_out_of(&sparse).await?;
        }

        // `write_pages` stores each page that is not known.
        for page in compaction::scattered_pages(&self.base.root.pages) {
            self.known.remove(&page.digest);
        }
        Ok(())
    }

    async fn copy_chunks_out_of(&mut self, packs: &HashSet<PackId>) -> Result<(), SnapshotError> {
        self.known.retain(|_, chunk| !packs.contains(&chunk.pack));
        let mut seen = HashSet::new();
        let to_copy: Vec<_> = self
            .manifest
            .chunks()
            .filter(|chunk| packs.contains(&chunk.pack) && seen.insert(chunk.digest))
            .copied()
            .collect();

        let mut content = self.store.read_narrowly(to_copy.clone());
        for chunk in to_copy {
            let bytes = content.try_next().await?.ok_or(Malformed::Content)?;
            let copy = self.packer.add(chunk.digest, &bytes).await?;
            self.known.insert(chunk.digest, copy);
        }

        for entry in self.manifest.0.values_mut() {
            let Kind::File(file) = &mut entry.kind else { continue };
            for chunk in file.chunks.iter_mut().filter(|chunk| packs.contains(&chunk.pack)) {
                *chunk = self.known[&chunk.digest];
            }
        }
        Ok(())
    }

    async fn write_pages(&mut self, is_charged: bool) -> Result<Vec<Chunk>, SnapshotError> {
        let mut pages = Vec::new();
        let mut bytes = 0;
        for page in self.manifest.pages() {
            bytes += page.len() as u64;
            if bytes > MAX_MANIFEST {
                return Err(SnapshotError::ManifestTooLarge);
            }

            let digest = Digest::of(&page);
            if let Some(known) = self.known.get(&digest) {
                pages.push(*known);
            } else {
                if is_charged {
                    self.packer.charge(page.len()).await?;
                }
                pages.push(self.packer.add(digest, &page).await?);
            }
            tokio::task::yield_now().await;
        }
        Ok(pages)
    }

    fn equals_base(&self, pages: &[Chunk]) -> bool {
        let baseline = self.baseline.map(|baseline| baseline.id(self.base.id));
        self.image == self.base.root.image
            && self.previous.is_none()
            && baseline == self.base.baseline()
            && have_same_content(pages, &self.base.root.pages)
    }

    async fn write_root(
        mut self,
        pages: Vec<Chunk>,
        totals: Totals,
        edit: Option<Edit>,
    ) -> Result<Snapshot, SnapshotError> {
        self.packer.close().await?;
        self.packs.extend(&self.packer.closed);
        let used: HashSet<_> = self.manifest.chunks().chain(&pages).map(|chunk| chunk.pack).collect();
        self.packs.retain(|pack, _| used.contains(pack));

        let root = Root {
            format: if self.image.is_some() { FORMAT_WITH_IMAGE } else { FORMAT },
            // Any JSON parser reads an integer of 53 bits exactly.
            nonce: rand::random::<u64>() >> 11,
            parent: (self.image == self.base.root.image).then_some(self.base.id),
            previous: self.previous,
            pages,
            packs: self.packs,
            edit,
            baseline: self.baseline,
            entries: Some(totals.entries),
            sequence: self.base.root.sequence.saturating_add(1),
            installation: self.store.installation.clone(),
            image: self.image,
            totals: Some(totals),
        };
        let bytes = serde_json::to_vec(&root).expect("the keys of a root's maps are text");
        if bytes.len() as u64 > MAX_ROOT {
            return Err(SnapshotError::ManifestTooLarge);
        }

        // The root and the last pack can be stored at once, because nothing refers to the root until both are there.
        let id = SnapshotId(Digest::of(&bytes));
        tokio::try_join!(self.packer.wait_for_upload(), self.store.put(self.store.root_key(id), bytes))?;
        self.packer.keep();
        Ok(Snapshot { id, manifest: self.manifest, totals, root: Arc::new(root) })
    }
}
