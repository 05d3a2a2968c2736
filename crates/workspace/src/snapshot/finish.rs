//! Checks a draft, and stores the pages that it has edited and a new root.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::TryStreamExt;

use super::audit::{Audit, ChangeCounts};
use super::cutter::Cutter;
use super::draft::Draft;
use super::entry::Chunk;
use super::error::{Malformed, SnapshotError};
use super::header::{Header, Snapshot};
use super::id::{Digest, SnapshotId};
use super::index::{Index, PackUse, PageSummary};
use super::known::KnownChunks;
use super::load::MAX_CACHED_BYTES;
use super::manifest::Leaf;
use super::page::{Page, SPLIT_BYTES};
use super::root::{Edit, MAX_ROOT, Root};
use super::survey::{Survey, Totals};

/// A page takes at least this many bytes in a root, beside its first path.
const PAGE_BYTES_IN_ROOT: u64 = 128;

pub struct Finished {
    /// If nothing differs from the base, this is the base.
    pub snapshot: Snapshot,
    pub counts: ChangeCounts,
}

/// The pages of the new snapshot so far.
#[derive(Default)]
struct PageList {
    chunks: Vec<Chunk>,
    summaries: Vec<PageSummary>,
    bytes: u64,
    written_bytes: u64,
    root_bytes: u64,
    /// New pages count against the owner's quota.
    is_charged: bool,
}

impl PageList {
    fn push(&mut self, chunk: Chunk, summary: PageSummary) -> Result<(), SnapshotError> {
        self.bytes += u64::from(chunk.length);
        self.root_bytes += PAGE_BYTES_IN_ROOT + summary.first_path.len() as u64;
        self.chunks.push(chunk);
        self.summaries.push(summary);
        if self.root_bytes > MAX_ROOT { Err(SnapshotError::ManifestTooLarge) } else { Ok(()) }
    }
}

impl Draft {
    /// Stores the draft as a whole snapshot.
    pub async fn finish(self) -> Result<Finished, SnapshotError> {
        Box::pin(self.write_whole()).await
    }

    /// Stores the entries as a change that the controller applies later. The draft must have started with no entries.
    pub(crate) async fn stage(self, edit: Edit) -> Result<SnapshotId, SnapshotError> {
        Box::pin(self.write_staged(edit)).await
    }

    async fn write_staged(mut self, edit: Edit) -> Result<SnapshotId, SnapshotError> {
        self.known = KnownChunks::new(&self.store);
        let mut survey = Survey::new(self.manifest.folders.clone(), false);
        let memory = self.store.charge();
        for page in self.manifest.edited() {
            memory.raise_to(survey.memory_with(&page)).await?;
            survey.add(&page)?;
            tokio::task::yield_now().await;
        }
        self.check_limits(survey.totals)?;

        let pages = self.write_pages(true).await?;
        Ok(self.write_root(pages, survey.totals, &survey.pack_use, Some(edit)).await?.id)
    }

    async fn write_whole(mut self) -> Result<Finished, SnapshotError> {
        self.known = KnownChunks::new(&self.store);
        let Audit { totals, mut pack_use, counts, has_changes } = Audit::of(&self.manifest).await?;
        if !has_changes && self.has_history_of_base() {
            return Ok(Finished { snapshot: self.base, counts });
        }
        self.check_limits(totals)?;
        self.compact(&mut pack_use).await?;

        // The pages of a snapshot that shrinks are free, so that a caller with no room left can still delete files.
        let shrinks = totals.bytes < self.base.totals.bytes || totals.entries < self.base.totals.entries;
        let pages = self.write_pages(!shrinks).await?;

        let cache = self.store.cache.clone();
        let is_sound = cache.is_sound(self.base.id);
        let snapshot = self.write_root(pages, totals, &pack_use, None).await?;
        cache.put_root(snapshot.id, snapshot.root.clone());
        if is_sound {
            cache.mark_sound(snapshot.id);
        }
        Ok(Finished { snapshot, counts })
    }

