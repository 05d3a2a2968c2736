//! Reads roots and pages from the bucket, and checks them.

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::task::AbortOnDropHandle;

use super::chunks::batches;
use super::entry::{Chunk, Entry, total_length};
use super::error::{Malformed, SnapshotError};
use super::header::{Header, Snapshot};
use super::id::SnapshotId;
use super::index::{Index, PageSummary};
use super::page::Page;
use super::root::Root;
use super::store::Store;
use super::survey::{Survey, Totals};

/// Pages are read in batches of this many bytes, three at a time.
const BATCH_BYTES: u64 = 512 << 10;
/// Work that reads or writes more than this many bytes of pages would only push the pages of other work out of the cache.
pub const MAX_CACHED_BYTES: u64 = 2 << 20;

pub type Pages = BoxStream<'static, Result<Arc<Page>, SnapshotError>>;

impl Store {
    /// Reads the root from the bucket, and so shows that it is there.
    pub async fn header(&self, id: SnapshotId) -> Result<Header, SnapshotError> {
        Ok(Header { id, root: Arc::new(self.root(id).await?) })
    }

    /// Use this only for a snapshot that is known to be kept, because the cache outlasts a deletion from the bucket.
    pub fn cached_header(&self, id: SnapshotId) -> Option<Header> {
        if id == SnapshotId::empty() {
            return Some(Header::empty());
        }
        self.cache.root(id).map(|root| Header { id, root })
    }

    /// Opens a whole snapshot. The id of a staged change counts as missing.
    pub async fn load(&self, id: SnapshotId) -> Result<Snapshot, SnapshotError> {
        self.load_from(self.header(id).await?).await
    }

    /// Works like [`Store::load`], for a caller that has read the header first.
    ///
    /// The root's index and totals are believed. Each page is checked when it is read, but not against the others.
    pub async fn load_from(&self, header: Header) -> Result<Snapshot, SnapshotError> {
        if header.root.edit.is_some() {
            return Err(SnapshotError::Missing(header.id));
        }
        let snapshot = self.with_index(self.cached_header(header.id).unwrap_or(header)).await?;
        self.cache.put_root(snapshot.id, snapshot.root.clone());
        Ok(snapshot)
    }

    /// Works like [`Store::load_from`], but believes nothing. A root that a client names must pass this before it becomes
    /// a workspace's, since a later change checks only the pages that it touches.
    pub async fn load_checked(&self, header: Header) -> Result<Snapshot, SnapshotError> {
        let snapshot = self.load_from(header).await?;
        if !self.cache.is_sound(snapshot.id) {
            let (index, totals) = self.survey(&snapshot).await?;
            if index != *snapshot.index() || totals != snapshot.totals {
                return Err(Malformed::Index.into());
            }
            self.cache.mark_sound(snapshot.id);
        }
        Ok(snapshot)
    }

    /// Earlier releases stored no index, so all pages of their roots are read to make one.
    pub(super) async fn with_index(&self, header: Header) -> Result<Snapshot, SnapshotError> {
        if let Some(snapshot) = Snapshot::indexed(header.clone()) {
            return Ok(snapshot);
        }
        let (index, totals) = self.survey(&header).await?;
        let root = Arc::new(Root { index: Some(index), totals: Some(totals), ..Root::clone(&header.root) });
        if root.edit.is_none() {
            self.cache.mark_sound(header.id);
        }
        Ok(Snapshot::indexed(Header { id: header.id, root }).expect("the root has an index now"))
    }

    async fn survey(&self, header: &Header) -> Result<(Index, Totals), SnapshotError> {
        let mut survey = Survey::new(header.folders(), header.root.edit.is_none());
        let survey_memory = self.charge();
        let summary_memory = self.charge();
        let mut summaries = Vec::new();

        let mut pages = self.pages(header, (0..header.root.pages.len()).collect()).await?;
        while let Some(page) = pages.try_next().await? {
            survey_memory.raise_to(survey.memory_with(&page)).await?;
            summary_memory.add(page.item(0).0.len() as u64).await?;
            survey.add(&page)?;
            summaries.push(PageSummary::of(&page));
            tokio::task::yield_now().await;
        }

        // A page from the cache was checked against another root's packs.
        if !survey.pack_use.used().all(|(pack, _)| header.root.packs.contains_key(&pack)) {
            return Err(Malformed::Chunk.into());
        }
        let pack_use = header.root.packs.keys().map(|pack| survey.pack_use.of(pack)).collect();
        Ok((Index { pages: summaries, pack_use }, survey.totals))
    }

