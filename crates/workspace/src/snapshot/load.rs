//! Loads snapshots from the bucket, and checks them.

use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::chunks::batches;
use super::entry::Chunk;
use super::error::{Malformed, SnapshotError};
use super::header::{Header, Snapshot};
use super::id::SnapshotId;
use super::manifest::Manifest;
use super::store::Store;

/// One part of a manifest is made of about this many bytes of pages.
const PART_BYTES: u64 = 128 << 10;

impl Store {
    pub async fn header(&self, id: SnapshotId) -> Result<Header, SnapshotError> {
        Ok(Header { id, root: Arc::new(self.root(id).await?), loaded: None })
    }

    /// Loads a whole snapshot. The id of a staged change counts as missing.
    pub async fn load(&self, id: SnapshotId) -> Result<Snapshot, SnapshotError> {
        self.read_snapshot(&self.header(id).await?).await
    }

    /// Works like [`Store::load`], for a caller that has read the header first.
    pub async fn load_from(&self, header: Header) -> Result<Arc<Snapshot>, SnapshotError> {
        match header.loaded {
            Some(snapshot) => Ok(snapshot),
            None => self.read_snapshot(&header).await.map(Arc::new),
        }
    }

    /// Streams the manifest in order, a few pages at a time. An entry is not checked against those of other parts, so
    /// the snapshot must have been loaded whole once before.
    pub fn parts<'a>(&'a self, header: &'a Header) -> impl Stream<Item = Result<Manifest, SnapshotError>> + 'a {
        stream::iter(batches(header.root.pages.clone(), PART_BYTES)).then(move |pages| async move {
            let part = self.read_pages(header, pages).await?;
            part.check(false)?;
            Ok(part)
        })
    }

    /// Returns the snapshot's sequence number, or `None` if the bucket lacks its root.
    pub async fn sequence(&self, id: SnapshotId) -> Result<Option<u64>, SnapshotError> {
        Ok(self.find_root(id).await?.map(|root| root.sequence))
    }

    /// Returns whether the bucket has the snapshot's root and all its packs. A bucket that is being copied may not.
    pub async fn has_all_of(&self, id: SnapshotId) -> Result<bool, SnapshotError> {
        let Some(root) = self.find_root(id).await? else { return Ok(false) };

        let mut reads = Vec::new();
        for (pack, size) in root.packs {
            let last_byte = u64::from(size).saturating_sub(1)..u64::from(size);
            reads.push(self.get(self.pack_key(pack), Some(last_byte)));
        }
        let found: Vec<_> = stream::iter(reads).buffer_unordered(4).try_collect().await?;
        Ok(found.iter().all(Option::is_some))
    }

    async fn read_snapshot(&self, header: &Header) -> Result<Snapshot, SnapshotError> {
        if header.root.edit.is_some() {
            return Err(SnapshotError::Missing(header.id));
        }
        self.read_entries(header).await
    }

    /// Reads the entries of a whole snapshot or of a staged change.
    pub(super) async fn read_entries(&self, header: &Header) -> Result<Snapshot, SnapshotError> {
        let manifest = self.read_pages(header, header.root.pages.clone()).await?;
        let is_whole = header.root.edit.is_none();
        let (manifest, totals) = manifest.checked(is_whole).await?;
        Ok(Snapshot { id: header.id, manifest, totals, root: header.root.clone() })
    }

    async fn read_pages(&self, header: &Header, pages: Vec<Chunk>) -> Result<Manifest, SnapshotError> {
        let max_entries = header.max_entries();
        let mut manifest = Manifest::default();
        let mut pages = self.read_narrowly(pages);
        while let Some(page) = pages.try_next().await? {
            manifest.parse_page(&page)?;
            if manifest.0.len() as u64 > max_entries {
                return Err(Malformed::Syntax.into());
            }
            tokio::task::yield_now().await;
        }

        if !manifest.chunks().all(|chunk| header.root.covers(chunk)) {
            return Err(Malformed::Chunk.into());
        }
        Ok(manifest)
    }
}
