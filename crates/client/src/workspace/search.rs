//! Finds lines in a snapshot's text files, and knows which files git would ignore.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use futures::TryStreamExt;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use ignore::overrides::OverrideBuilder;
use sandboxrun_api::text;
use sandboxrun_storage::Content;
use sandboxrun_storage::snapshot::{Entry, Manifest, Snapshot, SnapshotError, Store, path};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::resolve::resolve;
use super::{FileError, SearchParams};

/// Limit: The lines that a search of a workspace gives.
const MAX_MATCHES: usize = 200;
/// Limit: A file that is searched.
const MAX_FILE: u64 = 8 << 20;
/// Limit: The bytes of `.gitignore` files that a search or a diff reads. Any further ones are passed over.
const MAX_PATTERN_BYTES: u64 = 128 << 10;

/// The lines that match. Code may have written all of them.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Found {
    pub matches: Vec<Match>,
    /// There are more.
    pub truncated: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Match {
    pub path: String,
    /// From 1.
    pub line: usize,
    /// Up to 300 bytes of the line.
    pub text: String,
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The next file of a stream of several files' chunks.
pub async fn next_file(content: &mut Content<SnapshotError>, entry: &Entry) -> Result<Vec<u8>, SnapshotError> {
    let mut bytes = Vec::new();
    for _ in entry.chunks() {
        bytes.extend(content.try_next().await?.unwrap_or_default());
    }
    Ok(bytes)
}

/// The `.gitignore` files in and under one folder, the deepest first.
pub struct Ignored(Vec<Gitignore>);

impl Ignored {
    pub async fn read(store: &Store, manifest: &Manifest, folder: &[u8]) -> Result<Self, SnapshotError> {
        let (mut files, mut left): (Vec<_>, _) =
            (manifest.under(folder).filter(|(path, _)| path.ends_with(b"/.gitignore")).collect(), MAX_PATTERN_BYTES);
        files.sort_by_key(|(path, _)| path.len());
        files.retain(|(_, entry)| left.checked_sub(entry.size() + 256).map(|rest| left = rest).is_some());
        let (mut content, mut all) =
            (store.read(files.iter().flat_map(|(_, entry)| entry.chunks()).copied().collect()), Vec::new());
        for (path, entry) in files {
            let (mut builder, bytes) = (
                GitignoreBuilder::new(as_path(path).parent().unwrap_or(Path::new("/"))),
                next_file(&mut content, entry).await?,
            );
            for line in text::decode(&bytes).unwrap_or_default().lines() {
                let _ = builder.add_line(None, line);
            }
            all.extend(builder.build());
        }
        all.reverse();
        Ok(Self(all))
    }

    pub fn has(&self, file: &[u8]) -> bool {
        let above =
            self.0.iter().filter(|patterns| path::under(file, patterns.path().as_os_str().as_bytes()).is_some());
        let mut verdicts = above.map(|patterns| patterns.matched_path_or_any_parents(as_path(file), false));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}

/// `path` is relative.
pub fn is_gits(path: &[u8]) -> bool {
    path.split(|byte| *byte == b'/').any(|name| name.eq_ignore_ascii_case(b".git"))
}

/// Leaves out binary files, `.git`, and what the `.gitignore` files under the path name.
pub async fn search(store: &Store, snapshot: &Snapshot, params: &SearchParams) -> Result<Found, FileError> {
    let wrong = |what: &str, error: &dyn std::fmt::Display| {
        FileError::Invalid(format!("the {what} is wrong; mend it: {error}"))
    };
    let pattern = regex::bytes::Regex::new(&params.pattern).map_err(|error| wrong("pattern", &error))?;
    let start = resolve(&snapshot.manifest, params.path.as_bytes(), true)?.existing()?;
    let glob =
        params.glob.as_ref().map(|glob| OverrideBuilder::new(as_path(&start.path)).add(glob)?.build()).transpose();
    let (glob, ignored) =
        (glob.map_err(|error| wrong("glob", &error))?, Ignored::read(store, &snapshot.manifest, &start.path).await?);
    let is_wanted = |path: &[u8]| {
        !is_gits(&path[start.path.len()..])
            && !ignored.has(path)
            && glob.as_ref().is_none_or(|glob| !glob.matched(as_path(path), false).is_ignore())
    };
    let under = snapshot.manifest.under(&start.path).filter(|(path, _)| is_wanted(path));
    let files: Vec<_> = start
        .entry
        .map(|entry| (&start.path, entry))
        .into_iter()
        .chain(under)
        .filter(|(_, entry)| (1..=MAX_FILE).contains(&entry.size()))
        .collect();
    let (mut content, mut found) =
        (store.read(files.iter().flat_map(|(_, entry)| entry.chunks()).copied().collect()), Found::default());
    for (path, entry) in files {
        let bytes = next_file(&mut content, entry).await?;
        let lines = bytes.split_inclusive(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_end).zip(1..);
        for (line, number) in
            lines.take(if bytes.contains(&0) { 0 } else { usize::MAX }).filter(|(line, _)| pattern.is_match(line))
        {
            if found.matches.len() == MAX_MATCHES {
                return Ok(Found { truncated: true, ..found });
            }
            let text = text::excerpt(&String::from_utf8_lossy(line), 300);
            found.matches.push(Match { path: text::clean(path), line: number, text });
        }
    }
    Ok(found)
}
