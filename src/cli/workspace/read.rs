//! `ls`, `cat` and `search`, which read a workspace's files.

use std::io;

use anyhow::Result;
use futures::TryStreamExt;
use sandboxrun_client::workspace::{EntriesParams, FileInfo, FileType, Query, ReadParams, SearchParams};

use super::args::{LsArgs, SearchArgs, WorkspaceName};
use crate::cli::format::{Format, print_json};
use crate::terminal::{escape, note, one_line, pass_on, print, table};

pub async fn ls(args: LsArgs) -> Result<()> {
    let params = EntriesParams { path: args.path, recursive: args.recursive, snapshot: args.at.snapshot };
    let client = args.workspace.target.client().await?;
    let found = client.list_files(&args.workspace.name, params).await?;
    if matches!(args.output, Format::Json) {
        return print_json(&found);
    }

    let entries = if found.entry.is_folder { found.entries } else { vec![found.entry] };
    Ok(print(&table(["MODE", "BYTES", "MODIFIED", "PATH"], entries.into_iter().map(row)))?)
}

fn row(file: FileInfo) -> [String; 4] {
    let end = match file.kind {
        FileType::Folder => "/".into(),
        _ => file.target.map(|target| format!(" -> {target}")).unwrap_or_default(),
    };
    let path = file.path.trim_start_matches("/work/");
    let second = file.modified.split(['.', 'Z']).next().unwrap_or_default();
    [format!("{:04o}", file.mode), file.size.to_string(), format!("{second}Z"), format!("{path}{end}")]
}

pub async fn cat(workspace: &WorkspaceName, params: ReadParams) -> Result<()> {
    let client = workspace.target.client().await?;
    let mut content = client.query(&workspace.name, Query::File(params)).await?;
    while let Some(bytes) = content.try_next().await.map_err(anyhow::Error::msg)? {
        pass_on(io::stdout(), &bytes)?;
    }
    Ok(())
}

pub async fn search(args: SearchArgs) -> Result<()> {
    let SearchArgs { glob, no_gitignore, output, workspace, pattern, path } = args;
    let params = SearchParams { pattern, path, glob, gitignore: Some(!no_gitignore) };
    let found = workspace.target.client().await?.search_files(&workspace.name, params).await?;
    if matches!(output, Format::Json) {
        return print_json(&found);
    }
    let short = |path: &str| one_line(path.trim_start_matches("/work/"));
    for each in &found.matches {
        print(&format!("{}:{}:{}", short(&each.path), each.line, escape(each.text.as_bytes())))?;
    }
    if found.matches.is_empty() {
        note(&format!("no line matches in the {} files that were searched", found.searched));
    }
    for each in &found.notes {
        let paths: Vec<_> = each.paths.iter().map(|path| format!("{:?}", short(path))).collect();
        match each.files.saturating_sub(paths.len()) {
            _ if paths.is_empty() => note(&each.message),
            0 => note(&format!("{}: {}", paths.join(", "), each.message)),
            more => note(&format!("{} and {more} more: {}", paths.join(", "), each.message)),
        }
    }
    Ok(())
}
