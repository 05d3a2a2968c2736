//! Reads the snapshots of one scope, and checks each byte against its hash.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use futures::stream::{self, Stream, StreamExt, TryStreamExt};
use object_store::{Attribute, Attributes, GetOptions};
use tokio_util::task::AbortOnDropHandle;

use super::format::{Chunk, Digest, MAX_ROOT, PACK, PackId, Root, SnapshotId};
use super::{Header, Malformed, Manifest, SnapshotError, Totals};
use sandboxrun_storage::{Bucket, Content, Quota, Quotas, Scope};

/// Chunks this close to each other in a pack are read with one request.
const GAP: u64 = 128 << 10;
/// What a narrow read asks for at a time.
const NARROW_BATCH: usize = 1 << 20;
/// The batch that the reader has, and those that are read ahead.
pub const NARROW_READ_MEMORY: u64 = 4 * NARROW_BATCH as u64;
/// The pages of one part of a manifest.
const PART_BYTES: u64 = 128 << 10;
/// Given no type, the bundled store compresses a pack that begins with text, and then inflates all of it for each range that is read.
const MEDIA_TYPE: &str = "application/vnd.sandboxrun.snapshot";

#[derive(Debug)]
pub struct Snapshot {
    pub id: SnapshotId,
    pub manifest: Manifest,
    pub totals: Totals,
    pub(super) root: Arc<Root>,
}

impl Snapshot {
    pub fn empty() -> Self {
        Self { id: SnapshotId::empty(), manifest: Manifest::default(), totals: Totals::default(), root: Arc::default() }
    }

    /// Does not keep the manifest in memory.
    pub fn header(&self) -> Header {
        Header { id: self.id, root: self.root.clone(), loaded: None }
    }

    /// The files as they were pushed. `None` if only the workspace's status knows.
    pub fn baseline(&self) -> Option<SnapshotId> {
        self.header().baseline()
    }
}

#[derive(Clone)]
pub struct Store {
    pub(super) bucket: Bucket,
    pub(super) prefix: String,
    pub(super) installation: Option<String>,
    scope: Arc<Scope>,
    quota: Option<Quota>,
    pub(super) drafted: Arc<AtomicU64>,
}

impl Store {
    pub fn new(bucket: Bucket, scope: &Scope) -> Self {
        let prefix = bucket.settings().workspace_prefix(&scope.namespace, &scope.policy, scope.owner());
        Self {
            bucket,
            prefix,
            installation: None,
            scope: Arc::new(scope.clone()),
            quota: None,
            drafted: Arc::default(),
        }
    }

    /// Its drafts are refused once the scope's owner has no more room in the bucket.
    #[must_use]
    pub fn within(self, quotas: &Quotas) -> Self {
        Self { quota: Some(quotas.of(&self.bucket, &self.scope)), ..self }
    }

    /// The [added memory](super::Draft::added_memory) of its latest draft, for whoever feeds that from another task.
    pub fn drafted_memory(&self) -> u64 {
        self.drafted.load(Ordering::Relaxed)
    }

    pub(super) async fn charge(&self, bytes: usize) -> Result<(), SnapshotError> {
        if let Some(quota) = &self.quota {
            quota.charge(bytes as u64).await?;
        }
        Ok(())
    }

    /// Marks all that it stores as that installation's.
    #[must_use]
    pub fn writing_as(self, installation: Option<String>) -> Self {
        Self { installation, ..self }
    }

    pub(super) fn new_pack_id(&self) -> PackId {
        PackId::new(self.installation.as_deref())
    }

    pub(super) fn root_key(&self, id: SnapshotId) -> String {
        format!("{}/snapshots/{}", self.prefix, id.0)
    }

    pub(super) fn pack_key(&self, id: PackId) -> String {
        format!("{}/packs/{id}", self.prefix)
    }

    pub async fn header(&self, id: SnapshotId) -> Result<Header, SnapshotError> {
        Ok(Header { id, root: Arc::new(self.root(id).await?), loaded: None })
    }

    /// A whole snapshot.
    pub async fn load(&self, id: SnapshotId) -> Result<Snapshot, SnapshotError> {
        self.read_snapshot(&self.header(id).await?).await
    }

    /// Like [`Store::load`], for a reader that has looked at the header first.
    pub async fn load_from(&self, header: Header) -> Result<Arc<Snapshot>, SnapshotError> {
        match header.loaded {
            Some(snapshot) => Ok(snapshot),
            None => self.read_snapshot(&header).await.map(Arc::new),
        }
    }

    async fn read_snapshot(&self, header: &Header) -> Result<Snapshot, SnapshotError> {
        if header.root.edit.is_some() {
            return Err(SnapshotError::Missing(header.id));
        }
        self.read_entries(header).await
    }

    /// Of a whole snapshot, or of a staged change.
    pub(super) async fn read_entries(&self, header: &Header) -> Result<Snapshot, SnapshotError> {
        let manifest = self.read_pages(header, header.root.pages.clone()).await?;
        let (manifest, totals) = manifest.checked(header.root.edit.is_none()).await?;
        Ok(Snapshot { id: header.id, manifest, totals, root: header.root.clone() })
    }

    /// The manifest in order, a few pages at a time. Only for a snapshot that was once loaded whole, since an entry is not
    /// checked against those of other parts.
    pub fn parts<'a>(&'a self, header: &'a Header) -> impl Stream<Item = Result<Manifest, SnapshotError>> + 'a {
        stream::iter(batches(header.root.pages.clone(), PART_BYTES)).then(move |pages| async move {
            let part = self.read_pages(header, pages).await?;
            part.check(false)?;
            Ok(part)
        })
    }

