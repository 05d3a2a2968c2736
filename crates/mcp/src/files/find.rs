//! `list_files` and `search_files`.

use anyhow::Result;
use rmcp::model::CallToolResult;
use sandboxrun_api::text::{clean, excerpt};
use sandboxrun_client::workspace::{EntriesParams, FileInfo, FileType, SearchParams};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::reply::files::{FileReply, first_that_fit};
use crate::tools::Tools;

/// A recursive list leaves out what is inside these folders.
const UNLISTED_FOLDERS: [&str; 2] = ["/.git/", "/node_modules/"];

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

impl Tools {
    pub async fn list_files(&self, request: ListFiles) -> Result<CallToolResult> {
        let workspace = self.workspace(request.workspace).await?;
        let params =
            EntriesParams { path: request.path.unwrap_or_default(), recursive: request.recursive, snapshot: None };
        let found = self.client.list_files(&workspace, params).await?;

        let is_listed = |entry: &&FileInfo| {
            let below_folder = &entry.path[found.entry.path.len()..];
            !UNLISTED_FOLDERS.iter().any(|folder| below_folder.contains(folder))
        };
        let file_itself = Some(&found.entry).filter(|entry| !entry.is_folder);
        let entries = found.entries.iter().filter(is_listed).chain(file_itself);
        let (lines, truncated) = first_that_fit(entries.map(describe));

        let mut notes = Vec::new();
        if truncated {
            notes.push("the reply is full; list a folder further down".to_owned());
        }
        Ok(FileReply { workspace: &workspace, truncated, notes, untrusted: json!({"entries": lines}) }.into_result())
    }

    pub async fn search_files(&self, request: SearchFiles) -> Result<CallToolResult> {
        let workspace = self.workspace(request.workspace).await?;
        let params = SearchParams {
            pattern: request.pattern,
            path: request.path.unwrap_or_default(),
            glob: request.glob,
            gitignore: request.gitignore,
        };
        let found = self.client.search_files(&workspace, params).await?;

        let lines = found.matches.iter().map(|hit| format!("{}:{}: {}", relative(&hit.path), hit.line, hit.text));
        let (lines, is_full) = first_that_fit(lines);

        let mut notes = Vec::new();
        if is_full {
            notes.push(format!("only the first {} matches fit in the reply; narrow the search", lines.len()));
        }

        // The code chose the files' names, so they go under `untrusted` and not in the notes.
        let mut untrusted = json!({"matches": lines, "filesSearched": found.searched});
        for note in found.notes {
            if note.files == 0 {
                notes.push(note.message);
                continue;
            }
            let reason = json!(note.reason);
            let reason = reason.as_str().unwrap_or_default();
            notes.push(format!("{} ({} in all; notedFiles.{reason} names some)", note.message, note.files));
            let paths = note.paths.iter().map(|path| excerpt(relative(path), 300));
            untrusted["notedFiles"][reason] = paths.collect();
        }
        Ok(FileReply { workspace: &workspace, truncated: is_full || found.truncated, notes, untrusted }.into_result())
    }
}

fn describe(entry: &FileInfo) -> String {
    let path = clean(relative(&entry.path).as_bytes());
    match entry.kind {
        FileType::Folder => format!("{path}/"),
        FileType::File => format!("{path} ({} bytes)", entry.size),
        FileType::Symlink => format!("{path} -> {}", clean(entry.target.as_deref().unwrap_or_default().as_bytes())),
    }
}

fn relative(path: &str) -> &str {
    path.trim_start_matches("/work/")
}
