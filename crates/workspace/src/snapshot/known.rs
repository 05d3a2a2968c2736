//! The chunks that a draft need not store again, and that a pod may name by their hashes.

use std::collections::{BTreeMap, HashSet};

use futures::TryStreamExt;

use super::entry::Chunk;
use super::error::SnapshotError;
use super::id::{Digest, PackId};
use super::manifest::Manifest;
use super::memory::Charge;
use super::store::Store;

/// A chunk takes this much memory in the table.
pub const CHUNK_MEMORY: u64 = 90;

pub struct KnownChunks {
    /// The value is a chunk's pack, offset and length. A hash table would briefly take thrice its memory as it grows.
    places: BTreeMap<Digest, (PackId, u32, u32)>,
    /// The numbers of the base's pages whose chunks are in the table.
    searched: HashSet<usize>,
    memory: Charge,
}

impl KnownChunks {
    pub fn new(store: &Store) -> Self {
        Self { places: BTreeMap::new(), searched: HashSet::new(), memory: store.charge() }
    }

    pub fn get(&self, digest: Digest) -> Option<Chunk> {
        let &(pack, offset, length) = self.places.get(&digest)?;
        Some(Chunk { digest, pack, offset, length })
    }

    pub async fn add(&mut self, chunks: &[Chunk]) -> Result<(), SnapshotError> {
        self.memory.raise_to(CHUNK_MEMORY * (self.places.len() + chunks.len()) as u64).await?;
        for chunk in chunks {
            self.places.entry(chunk.digest).or_insert((chunk.pack, chunk.offset, chunk.length));
        }
        Ok(())
    }

    /// Looks in the stored snapshot too. Content that was moved is in a page that was edited, so those are read first.
    pub async fn search(&mut self, digest: Digest, manifest: &Manifest) -> Result<Option<Chunk>, SnapshotError> {
        if self.get(digest).is_none() {
            self.add_pages(manifest, manifest.replaced().to_vec()).await?;
        }
        if self.get(digest).is_none() {
            self.add_pages(manifest, manifest.kept().collect()).await?;
        }
        Ok(self.get(digest))
    }

    async fn add_pages(&mut self, manifest: &Manifest, mut numbers: Vec<usize>) -> Result<(), SnapshotError> {
        numbers.retain(|number| self.searched.insert(*number));
        let mut pages = manifest.store.pages(&manifest.snapshot, numbers).await?;
        while let Some(page) = pages.try_next().await? {
            for at in 0..page.len() {
                self.add(page.item(at).1.decode().chunks()).await?;
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}
