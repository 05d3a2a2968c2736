//! Reads one file of a workspace.

use anyhow::Result;
use futures::TryStreamExt;
use sandboxrun_client::workspace::{EntriesParams, Listing, Query, ReadParams};
use sandboxrun_client::{Client, Content};

pub async fn stat(client: &Client, workspace: &str, path: &str) -> Result<Listing> {
    client.list_files(workspace, EntriesParams { path: path.into(), ..EntriesParams::default() }).await
}

/// Reads from the snapshot in which the file was `found`, so the content has that size and that version.
pub async fn open(client: &Client, workspace: &str, path: &str, found: &Listing) -> Result<Content> {
    let params = ReadParams { path: path.into(), snapshot: Some(found.snapshot.clone()) };
    client.query(workspace, Query::File(params)).await
}

pub async fn whole(mut content: Content, size: u64) -> Result<Vec<u8>> {
    let mut all = Vec::with_capacity(size.try_into()?);
    while let Some(bytes) = content.try_next().await.map_err(anyhow::Error::msg)? {
        all.extend_from_slice(&bytes);
    }
    Ok(all)
}