    fn has_history_of_base(&self) -> bool {
        let baseline = self.baseline.map(|baseline| baseline.id(self.base.id));
        self.image == self.base.root.image && self.previous.is_none() && baseline == self.base.baseline()
    }

    /// A workspace that is past a lowered limit can still shrink.
    fn check_limits(&self, totals: Totals) -> Result<(), SnapshotError> {
        if totals.bytes > self.limits.bytes.max(self.base.totals.bytes) {
            return Err(SnapshotError::TooLarge(self.limits.bytes));
        }
        if totals.entries > self.limits.entries.max(self.base.totals.entries) {
            return Err(SnapshotError::TooMany(self.limits.entries));
        }
        Ok(())
    }

    async fn write_pages(&mut self, is_charged: bool) -> Result<PageList, SnapshotError> {
        let mut list = PageList { is_charged, ..PageList::default() };
        let mut cutter = Cutter::default();
        for leaf in self.manifest.take_leaves() {
            if let Some(number) = leaf.stored {
                let chunk = self.base.root.pages[number];
                if !cutter.has_short_rest() || chunk.length as usize >= SPLIT_BYTES {
                    self.write_page(&mut list, cutter.take_rest()).await?;
                    list.push(chunk, self.base.index().pages[number].clone())?;
                    continue;
                }
            }

            let page = self.page_of(leaf).await?;
            for at in 0..page.len() {
                for complete in cutter.push(page.item(at)) {
                    self.write_page(&mut list, Some(complete)).await?;
                }
            }
            tokio::task::yield_now().await;
        }
        self.write_page(&mut list, cutter.take_rest()).await?;
        self.check_manifest_bytes(list.bytes)?;
        Ok(list)
    }

    async fn page_of(&self, leaf: Leaf) -> Result<Arc<Page>, SnapshotError> {
        if let Some(page) = leaf.page.into_inner() {
            return Ok(page);
        }
        let mut pages = self.store.pages(&self.base, leaf.stored.into_iter().collect()).await?;
        Ok(pages.try_next().await?.ok_or(Malformed::Content)?)
    }

    async fn write_page(&mut self, list: &mut PageList, page: Option<Page>) -> Result<(), SnapshotError> {
        let Some(page) = page else { return Ok(()) };
        if list.is_charged {
            self.packer.charge(page.bytes().len()).await?;
        }
        let chunk = self.packer.add(Digest::of(page.bytes()), page.bytes()).await?;
        list.push(chunk, PageSummary::of(&page))?;

        list.written_bytes += u64::from(chunk.length);
        if list.written_bytes <= MAX_CACHED_BYTES {
            self.store.cache.put_page(chunk, Arc::new(page));
        }
        Ok(())
    }

    async fn write_root(
        mut self,
        pages: PageList,
        totals: Totals,
        pack_use: &PackUse,
        edit: Option<Edit>,
    ) -> Result<Snapshot, SnapshotError> {
        self.packer.close().await?;
        self.packs.extend(&self.packer.closed);
        let mut packs = BTreeMap::new();
        for pack in pack_use.used().map(|(pack, _)| pack).chain(pages.chunks.iter().map(|page| page.pack)) {
            packs.insert(pack, *self.packs.get(&pack).ok_or(Malformed::Chunk)?);
        }

        let index = Index { pages: pages.summaries, pack_use: packs.keys().map(|pack| pack_use.of(pack)).collect() };
        let mut root = Root {
            previous: self.previous,
            pages: pages.chunks,
            packs,
            edit,
            baseline: self.baseline,
            entries: Some(totals.entries),
            totals: Some(totals),
            index: Some(index),
            ..Root::after(&self.base, self.image, self.store.installation.clone())
        };
        // The first snapshot of an image has nothing to go back to.
        root.parent.take_if(|_| root.image != self.base.root.image);

        // The root and the last pack can be stored at once, because nothing refers to the root until both are there.
        let ((), id) = tokio::try_join!(self.packer.wait_for_upload(), self.store.put_root(&root))?;
        self.packer.keep();
        Ok(Snapshot::indexed(Header { id, root: Arc::new(root) }).expect("the root has an index"))
    }
}
