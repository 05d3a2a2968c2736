//! Lists what is at a path of a snapshot, in the JSON form of the HTTP API.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::FileError;
use super::offload::Pace;
use super::resolve::{Resolver, resolve};
use crate::snapshot::{Charge, Entry, EntryRef, Kind, Manifest, SnapshotId, path};

/// An entry of a listing takes this much memory beside its path and its target.
const INFO_MEMORY: u64 = 300;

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

/// `memory` pays for the listing. Unless it is recursive, the pages that hold only deeper paths are not read.
pub async fn list(
    manifest: &Manifest,
    baseline: SnapshotId,
    asked: &str,
    recursive: bool,
    memory: &Charge,
) -> Result<Listing, FileError> {
    let found = resolve(manifest, asked.as_bytes(), true).await?.existing()?;
    if recursive {
        manifest.load_under(&found.path).await?;
    }

    let mut links = Resolver::new(manifest);
    let mut pace = Pace::default();
    let mut entries = Vec::new();
    let mut left = path::subtree(&found.path);
    while let Some((path, entry)) = manifest.find_next(&left.start, &left.end).await? {
        let name = path::split(&path[found.path.len() + 1..]).next().unwrap_or_default();
        let child = &path[..=found.path.len() + name.len()];
        if recursive || child == path {
            let info = describe(&mut links, path, &entry.decode()).await?;
            memory.add(INFO_MEMORY + (info.path.len() + info.target.as_ref().map_or(0, String::len)) as u64).await?;
            entries.push(info);
            left.start = [path, b"\0"].concat();
        } else {
            left.start = path::subtree(child).end;
        }
        pace.tick().await;
    }

    // The root folders, such as /work, have no entries of their own.
    let entry = found.entry.map_or(Entry { mode: 0o777, modified: (0, 0), kind: Kind::Folder }, EntryRef::decode);
    Ok(Listing {
        snapshot: manifest.snapshot.id.to_string(),
        baseline: baseline.to_string(),
        entry: describe(&mut links, &found.path, &entry).await?,
        entries,
    })
}

async fn describe(links: &mut Resolver<'_>, path: &[u8], entry: &Entry) -> Result<FileInfo, FileError> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let kind = match entry.kind {
        Kind::Folder => FileType::Folder,
        Kind::File(_) => FileType::File,
        Kind::Symlink(_) => FileType::Symlink,
    };
    let (seconds, nanoseconds) = entry.modified;
    let modified = jiff::Timestamp::new(seconds, nanoseconds.cast_signed()).unwrap_or_default();
    let target = entry.symlink_target();
    let is_folder = match target {
        Some(target) => links.leads_to_folder(path, target).await?,
        None => entry.is_folder(),
    };

    Ok(FileInfo {
        path: text(path),
        kind,
        size: entry.size(),
        mode: entry.mode,
        modified: modified.to_string(),
        target: target.map(text),
        is_folder,
        version: entry.is_file().then(|| entry.version().to_string()),
    })
}
