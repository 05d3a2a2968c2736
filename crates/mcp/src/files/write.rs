//! `write_file` and `edit_file`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rmcp::model::CallToolResult;
use sandboxrun_client::workspace::{Applied, Change, Listing, WriteError, WriteParams, offload};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::content::{open, stat, whole};
use crate::edit::replacement::{MAX_FILE, Replacement};
use crate::tools::Tools;

/// Few edits are made at once, because one can make a small file large, and its memory is reserved only afterwards.
static EDITING: Semaphore = Semaphore::const_new(2);
/// Limit: How often MCP makes an edit anew because another write changed the file first.
const MAX_EDIT_TRIES: u64 = 32;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct WriteFile {
    /// Relative to /work. Missing folders are made.
    path: String,
    /// The whole content.
    text: String,
    /// The name that an earlier result gave. Leave it out only in the first call, which makes the workspace.
    workspace: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EditFile {
    /// Relative to /work.
    path: String,
    /// The exact text to replace. It must occur once, unless replaceAll is set.
    old_text: String,
    /// What takes its place.
    new_text: String,
    /// Replaces every occurrence.
    #[serde(default)]
    replace_all: bool,
    /// The name that an earlier result gave.
    workspace: Option<String>,
}

impl Tools {
    pub async fn write_file(&self, request: WriteFile) -> Result<CallToolResult> {
        let workspace = self.workspace_or_new(request.workspace).await?;
        let bytes = request.text.len();

        let change = Change::File(WriteParams { path: request.path, ..WriteParams::default() });
        let applied = self.client.change_with(&workspace, change, request.text.into()).await?;
        Ok(reply(json!({"workspace": workspace, "bytes": bytes}), applied))
    }

    /// If another write changes the file first, the edit is made again on the new content.
    pub async fn edit_file(&self, request: EditFile) -> Result<CallToolResult> {
        let workspace = self.workspace(request.workspace).await?;
        let path = request.path;
        let replacement =
            Arc::new(Replacement { old: request.old_text, new: request.new_text, all: request.replace_all });

        let mut found = stat(&self.client, &workspace, &path).await?;
        for tries in 1..=MAX_EDIT_TRIES {
            let refusal = match self.edit_once(&workspace, &path, &found, replacement.clone()).await {
                Err(error) if matches!(error.downcast_ref(), Some(WriteError::Refused(_))) => error,
                outcome => return outcome,
            };

            // Edits that were refused together would otherwise collide again.
            tokio::time::sleep(Duration::from_millis(rand::random_range(0..50 * tries))).await;

            // If the file is unchanged, the write was refused for another reason, which a retry would not mend.
            let current = stat(&self.client, &workspace, &path).await?;
            if current.entry.version == found.entry.version {
                return Err(refusal);
            }
            found = current;
        }
        bail!("other writes keep changing {path:?}, so the edit was not made; try again")
    }

    async fn edit_once(
        &self,
        workspace: &str,
        path: &str,
        found: &Listing,
        replacement: Arc<Replacement>,
    ) -> Result<CallToolResult> {
        ensure!(found.entry.size <= MAX_FILE as u64, "{path:?} is over 16 MiB; use run_command on it");
        let content = open(&self.client, workspace, path, found).await?;
        let bytes = whole(content, found.entry.size).await?;

        let permit = EDITING.acquire().await?;
        let (edited, replacements) = offload(async move { replacement.apply(&bytes) }).await??;
        drop(permit);

        let params = WriteParams { path: path.into(), mode: None, if_version: found.entry.version.clone() };
        let applied = self.client.change_with(workspace, Change::File(params), edited.into()).await?;
        Ok(reply(json!({"workspace": workspace, "replacements": replacements}), applied))
    }
}

fn reply(mut fields: Value, applied: Applied) -> CallToolResult {
    if let Some(note) = applied.note {
        fields["note"] = note.into();
    }
    CallToolResult::structured(fields)
}
