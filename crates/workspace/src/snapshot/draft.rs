//! Makes a snapshot from an earlier one, and stores only what that lacks.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::TryStreamExt;
use sandboxrun_api::WorkspaceRules;

use super::format::{
    Baseline, Chunk, Digest, Entry, FORMAT, Kind, MAX_MANIFEST, MAX_ROOT, PACK, PackId, Root, SnapshotId,
};
use super::header::{CHUNK_MEMORY, ENTRY_MEMORY, PACKING_MEMORY};
use super::packer::Packer;
use super::{Edit, Header, Malformed, Manifest, Snapshot, SnapshotError, Store, Totals, path};

/// A snapshot's packs may hold this much that it does not use, and as much again as it does, before they are rewritten.
const SPARE_BYTES: u64 = 16 << 20;
/// A snapshot may be spread over this many packs, and two more for each that it would fill.
const SPARE_PACKS: u64 = 32;
/// The same for its pages, all of which every reader needs.
const SPARE_PAGE_PACKS: u64 = 12;
/// At least what an entry and a chunk take in a page, beside the path.
const ENTRY_BYTES: u64 = 4;
const CHUNK_BYTES: u64 = 52;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub bytes: u64,
    pub entries: u64,
}

impl From<&WorkspaceRules> for Limits {
    fn from(rules: &WorkspaceRules) -> Self {
        Self { bytes: rules.max_bytes(), entries: rules.max_entries() }
    }
}

/// Whatever it is fed, its memory and what it stores stay within the limits.
pub struct Draft {
    store: Store,
    base: Header,
    base_totals: Totals,
    limits: Limits,
    pub(super) manifest: Manifest,
    /// The size of each pack of other snapshots that an entry may refer to.
    pub(super) packs: BTreeMap<PackId, u32>,
    /// That of the base, unless a push moves it.
    pub(super) baseline: Option<Baseline>,
    /// Set by an undo.
    pub(super) previous: Option<SnapshotId>,
    known: HashMap<Digest, Chunk>,
    packer: Packer,
    new_bytes: u64,
    new_chunks: u64,
    new_entries: u64,
    new_manifest_bytes: u64,
}

impl Draft {
    /// Starts with the entries of `base`, which are copied only if someone else has it too.
    pub fn new(store: Store, base: Arc<Snapshot>, limits: Limits) -> Self {
        let empty = Self::after(store, &base, limits);
        let manifest = Arc::try_unwrap(base).map_or_else(|shared| shared.manifest.clone(), |own| own.manifest);
        Self { manifest, ..empty }
    }

    /// Starts with no entry, for a change that [`Draft::stage`] ends.
    #[expect(clippy::needless_pass_by_value, reason = "the base is freed here, unless someone else has it")]
    pub fn staging(store: Store, base: Arc<Snapshot>, limits: Limits) -> Self {
        Self::after(store, &base, limits)
    }

    fn after(store: Store, base: &Snapshot, limits: Limits) -> Self {
        let chunks = base.manifest.0.values().flat_map(Entry::chunks).chain(&base.root.pages);
        Self {
            known: chunks.map(|chunk| (chunk.digest, *chunk)).collect(),
            packs: base.root.packs.clone(),
            baseline: base.baseline().map(Baseline::Snapshot),
            previous: None,
            packer: Packer::new(store.clone()),
            manifest: Manifest::default(),
            new_bytes: 0,
            new_chunks: 0,
            new_entries: 0,
            new_manifest_bytes: 0,
            store,
            base: base.header(),
            base_totals: base.totals,
            limits,
        }
    }

