//! Reads the answers that a workspace gives as JSON.

use anyhow::Result;
use futures::TryStreamExt;
use sandboxrun_workspace::files::{Changes, Content};
use serde::de::DeserializeOwned;

pub async fn read_json<T: DeserializeOwned>(content: Content) -> Result<T> {
    let bytes = content.map_ok(Vec::from).try_concat().await.map_err(anyhow::Error::msg)?;
    Ok(serde_json::from_slice(&bytes)?)
}

pub async fn read_changes(content: Content) -> Result<Changes> {
    read_json(content).await
}
