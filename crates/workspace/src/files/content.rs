//! Reads and stores the content of whole files.

use futures::TryStreamExt;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::error::FileError;
use crate::snapshot::{CHUNK, Chunk, Draft, Entry, SnapshotError, Store};

/// A stream of bytes. An error is a message with the cause and the remedy.
pub type Content = sandboxrun_storage::Content<String>;

/// A stream with one item for each chunk that was asked of the store.
pub type ChunkStream = sandboxrun_storage::Content<SnapshotError>;

/// Takes the content of `entry` from a stream that has the chunks of several files, one file after the other.
pub async fn next_file(chunks: &mut ChunkStream, entry: &Entry) -> Result<Vec<u8>, SnapshotError> {
    let mut bytes = Vec::new();
    for _ in entry.chunks() {
        bytes.extend(chunks.try_next().await?.unwrap_or_default());
    }
    Ok(bytes)
}

/// Refuses files that have more than `max_bytes` in all. `what` names them in that error.
pub async fn read_files(store: &Store, files: &[Entry], max_bytes: u64, what: &str) -> Result<Vec<Vec<u8>>, FileError> {
    let total: u64 = files.iter().map(Entry::size).sum();
    if total > max_bytes {
        let message = format!("the workspace has over {} MiB of {what}; remove some", max_bytes >> 20);
        return Err(FileError::Invalid(message));
    }

    let mut chunks = store.read(files.iter().flat_map(Entry::chunks).copied().collect());
    let mut contents = Vec::new();
    for entry in files {
        contents.push(next_file(&mut chunks, entry).await?);
    }
    Ok(contents)
}

pub async fn store_file(draft: &mut Draft, mut content: impl AsyncRead + Unpin) -> Result<Vec<Chunk>, FileError> {
    let mut chunks = Vec::new();
    let mut bytes = Vec::with_capacity(CHUNK);
    loop {
        bytes.clear();
        match (&mut content).take(CHUNK as u64).read_to_end(&mut bytes).await {
            Ok(0) => return Ok(chunks),
            Ok(_) => chunks.push(draft.chunk(&bytes).await?),
            Err(error) => return Err(FileError::Body(error.to_string())),
        }
    }
}