    /// About the memory that it has taken for what was added to it.
    pub fn added_memory(&self) -> u64 {
        let lists = self.new_manifest_bytes + ENTRY_MEMORY * self.new_entries + CHUNK_MEMORY * self.new_chunks;
        lists + self.new_bytes.min(PACKING_MEMORY)
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub fn get_mut(&mut self, path: &[u8]) -> Option<&mut Entry> {
        self.manifest.0.get_mut(path)
    }

    pub fn remove(&mut self, path: &[u8]) {
        self.manifest.remove(path);
    }

    /// What is under the path stays only if `entry` is a folder.
    pub fn put(&mut self, path: Vec<u8>, entry: Entry) -> Result<(), SnapshotError> {
        if !path::is_valid(&path) {
            return Err(Malformed::Path.into());
        }
        let target = if let Kind::Symlink(target) = &entry.kind { target.len() } else { 0 };
        self.spend(ENTRY_BYTES + (path.len() + target) as u64)?;
        self.new_entries += 1;
        if self.new_entries > self.limits.entries {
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
            self.new_bytes += bytes.len() as u64;
            self.new_chunks += 1;
            if self.new_bytes > self.limits.bytes {
                return Err(SnapshotError::TooLarge(self.limits.bytes));
            }
            self.store.charge(bytes.len()).await?;
            self.known.insert(digest, self.packer.add(digest, bytes).await?);
        }
        self.known_chunk(digest)
    }

    /// A chunk of the base or of this draft. A hash finds nothing else.
    pub fn known_chunk(&mut self, digest: Digest) -> Result<Chunk, SnapshotError> {
        self.spend(CHUNK_BYTES)?;
        Ok(*self.known.get(&digest).ok_or(Malformed::Content)?)
    }

    fn spend(&mut self, manifest_bytes: u64) -> Result<(), SnapshotError> {
        self.new_manifest_bytes += manifest_bytes;
        self.store.drafted.store(self.added_memory(), Ordering::Relaxed);
        if self.new_manifest_bytes > MAX_MANIFEST { Err(SnapshotError::ManifestTooLarge) } else { Ok(()) }
    }

    /// Gives the base again if nothing differs from it.
    pub async fn finish(self) -> Result<Arc<Snapshot>, SnapshotError> {
        Box::pin(self.write(None)).await.map(Arc::new)
    }

    /// Stores the entries as a change, for [`Store::apply`].
    pub async fn stage(self, edit: Edit) -> Result<SnapshotId, SnapshotError> {
        Ok(Box::pin(self.write(Some(edit))).await?.id)
    }

    fn is_as_base(&self, pages: &[Chunk]) -> bool {
        let baseline = self.baseline.map(|baseline| match baseline {
            Baseline::Itself => self.base.id,
            Baseline::Snapshot(id) => id,
        });
        let digests = |pages: &[Chunk]| pages.iter().map(|page| page.digest).collect::<Vec<_>>();
        self.previous.is_none() && baseline == self.base.baseline() && digests(pages) == digests(&self.base.root.pages)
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
            let known = self.known.get(&digest).copied();
            if known.is_none() && is_charged {
                self.store.charge(page.len()).await?;
            }
            pages.push(match known {
                Some(known) => known,
                None => self.packer.add(digest, &page).await?,
            });
            tokio::task::yield_now().await;
        }
        Ok(pages)
    }

    async fn write(mut self, edit: Option<Edit>) -> Result<Snapshot, SnapshotError> {
        let totals;
        (self.manifest, totals) = std::mem::take(&mut self.manifest).checked(edit.is_none()).await?;
        // A workspace that is past a lowered limit can still shrink.
        if totals.bytes > self.limits.bytes.max(self.base_totals.bytes) {
            return Err(SnapshotError::TooLarge(self.limits.bytes));
        }
        if totals.entries > self.limits.entries.max(self.base_totals.entries) {
            return Err(SnapshotError::TooMany(self.limits.entries));
        }
        if edit.is_none() {
            self.compact().await?;
            self.forget_scattered_pages();
        }
        // A caller that has no room left can still delete files.
        let shrinks = totals.bytes < self.base_totals.bytes || totals.entries < self.base_totals.entries;
        let pages = self.write_pages(edit.is_some() || !shrinks).await?;
        if edit.is_none() && self.is_as_base(&pages) {
            return Ok(Snapshot { id: self.base.id, manifest: self.manifest, totals, root: self.base.root });
        }
        self.packer.close().await?;
        self.packs.extend(&self.packer.closed);
        let used: HashSet<_> =
            self.manifest.0.values().flat_map(Entry::chunks).chain(&pages).map(|chunk| chunk.pack).collect();
        self.packs.retain(|pack, _| used.contains(pack));
        let root = Root {
            format: FORMAT,
            nonce: rand::random::<u64>() >> 11,
            parent: Some(self.base.id),
            previous: self.previous,
            pages,
            packs: self.packs,
            edit,
            baseline: self.baseline,
            entries: Some(totals.entries),
            sequence: self.base.root.sequence.saturating_add(1),
            installation: self.store.installation.clone(),
        };
        let bytes = serde_json::to_vec(&root).ok().filter(|bytes| bytes.len() as u64 <= MAX_ROOT);
        let bytes = bytes.ok_or(SnapshotError::ManifestTooLarge)?;
        let id = SnapshotId(Digest::of(&bytes));
        // Nothing names the root until both are stored.
        tokio::try_join!(self.packer.uploaded(), self.store.put(self.store.root_key(id), bytes))?;
        self.packer.keep();
        Ok(Snapshot { id, manifest: self.manifest, totals, root: Arc::new(root) })
    }

