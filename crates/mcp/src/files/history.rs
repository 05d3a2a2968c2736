//! `diff_files` and `undo`, which show and undo changes to the workspace.

use anyhow::Result;
use rmcp::model::CallToolResult;
use sandboxrun_client::workspace::{DiffParams, Query};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::page::TextPage;
use crate::reply::files::{FileReply, first_that_fit};
use crate::tools::Tools;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DiffFiles {
    /// A folder. Default: /work.
    path: Option<String>,
    /// A snapshot that an earlier result gave. Default: the files as the user put them in, or else no files.
    since: Option<String>,
    /// The first line of the patch to give, from 1.
    start_line: Option<usize>,
    /// The first character of that line to give, from 1.
    start_column: Option<usize>,
    /// The name that an earlier result gave.
    workspace: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Undo {
    /// Goes to this snapshot instead. An earlier undo's snapshotBefore brings back what that undid.
    snapshot: Option<String>,
    /// The name that an earlier result gave.
    workspace: Option<String>,
}

impl Tools {
    pub async fn diff_files(&self, request: DiffFiles) -> Result<CallToolResult> {
        let workspace = self.workspace(request.workspace).await?;
        // The patch is only read, and the model can read every file, so nothing need be held back.
        let params = DiffParams {
            from: request.since,
            to: None,
            path: request.path.unwrap_or_default(),
            relative: true,
            trust: true,
            text_only: true,
        };

        let mut page = TextPage::new(request.start_line, request.start_column, None);
        page.fill(self.client.query(&workspace, Query::Diff(params)).await?).await?;
        Ok(page.reply(&workspace).into_result())
    }

    pub async fn undo(&self, request: Undo) -> Result<CallToolResult> {
        let workspace = self.workspace(request.workspace).await?;
        let restored = self.client.restore(&workspace, request.snapshot).await?;
        let mut notes = Vec::from_iter(restored.applied.note.clone());

        let (changes, truncated) = match self.client.undone_by(&workspace, &restored).await {
            Ok(undone) => {
                notes.extend(undone.note_if_empty().map(String::from));
                let lines = undone
                    .by_action()
                    .into_iter()
                    .flat_map(|(action, paths)| paths.iter().map(move |path| format!("{action} {path}")));
                first_that_fit(lines)
            }
            // The undo is done, so this must not look like its failure, or the model would undo one more change.
            Err(error) => {
                notes.push(format!("the undo is done, but its changes cannot be listed: {error}"));
                (Vec::new(), true)
            }
        };

        let reply = FileReply { workspace: &workspace, truncated, notes, untrusted: json!({"changes": changes}) };
        let mut fields = reply.into_fields();
        fields["snapshotBefore"] = restored.before.into();
        fields["snapshot"] = restored.applied.snapshot.into();
        Ok(CallToolResult::structured(fields))
    }
}