    /// Streams the pages with these numbers. None is empty. The stream reserves what it reads ahead.
    pub(super) async fn pages(&self, header: &Header, numbers: Vec<usize>) -> Result<Pages, SnapshotError> {
        let chunks: Vec<_> = numbers.iter().map(|number| header.root.pages[*number]).collect();
        let bytes = total_length(&chunks);
        let largest = chunks.iter().map(|chunk| u64::from(chunk.length)).max().unwrap_or(0);
        let memory = self.charged(3 * (bytes - largest).min(2 * BATCH_BYTES) + 3 * largest).await?;

        let reader = PageReader { store: self.clone(), header: header.clone(), caches: bytes <= MAX_CACHED_BYTES };
        let store = self.clone();
        let found = stream::iter(batches(chunks, BATCH_BYTES)).map(move |batch| store.clone().find_pages(batch));
        let found = found.buffered(3).map_ok(|batch| stream::iter(batch).map(Ok)).try_flatten();

        let pages = found.zip(stream::iter(numbers)).map(move |(found, number): (Result<_, SnapshotError>, _)| {
            let _ = &memory;
            Ok(reader.checked(number, found?)?)
        });
        Ok(pages.boxed())
    }

    async fn find_pages(self, chunks: Vec<Chunk>) -> Result<Vec<FoundPage>, SnapshotError> {
        let cached: Vec<_> = chunks.iter().map(|chunk| self.cache.page(*chunk)).collect();
        let missing: Vec<_> =
            chunks.iter().zip(&cached).filter(|(_, page)| page.is_none()).map(|(at, _)| *at).collect();
        let read = if missing.is_empty() {
            Vec::new()
        } else {
            // A task of its own goes on reading while the consumer is busy.
            AbortOnDropHandle::new(tokio::spawn(self.read_batch(missing))).await.expect("reading does not panic")?
        };

        let mut read = read.into_iter().map(FoundPage::Read);
        Ok(cached.into_iter().filter_map(|page| page.map(FoundPage::Cached).or_else(|| read.next())).collect())
    }

    /// Returns the snapshot's sequence number, or `None` if its root is neither in the cache nor in the bucket.
    pub async fn sequence(&self, id: SnapshotId) -> Result<Option<u64>, SnapshotError> {
        if let Some(header) = self.cached_header(id) {
            return Ok(Some(header.root.sequence));
        }
        Ok(self.find_root(id).await?.map(|root| root.sequence))
    }

    /// Returns whether the bucket has the snapshot's root and all its packs. A bucket that is being copied may not.
    pub async fn has_all_of(&self, id: SnapshotId) -> Result<bool, SnapshotError> {
        let Some(root) = self.find_root(id).await? else { return Ok(false) };

        let reads = stream::iter(root.packs).map(|(pack, size)| async move {
            let last_byte = u64::from(size).saturating_sub(1)..u64::from(size);
            self.get(self.pack_key(pack), Some(last_byte)).await.map(|found| found.is_some())
        });
        reads.buffer_unordered(4).try_all(async |is_there| is_there).await
    }
}

enum FoundPage {
    Cached(Arc<Page>),
    Read(bytes::Bytes),
}

struct PageReader {
    store: Store,
    header: Header,
    caches: bool,
}

impl PageReader {
    fn checked(&self, number: usize, found: FoundPage) -> Result<Arc<Page>, Malformed> {
        let page = match found {
            FoundPage::Cached(page) => page,
            FoundPage::Read(bytes) => self.parse(number, &bytes)?,
        };
        if let Some(index) = &self.header.root.index {
            index.check_place(number, &page)?;
        }
        Ok(page)
    }

    fn parse(&self, number: usize, bytes: &[u8]) -> Result<Arc<Page>, Malformed> {
        let root = &self.header.root;
        let folders = self.header.folders();
        let check = |path: &[u8], entry: &Entry| {
            if !folders.is_valid(path) {
                return Err(Malformed::Path);
            }
            if entry.chunks().iter().all(|chunk| root.covers(chunk)) { Ok(()) } else { Err(Malformed::Chunk) }
        };

        let page = Arc::new(Page::parse(bytes, check)?);
        if self.caches {
            self.store.cache.put_page(root.pages[number], page.clone());
        }
        Ok(page)
    }
}