    /// Each small change leaves a page in a pack of its own, and each pack costs a reader a request. So once they are
    /// many, the pages outside the fullest packs are stored again, side by side.
    fn forget_scattered_pages(&mut self) {
        let pages = &self.base.root.pages;
        let mut bytes_in = HashMap::<PackId, u64>::new();
        for page in pages {
            *bytes_in.entry(page.pack).or_default() += u64::from(page.length);
        }
        let filled = 1 + bytes_in.values().sum::<u64>() / PACK as u64;
        if bytes_in.len() as u64 <= SPARE_PAGE_PACKS + 2 * filled {
            return;
        }
        let mut sizes: Vec<_> = bytes_in.values().copied().collect();
        sizes.sort_unstable_by(|a, b| b.cmp(a));
        let too_little = sizes[usize::try_from(2 * filled).unwrap_or_default()];
        for page in pages.iter().filter(|page| bytes_in[&page.pack] <= too_little) {
            self.known.remove(&page.digest);
        }
    }

    /// Copies what is still used out of the packs that are mostly unused or very small, so that they can be deleted.
    async fn compact(&mut self) -> Result<(), SnapshotError> {
        let (mut seen, mut used) = (HashSet::new(), HashMap::<PackId, u64>::new());
        for chunk in self.manifest.0.values().flat_map(Entry::chunks).chain(&self.base.root.pages) {
            if self.packs.contains_key(&chunk.pack) && seen.insert((chunk.pack, chunk.offset)) {
                *used.entry(chunk.pack).or_default() += u64::from(chunk.length);
            }
        }
        let size = |pack: &PackId| u64::from(self.packs[pack]);
        let (stored, needed): (u64, u64) = (used.keys().map(size).sum(), used.values().sum());
        let is_wasteful = stored > 2 * needed + SPARE_BYTES;
        let is_scattered = used.len() as u64 > SPARE_PACKS + 2 * needed / PACK as u64;
        used.retain(|pack, bytes| {
            (is_wasteful && *bytes * 2 < size(pack)) || (is_scattered && *bytes < PACK as u64 / 2)
        });
        if used.is_empty() {
            return Ok(());
        }
        self.known.retain(|_, chunk| !used.contains_key(&chunk.pack));
        let mut seen = HashSet::new();
        let chunks = self.manifest.0.values().flat_map(Entry::chunks);
        let moving: Vec<_> =
            chunks.filter(|chunk| used.contains_key(&chunk.pack) && seen.insert(chunk.digest)).copied().collect();
        let mut content = self.store.read_narrowly(moving.clone());
        for chunk in moving {
            let bytes = content.try_next().await?.ok_or(Malformed::Content)?;
            self.known.insert(chunk.digest, self.packer.add(chunk.digest, &bytes).await?);
        }
        for entry in self.manifest.0.values_mut() {
            if let Kind::File { chunks, .. } = &mut entry.kind {
                chunks
                    .iter_mut()
                    .filter(|chunk| used.contains_key(&chunk.pack))
                    .for_each(|chunk| *chunk = self.known[&chunk.digest]);
            }
        }
        Ok(())
    }
}
