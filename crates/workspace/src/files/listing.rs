//! Lists what is at a path of a snapshot, in the JSON form of the HTTP API.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::FileError;
use super::offload::Pace;
use super::resolve::{Resolver, resolve};
use crate::snapshot::{Entry, Kind, Snapshot, SnapshotId, path};

/// A file or a folder of a workspace. Code may have chosen every name in it.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Listing {
    /// The snapshot that was read.
    pub snapshot: String,
    /// The snapshot that holds the files as they were pushed, up to that one.
    pub baseline: String,
    /// What the path leads to, through any links.
    pub entry: FileInfo,
    /// What is in it, if it is a folder.
    pub entries: Vec<FileInfo>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileInfo {
    /// The absolute path. Bytes that are not UTF-8 are shown as U+FFFD.
    pub path: String,
    #[serde(rename = "type")]
    pub kind: FileType,
    /// The size in bytes.
    pub size: u64,
    /// The permissions, as a number.
    pub mode: u16,
    /// When it was last written, in RFC 3339.
    pub modified: String,
    /// Where a link points.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// Whether it is a folder, or a link that leads to one.
    pub is_folder: bool,
    /// Identifies a file's content.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum FileType {
    File,
    Folder,
    Symlink,
}

pub async fn list(
    snapshot: &Snapshot,
    baseline: SnapshotId,
    asked: &str,
    recursive: bool,
) -> Result<Listing, FileError> {
    let manifest = &snapshot.manifest;
    let found = resolve(manifest, asked.as_bytes(), true)?.existing()?;
    let is_listed = |path: &[u8]| recursive || path::under(path, &found.path).is_some_and(|name| !name.contains(&b'/'));

    let mut links = Resolver::new(manifest);
    let mut pace = Pace::default();
    let mut entries = Vec::new();
    for (path, entry) in manifest.under(&found.path) {
        if is_listed(path) {
            entries.push(describe(&mut links, path, entry));
            pace.tick().await;
        }
    }

    // The top folders, such as /work, have no entries of their own.
    let root = Entry { mode: 0o777, modified: (0, 0), kind: Kind::Folder };
    Ok(Listing {
        snapshot: snapshot.id.to_string(),
        baseline: baseline.to_string(),
        entry: describe(&mut links, &found.path, found.entry.unwrap_or(&root)),
        entries,
    })
}

fn describe(links: &mut Resolver, path: &[u8], entry: &Entry) -> FileInfo {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let kind = match entry.kind {
        Kind::Folder => FileType::Folder,
        Kind::File(_) => FileType::File,
        Kind::Symlink(_) => FileType::Symlink,
    };
    let (seconds, nanoseconds) = entry.modified;
    let modified = jiff::Timestamp::new(seconds, nanoseconds.cast_signed()).unwrap_or_default();
    let target = entry.symlink_target();

    FileInfo {
        path: text(path),
        kind,
        size: entry.size(),
        mode: entry.mode,
        modified: modified.to_string(),
        target: target.map(text),
        is_folder: entry.is_folder() || target.is_some_and(|target| links.leads_to_folder(path, target)),
        version: entry.is_file().then(|| entry.version().to_string()),
    }
}