    async fn read_pages(&self, header: &Header, pages: Vec<Chunk>) -> Result<Manifest, SnapshotError> {
        let most_entries = header.most_entries();
        let mut manifest = Manifest::default();
        let mut pages = self.read_narrowly(pages);
        while let Some(page) = pages.try_next().await? {
            manifest.parse_page(&page)?;
            if manifest.0.len() as u64 > most_entries {
                return Err(Malformed::Syntax.into());
            }
            tokio::task::yield_now().await;
        }
        let is_held = manifest.0.values().flat_map(super::Entry::chunks).all(|chunk| header.root.holds(chunk));
        if is_held { Ok(manifest) } else { Err(Malformed::Chunk.into()) }
    }

    pub(super) async fn root(&self, id: SnapshotId) -> Result<Root, SnapshotError> {
        if id == SnapshotId::empty() {
            return Ok(Root::default());
        }
        let bytes = self.get(self.root_key(id), None).await?.ok_or(SnapshotError::Missing(id))?;
        if Digest::of(&bytes) == id.0 { Root::parse(&bytes) } else { Err(Malformed::Content.into()) }
    }

    /// The bytes of each chunk, in order. It holds about three packs' worth at a time.
    pub fn read(&self, chunks: Vec<Chunk>) -> Content<SnapshotError> {
        self.read_ahead(chunks, PACK as u64, 2)
    }

    /// Like [`Store::read`], for a reader that may be slow. It holds [`NARROW_READ_MEMORY`].
    pub fn read_narrowly(&self, chunks: Vec<Chunk>) -> Content<SnapshotError> {
        self.read_ahead(chunks, NARROW_BATCH as u64, 3)
    }

    fn read_ahead(&self, chunks: Vec<Chunk>, batch_bytes: u64, batches_ahead: usize) -> Content<SnapshotError> {
        let store = self.clone();
        // As tasks, so that they go on while the reader is busy.
        let tasks = stream::iter(batches(chunks, batch_bytes))
            .map(move |batch| AbortOnDropHandle::new(tokio::spawn(store.clone().batch(batch))));
        let read = tasks.buffered(batches_ahead).map(|joined| joined.expect("reading does not panic"));
        read.map_ok(|batch| stream::iter(batch).map(Ok)).try_flatten().boxed()
    }

    async fn batch(self, chunks: Vec<Chunk>) -> Result<Vec<Bytes>, SnapshotError> {
        let mut sorted = chunks.clone();
        sorted.sort_by_key(|chunk| (chunk.pack, chunk.offset, chunk.length));
        sorted.dedup();
        let near = |a: &Chunk, b: &Chunk| a.pack == b.pack && u64::from(b.offset) <= a.end() + GAP;
        let groups: Vec<_> = sorted.chunk_by(near).map(|group| self.group(group)).collect();
        let found: Vec<_> = stream::iter(groups).buffer_unordered(4).try_concat().await?;
        // With the length, since a forged chunk could claim another's hash.
        let found: HashMap<_, _> = found.into_iter().collect();
        Ok(chunks.iter().map(|chunk| found[&(chunk.digest, chunk.length)].clone()).collect())
    }

    /// `chunks` lie near each other in one pack, in order.
    async fn group(&self, chunks: &[Chunk]) -> Result<Vec<((Digest, u32), Bytes)>, SnapshotError> {
        let range = u64::from(chunks[0].offset)..chunks.iter().map(Chunk::end).max().unwrap_or_default();
        let bytes = self.get(self.pack_key(chunks[0].pack), Some(range)).await?.ok_or(Malformed::Content)?;
        let is_dense = chunks.iter().map(|chunk| chunk.length as usize).sum::<usize>() * 2 > bytes.len();
        let checked = |chunk: &Chunk| {
            let start = (chunk.offset - chunks[0].offset) as usize;
            let own = bytes.get(start..start + chunk.length as usize).filter(|own| Digest::of(own) == chunk.digest);
            let own = own.ok_or(Malformed::Content)?;
            // A slice would keep the gaps in memory too.
            Ok((
                (chunk.digest, chunk.length),
                if is_dense { bytes.slice_ref(own) } else { Bytes::copy_from_slice(own) },
            ))
        };
        chunks.iter().map(checked).collect()
    }

    /// With no `range`, the object is a root or another small one.
    pub(super) async fn get(&self, key: String, range: Option<Range<u64>>) -> Result<Option<Bytes>, SnapshotError> {
        let is_root = range.is_none();
        let found = match self.bucket.objects().get_opts(&key.into(), GetOptions::new().with_range(range)).await {
            Ok(found) if is_root && found.meta.size > MAX_ROOT => return Err(Malformed::Syntax.into()),
            Ok(found) => found.bytes().await,
            Err(error) => Err(error),
        };
        Ok(found.map(Some).or_else(|error| self.bucket.explain(&error).of_a_read().map_or(Ok(None), Err))?)
    }

    pub(super) async fn put(&self, key: String, bytes: Vec<u8>) -> Result<(), SnapshotError> {
        let options = Attributes::from_iter([(Attribute::ContentType, MEDIA_TYPE)]).into();
        let stored = self.bucket.objects().put_opts(&key.into(), bytes.into(), options).await;
        Ok(stored.map(drop).map_err(|error| self.bucket.explain(&error))?)
    }
}

/// Each ends with the chunk that takes it to `bytes`.
fn batches(chunks: Vec<Chunk>, bytes: u64) -> impl Iterator<Item = Vec<Chunk>> {
    let mut chunks = chunks.into_iter();
    std::iter::from_fn(move || {
        let mut batch = Vec::new();
        let mut size = 0;
        while let Some(chunk) = (size < bytes).then(|| chunks.next()).flatten() {
            size += u64::from(chunk.length);
            batch.push(chunk);
        }
        (!batch.is_empty()).then_some(batch)
    })
}
