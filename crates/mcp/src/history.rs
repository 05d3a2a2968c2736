//! The tools that show and undo changes to the workspace. The comments on the arguments are what the model reads.

use anyhow::Result;
use rmcp::model::CallToolResult;
use sandboxrun_client::workspace::{ChangesParams, DiffParams, Query, read_changes};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::files::{first_that_fit, reply};
use super::page::Page;
use super::tools::Tools;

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
        let workspace = self.workspace(request.workspace, false).await?;
        // The patch is only read, and the model can read every file, so nothing need be held back.
        let params = DiffParams {
            from: request.since,
            to: None,
            path: request.path.unwrap_or_default(),
            relative: true,
            trust: true,
            text_only: true,
        };
        let mut page = Page::new(request.start_line, request.start_column, None);
        page.fill(self.session.query(&workspace, Query::Diff(params)).await?).await?;
        Ok(reply(&workspace, page.is_cut(), &page.notes(), &page.fields()))
    }

    pub async fn undo(&self, request: Undo) -> Result<CallToolResult> {
        let workspace = self.workspace(request.workspace, false).await?;
        let restored = self.session.restore(&workspace, request.snapshot).await?;
        let mut notes = Vec::from_iter(restored.applied.note);
        // The undo is done, so a failure here must not look like its own, or the model would undo one more.
        let (changes, truncated) = self
            .changed_files(&workspace, &restored.before, &restored.applied.snapshot)
            .await
            .unwrap_or_else(|error| {
                notes.push(format!("the undo is done, but its changes cannot be listed: {error}"));
                (Vec::new(), true)
            });
        if changes.is_empty() && !truncated {
            notes.push("no file in /work differs; the change was to variables, times, /tmp or the home folder".into());
        }
        let mut fields =
            reply(&workspace, truncated, &notes, &json!({"changes": changes})).structured_content.unwrap_or_default();
        fields["snapshotBefore"] = restored.before.into();
        fields["snapshot"] = restored.applied.snapshot.into();
        Ok(CallToolResult::structured(fields))
    }

    async fn changed_files(&self, workspace: &str, old: &str, new: &str) -> Result<(Vec<String>, bool)> {
        let params = ChangesParams {
            snapshot: Some(new.into()),
            since: Some(old.into()),
            gitignore: false,
            trust: true,
            ..ChangesParams::default()
        };
        let found = read_changes(self.session.query(workspace, Query::Changes(params)).await?).await?;
        let changes = found.changes.iter().map(|change| match (&change.old, &change.new) {
            (None, _) => format!("brought back {}", change.path),
            (_, None) => format!("removed {}", change.path),
            _ => format!("reverted {}", change.path),
        });
        Ok(first_that_fit(found.held_back.iter().map(|held| format!("reverted {}", held.path)).chain(changes)))
    }
}
