//! What a push records of the repository that a folder came from.
//!
//! It is always read from the baseline, which code cannot change.

use serde::{Deserialize, Serialize};

use super::content::read_files;
use super::error::FileError;
use super::view::View;
use crate::snapshot::path;

/// A repository's subfolder is pushed with no `.git`, so its origin is in a file of this name.
pub const IN_SUBFOLDER: &str = ".sandboxrun-origin.json";
/// A whole repository has its origin in a file of this name in `.git`.
pub const IN_GIT_DIR: &str = "sandboxrun-origin.json";
/// Limit: The ignore rules that all of a workspace's pushed subfolders inherit.
const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// The path from the repository's top to the folder. It is empty, or ends in a slash.
    pub prefix: String,
    /// The ignore rules that the folder inherits. Later ones take precedence.
    pub rules: Vec<Rules>,
    /// The paths in the folder that the user's git runs or takes settings from.
    pub hooks: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Rules {
    /// The start of the prefix that the patterns are relative to.
    pub folder: String,
    pub patterns: String,
}

/// Returns each pushed folder that has an origin and can affect the view, with that origin.
pub(super) async fn read(view: &View) -> Result<Vec<(Vec<u8>, Origin)>, FileError> {
    let mut folders = Vec::new();
    let mut files = Vec::new();
    for ending in [format!("/.git/{IN_GIT_DIR}"), format!("/{IN_SUBFOLDER}")] {
        let (more_folders, more_files) = view.find_named(&view.baseline, ending.as_bytes()).await?;
        folders.extend(more_folders);
        files.extend(more_files);
    }
    let contents = read_files(&view.store, &files, MAX_BYTES, "pushed ignore rules").await?;

    let mut origins = Vec::new();
    for (folder, bytes) in folders.into_iter().zip(contents) {
        let origin = serde_json::from_slice(&bytes).map_err(|error| {
            let folder = String::from_utf8_lossy(folder);
            FileError::Invalid(format!("the origin file of {folder:?} is damaged ({error}); push the folder again"))
        })?;
        origins.push((folder.to_vec(), origin));
    }
    Ok(origins)
}

/// Returns the path to the view's folder from the top of the user's repository, where git wants a patch's paths to start.
pub(super) async fn prefix(view: &View) -> Result<Vec<u8>, FileError> {
    let folder = &view.folder[..];
    for top in [folder].into_iter().chain(view.current.folders.above(folder)) {
        let relative = path::under(folder, top).map(|relative| [relative, b"/"].concat()).unwrap_or_default();
        if view.baseline.find(&path::join(top, b".git")).await?.is_some() {
            return Ok(relative);
        }
        if let Some((_, origin)) = view.origins.iter().find(|(pushed, _)| pushed == top) {
            return Ok([origin.prefix.as_bytes(), &relative].concat());
        }
    }
    Ok(Vec::new())
}
