//! Copies a draft's content out of the packs that `compaction.rs` chooses.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};

use super::compaction;
use super::draft::Draft;
use super::entry::{Chunk, Entry, Kind};
use super::error::{Malformed, SnapshotError};
use super::id::PackId;
use super::index::PackUse;
use super::memory::{Charge, NARROW_READ_MEMORY};

/// One snapshot rewrites about this many bytes of pages to free packs, and leaves the rest to the next.
const MAX_REWRITTEN_BYTES: u64 = 16 << 20;

impl Draft {
    pub(super) async fn compact(&mut self, pack_use: &mut PackUse) -> Result<(), SnapshotError> {
        let mut with_pages = pack_use.clone();
        with_pages.add(&self.kept_pages());
        let mut left = compaction::sparse_packs(&with_pages, &self.packs);
        if left.iter().any(|pack| pack_use.of(pack) > 0) {
            Box::pin(self.copy_content_out_of(&left, pack_use)).await?;
        }

        left.extend(compaction::scattered_page_packs(&self.kept_pages()));
        let mut bytes = 0;
        let mut numbers: Vec<_> = self.manifest.kept().collect();
        numbers.retain(|number| {
            let page = self.base.root.pages[*number];
            let is_chosen = left.contains(&page.pack) && bytes < MAX_REWRITTEN_BYTES;
            bytes += if is_chosen { u64::from(page.length) } else { 0 };
            is_chosen
        });
        self.manifest.detach(numbers).await
    }

    fn kept_pages(&self) -> Vec<Chunk> {
        self.manifest.kept().map(|number| self.base.root.pages[number]).collect()
    }

    async fn copy_content_out_of(&mut self, packs: &HashSet<PackId>, used: &mut PackUse) -> Result<(), SnapshotError> {
        let memory = self.store.charged(NARROW_READ_MEMORY).await?;
        let files = self.files_in(packs, &memory).await?;

        let mut chunks: Vec<_> = files.iter().flat_map(|(_, entry)| entry.chunks()).copied().collect();
        let mut seen = HashSet::new();
        chunks.retain(|chunk| packs.contains(&chunk.pack) && seen.insert(chunk.digest));
        let mut content = self.store.read_narrowly(chunks.clone());
        for chunk in chunks {
            let bytes = content.try_next().await?.ok_or(Malformed::Content)?;
            let copy = self.packer.add(chunk.digest, &bytes).await?;
            self.known.add(&[copy]).await?;
        }

        for (path, mut entry) in files {
            used.subtract(entry.chunks())?;
            if let Kind::File(file) = &mut entry.kind {
                for chunk in file.chunks.iter_mut().filter(|chunk| packs.contains(&chunk.pack)) {
                    let copy = self.known.get(chunk.digest).filter(|copy| copy.length == chunk.length);
                    *chunk = copy.ok_or(Malformed::Chunk)?;
                }
            }
            used.add(entry.chunks());
            self.manifest.insert(&path, &entry).await?;
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// No index says which pages refer to a pack, so all are read. That is rare, as it takes many changes to waste packs.
    async fn files_in(&self, packs: &HashSet<PackId>, memory: &Charge) -> Result<Vec<(Vec<u8>, Entry)>, SnapshotError> {
        let kept = self.store.pages(&self.base, self.manifest.kept().collect()).await?;
        let mut pages = stream::iter(self.manifest.edited()).map(Ok).chain(kept);

        let mut files = Vec::new();
        let mut page_bytes = 0;
        while page_bytes < MAX_REWRITTEN_BYTES
            && let Some(page) = pages.try_next().await?
        {
            let before = files.len();
            for at in 0..page.len() {
                let (path, encoded) = page.item(at);
                let entry = encoded.decode();
                if entry.chunks().iter().any(|chunk| packs.contains(&chunk.pack)) {
                    memory.add(path.len() as u64 + 2 * encoded.memory()).await?;
                    files.push((path.to_vec(), entry));
                }
            }
            page_bytes += if files.len() > before { page.bytes().len() as u64 } else { 0 };
            tokio::task::yield_now().await;
        }
        Ok(files)
    }
}
