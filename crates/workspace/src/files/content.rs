//! Reads whole files of a snapshot.

use crate::snapshot::{Entry, SnapshotError, Store};
use futures::TryStreamExt;
use sandboxrun_storage::Content;

use super::FileError;

/// The next file of a stream of several files' chunks.
pub async fn next_file(content: &mut Content<SnapshotError>, entry: &Entry) -> Result<Vec<u8>, SnapshotError> {
    let mut bytes = Vec::new();
    for _ in entry.chunks() {
        bytes.extend(content.try_next().await?.unwrap_or_default());
    }
    Ok(bytes)
}

/// Refuses files that have more than `most` bytes in all. `what` names them in that error.
pub async fn read_files(store: &Store, files: &[&Entry], most: u64, what: &str) -> Result<Vec<Vec<u8>>, FileError> {
    if files.iter().map(|entry| entry.size()).sum::<u64>() > most {
        return Err(FileError::Invalid(format!("the workspace has over {} MiB of {what}; remove some", most >> 20)));
    }
    let mut content = store.read(files.iter().flat_map(|entry| entry.chunks()).copied().collect());
    let mut all = Vec::new();
    for entry in files {
        all.push(next_file(&mut content, entry).await?);
    }
    Ok(all)
}
