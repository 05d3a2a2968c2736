//! `read_file`, which gives a page of text or a picture.

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use rmcp::model::CallToolResult;
use sandboxrun_client::Content;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::content::{open, stat, whole};
use super::page::TextPage;
use crate::edit::replacement::MAX_FILE;
use crate::pictures;
use crate::reply::files::FileReply;
use crate::tools::Tools;

/// In base64, a picture of this size still fits in a reply.
const PICTURE_BYTES: usize = 600_000;
/// The signature of a PNG or a JPEG lies within this many bytes.
const SIGNATURE_BYTES: usize = 8;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ReadFile {
    /// Relative to /work.
    path: String,
    /// The name that an earlier result gave.
    workspace: Option<String>,
    /// The first line to give, from 1.
    start_line: Option<usize>,
    /// The first character of that line to give, from 1. It is for the rest of a very long line.
    start_column: Option<usize>,
    /// How many lines to give. Default: as many as fit.
    lines: Option<usize>,
}

impl Tools {
    pub async fn read_file(&self, request: ReadFile) -> Result<CallToolResult> {
        let workspace = self.workspace(request.workspace).await?;
        let found = stat(&self.client, &workspace, &request.path).await?;
        let content = open(&self.client, &workspace, &request.path, &found).await?;

        let (media_type, content) = with_media_type(content).await?;
        if media_type.is_some_and(pictures::can_show) {
            return self.read_picture(&workspace, content, found.entry.size).await;
        }

        let mut page = TextPage::new(request.start_line, request.start_column, request.lines);
        page.fill(content).await?;
        ensure!(
            !page.is_binary(),
            "{:?} is not text, or is UTF-16 with no byte order mark; use run_command on it",
            request.path
        );
        Ok(page.reply(&workspace).into_result())
    }

    async fn read_picture(&self, workspace: &str, content: Content, size: u64) -> Result<CallToolResult> {
        ensure!(size <= MAX_FILE as u64, "the picture is over 16 MiB; scale it down with run_command");
        let picture = pictures::scale(whole(content, size).await?, PICTURE_BYTES, self.budget.as_ref()).await?;

        let reply = FileReply { workspace, truncated: picture.is_scaled, notes: Vec::new(), untrusted: json!({}) };
        let mut result = reply.into_result();
        result.content.push(pictures::content_block(picture));
        Ok(result)
    }
}

/// Gives the media type that the first bytes show, and the content with those bytes put back.
async fn with_media_type(content: Content) -> Result<(Option<&'static str>, Content)> {
    let mut rest = content.fuse();
    let mut head = Vec::new();
    while head.len() < SIGNATURE_BYTES
        && let Some(bytes) = rest.try_next().await.map_err(anyhow::Error::msg)?
    {
        head.extend(bytes);
    }

    let media_type = infer::get(&head[..head.len().min(SIGNATURE_BYTES)]).map(|kind| kind.mime_type());
    Ok((media_type, stream::iter([Ok(head.into())]).chain(rest).boxed()))
}
