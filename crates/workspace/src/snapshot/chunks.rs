//! Reads chunks from their packs with few requests, and checks each one against its hash.

use std::collections::HashMap;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use sandboxrun_storage::Content;
use tokio_util::task::AbortOnDropHandle;

use super::entry::{Chunk, total_length};
use super::error::{Malformed, SnapshotError};
use super::id::Digest;
use super::memory::NARROW_BATCH;
use super::root::PACK;
use super::store::Store;

/// Chunks this close to each other in a pack are read with one request.
const MAX_GAP: u64 = 128 << 10;

/// A chunk is looked up by its hash and its length, because a forged chunk could claim another's hash.
type ChunkKey = (Digest, u32);

fn key_of(chunk: &Chunk) -> ChunkKey {
    (chunk.digest, chunk.length)
}

impl Store {
    /// Streams the bytes of each chunk, in order. The stream holds about three packs at a time.
    pub fn read(&self, chunks: Vec<Chunk>) -> Content<SnapshotError> {
        self.read_ahead(chunks, PACK as u64, 2)
    }

    /// Works like [`Store::read`], but holds only `NARROW_READ_MEMORY`, which suits a reader that may be slow.
    pub fn read_narrowly(&self, chunks: Vec<Chunk>) -> Content<SnapshotError> {
        self.read_ahead(chunks, NARROW_BATCH, 3)
    }

    fn read_ahead(&self, chunks: Vec<Chunk>, batch_bytes: u64, batches_ahead: usize) -> Content<SnapshotError> {
        let store = self.clone();
        // Each batch is read by a task of its own, so that reading goes on while the consumer is busy.
        let tasks = stream::iter(batches(chunks, batch_bytes))
            .map(move |batch| AbortOnDropHandle::new(tokio::spawn(store.clone().read_batch(batch))));
        let read = tasks.buffered(batches_ahead).map(|joined| joined.expect("reading does not panic"));
        read.map_ok(|batch| stream::iter(batch).map(Ok)).try_flatten().boxed()
    }

    pub(super) async fn read_batch(self, chunks: Vec<Chunk>) -> Result<Vec<Bytes>, SnapshotError> {
        let mut sorted = chunks.clone();
        sorted.sort_by_key(|chunk| (chunk.pack, chunk.offset, chunk.length));
        sorted.dedup();

        let are_near = |a: &Chunk, b: &Chunk| a.pack == b.pack && u64::from(b.offset) <= a.end() + MAX_GAP;
        let requests: Vec<_> = sorted.chunk_by(are_near).map(|neighbours| self.read_range(neighbours)).collect();
        let found: Vec<_> = stream::iter(requests).buffer_unordered(4).try_concat().await?;

        let found: HashMap<_, _> = found.into_iter().collect();
        Ok(chunks.iter().map(|chunk| found[&key_of(chunk)].clone()).collect())
    }

    /// Reads `chunks` with one request. They must lie in one pack, sorted by their offsets.
    async fn read_range(&self, chunks: &[Chunk]) -> Result<Vec<(ChunkKey, Bytes)>, SnapshotError> {
        let first = chunks[0];
        let end = chunks.iter().map(Chunk::end).max().unwrap_or_default();
        let range = self.get(self.pack_key(first.pack), Some(first.offset.into()..end)).await?;
        let range = range.ok_or(Malformed::Content)?;

        // A slice keeps the whole range in memory, so chunks are copied out of a range that is mostly gaps.
        let is_dense = total_length(chunks) * 2 > range.len() as u64;
        let mut found = Vec::with_capacity(chunks.len());
        for chunk in chunks {
            let start = (chunk.offset - first.offset) as usize;
            let bytes = range.get(start..start + chunk.length as usize).ok_or(Malformed::Content)?;
            if Digest::of(bytes) != chunk.digest {
                return Err(Malformed::Content.into());
            }
            let bytes = if is_dense { range.slice_ref(bytes) } else { Bytes::copy_from_slice(bytes) };
            found.push((key_of(chunk), bytes));
        }
        Ok(found)
    }
}

/// Cuts `chunks` into batches. Each batch ends with the chunk that takes it to `bytes`.
pub fn batches(chunks: Vec<Chunk>, bytes: u64) -> impl Iterator<Item = Vec<Chunk>> {
    let mut chunks = chunks.into_iter();
    std::iter::from_fn(move || {
        let mut batch = Vec::new();
        let mut size = 0;
        while size < bytes
            && let Some(chunk) = chunks.next()
        {
            size += u64::from(chunk.length);
            batch.push(chunk);
        }
        (!batch.is_empty()).then_some(batch)
    })
}
