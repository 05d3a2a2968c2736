//! The tools for the workspace's files, which start no pod. The comments on the arguments are what the model reads.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, TryStreamExt, stream};
use rmcp::model::{CallToolResult, ContentBlock};
use sandboxrun_api::text::{self, clean};
use sandboxrun_client::Content;
use sandboxrun_client::workspace::{
    Applied, Change, EntriesParams, FileType, Listing, Query, ReadParams, SearchParams, WriteError, WriteParams,
    offload,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::edit::{MAX_FILE, Replacement};
use super::page::{MAX_REPLY, Page};
use super::reply::NOTICE;
use super::tools::Tools;

const PICTURE_BYTES: usize = 600_000;

/// An edit can make a small file a large one, and the service learns its size only afterwards.
static EDITING: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(2);
/// Limit: How often MCP makes an edit anew because another write changed the file first.
const MAX_EDIT_TRIES: u64 = 32;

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

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ListFiles {
    /// A folder. Default: /work.
    path: Option<String>,
    /// Lists every depth, but not inside .git or node_modules.
    #[serde(default)]
    recursive: bool,
    /// The name that an earlier result gave.
    workspace: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SearchFiles {
    /// A regular expression, to find in each line.
    pattern: String,
    /// A file or a folder. Default: /work.
    path: Option<String>,
    /// Searches only the files that match, such as *.py, src/**/*.{ts,tsx} or !tests.
    glob: Option<String>,
    /// Leaves out the files that git ignores. Default: true.
    gitignore: Option<bool>,
    /// The name that an earlier result gave.
    workspace: Option<String>,
}

/// `notes` are the platform's own words.
pub(super) fn reply(workspace: &str, truncated: bool, notes: &[String], untrusted: &Value) -> CallToolResult {
    let mut fields = json!({"workspace": workspace, "truncated": truncated, "notice": NOTICE, "untrusted": untrusted});
    if !notes.is_empty() {
        fields["notes"] = notes.into();
    }
    CallToolResult::structured(fields)
}

fn written(mut fields: Value, applied: Applied) -> CallToolResult {
    if let Some(note) = applied.note {
        fields["note"] = note.into();
    }
    CallToolResult::structured(fields)
}

/// The first of `items` that fit in a reply, and whether any were left out.
pub(super) fn first_that_fit(items: impl Iterator<Item = String>) -> (Vec<String>, bool) {
    let (mut kept, mut size) = (Vec::new(), 0);
    for item in items {
        size += text::stored_len(&item) + 3;
        if size > MAX_REPLY {
            kept.extend(kept.is_empty().then(|| text::excerpt(&item, MAX_REPLY / 6)));
            return (kept, true);
        }
        kept.push(item);
    }
    (kept, false)
}

async fn whole(mut content: Content, size: u64) -> Result<Vec<u8>> {
    let mut all = Vec::with_capacity(size.try_into()?);
    while let Some(bytes) = content.try_next().await.map_err(anyhow::Error::msg)? {
        all.extend_from_slice(&bytes);
    }
    Ok(all)
}

impl Tools {
    async fn stat(&self, workspace: &str, path: &str) -> Result<Listing> {
        self.session.list_files(workspace, EntriesParams { path: path.into(), ..EntriesParams::default() }).await
    }

    async fn content(&self, workspace: &str, path: &str, found: &Listing) -> Result<Content> {
        let params = ReadParams { path: path.into(), snapshot: Some(found.snapshot.clone()) };
        self.session.query(workspace, Query::File(params)).await
    }

    pub async fn read_file(&self, request: ReadFile) -> Result<CallToolResult> {
        let workspace = self.workspace(request.workspace, false).await?;
        let found = self.stat(&workspace, &request.path).await?;
        let mut content = self.content(&workspace, &request.path, &found).await?.fuse();
        let mut head = Vec::new();
        while head.len() < 4
            && let Some(bytes) = content.try_next().await.map_err(anyhow::Error::msg)?
        {
            head.extend(bytes);
        }
        let is_picture = head.starts_with(b"\x89PNG") || head.starts_with(b"\xff\xd8\xff");
        let content = stream::iter([Ok(head.into())]).chain(content).boxed();
        if is_picture {
            ensure!(found.entry.size <= MAX_FILE as u64, "the picture is over 16 MiB; scale it down with run_command");
            let picture = super::pictures::scale(whole(content, found.entry.size).await?, PICTURE_BYTES).await?;
            let mut result = reply(&workspace, picture.is_scaled, &[], &json!({}));
            result.content.push(ContentBlock::image(BASE64_STANDARD.encode(picture.bytes), picture.media_type));
            return Ok(result);
        }
        let mut page = Page::new(request.start_line, request.start_column, request.lines);
        page.fill(content).await?;
        ensure!(
            !page.is_binary(),
            "{:?} is not text, or is UTF-16 with no byte order mark; use run_command on it",
            request.path
        );
        Ok(reply(&workspace, page.is_cut(), &page.notes(), &page.fields()))
    }

    pub async fn write_file(&self, request: WriteFile) -> Result<CallToolResult> {
        let (workspace, bytes) = (self.workspace(request.workspace, true).await?, request.text.len());
        let change = Change::File(WriteParams { path: request.path, ..WriteParams::default() });
        let applied = self.session.change_with(&workspace, change, request.text.into()).await?;
        Ok(written(json!({"workspace": workspace, "bytes": bytes}), applied))
    }

    /// If another write changes the file first, the edit is made again on the new content.
    pub async fn edit_file(&self, request: EditFile) -> Result<CallToolResult> {
        let workspace = self.workspace(request.workspace, false).await?;
        let path = request.path;
        let replacement =
            Arc::new(Replacement { old: request.old_text, new: request.new_text, all: request.replace_all });
        let mut found = self.stat(&workspace, &path).await?;
        for tries in 1..=MAX_EDIT_TRIES {
            let refusal = match self.edit_once(&workspace, &path, &found, replacement.clone()).await {
                Err(error) if matches!(error.downcast_ref(), Some(WriteError::Refused(_))) => error,
                outcome => return outcome,
            };
            // Edits that were refused together would otherwise collide again.
            tokio::time::sleep(Duration::from_millis(rand::random_range(0..50 * tries))).await;
            let tried = std::mem::replace(&mut found, self.stat(&workspace, &path).await?);
            if tried.entry.version == found.entry.version {
                return Err(refusal);
            }
        }
        anyhow::bail!("other writes keep changing {path:?}, so the edit was not made; try again")
    }

    async fn edit_once(
        &self,
        workspace: &str,
        path: &str,
        found: &Listing,
        replacement: Arc<Replacement>,
    ) -> Result<CallToolResult> {
        ensure!(found.entry.size <= MAX_FILE as u64, "{path:?} is over 16 MiB; use run_command on it");
        let bytes = whole(self.content(workspace, path, found).await?, found.entry.size).await?;
        let turn = EDITING.acquire().await?;
        let (edited, replacements) = offload(async move { replacement.apply(&bytes) }).await??;
        drop(turn);
        let params = WriteParams { path: path.into(), mode: None, if_version: found.entry.version.clone() };
        let applied = self.session.change_with(workspace, Change::File(params), edited.into()).await?;
        Ok(written(json!({"workspace": workspace, "replacements": replacements}), applied))
    }

    pub async fn list_files(&self, request: ListFiles) -> Result<CallToolResult> {
        let workspace = self.workspace(request.workspace, false).await?;
        let params =
            EntriesParams { path: request.path.unwrap_or_default(), recursive: request.recursive, snapshot: None };
        let found = self.session.list_files(&workspace, params).await?;
        let is_inside_clutter = |path: &str| {
            ["/.git/", "/node_modules/"].iter().any(|folder| path[found.entry.path.len()..].contains(folder))
        };
        let entries = found
            .entries
            .iter()
            .filter(|entry| !is_inside_clutter(&entry.path))
            .chain(Some(&found.entry).filter(|entry| !entry.is_folder));
        let (names, truncated) = first_that_fit(entries.map(|entry| {
            let path = clean(entry.path.trim_start_matches("/work/").as_bytes());
            match entry.kind {
                FileType::Folder => format!("{path}/"),
                FileType::File => format!("{path} ({} bytes)", entry.size),
                FileType::Symlink => {
                    format!("{path} -> {}", clean(entry.target.as_deref().unwrap_or_default().as_bytes()))
                }
            }
        }));
        let notes = Vec::from_iter(truncated.then(|| "the reply is full; list a folder further down".to_owned()));
        Ok(reply(&workspace, truncated, &notes, &json!({"entries": names})))
    }

    pub async fn search_files(&self, request: SearchFiles) -> Result<CallToolResult> {
        let workspace = self.workspace(request.workspace, false).await?;
        let params = SearchParams {
            pattern: request.pattern,
            path: request.path.unwrap_or_default(),
            glob: request.glob,
            gitignore: request.gitignore,
        };
        let found = self.session.search_files(&workspace, params).await?;
        let lines = found
            .matches
            .iter()
            .map(|found| format!("{}:{}: {}", found.path.trim_start_matches("/work/"), found.line, found.text));
        let (lines, truncated) = first_that_fit(lines);

        let mut notes = Vec::new();
        if truncated {
            notes.push(format!("only the first {} matches fit in the reply; narrow the search", lines.len()));
        }
        let mut untrusted = json!({"matches": lines, "filesSearched": found.searched});
        for note in found.notes {
            if note.files == 0 {
                notes.push(note.message);
                continue;
            }
            let reason = json!(note.reason);
            let reason = reason.as_str().unwrap_or_default();
            notes.push(format!("{} ({} in all; notedFiles.{reason} names some)", note.message, note.files));
            let paths = note.paths.iter().map(|path| text::excerpt(path.trim_start_matches("/work/"), 300));
            untrusted["notedFiles"][reason] = paths.collect();
        }
        Ok(reply(&workspace, truncated || found.truncated, &notes, &untrusted))
    }
}
