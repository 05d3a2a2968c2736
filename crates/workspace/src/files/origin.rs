//! What a push records of the repository that a folder came from.
//!
//! It is always read from the baseline, which code cannot change.

use serde::{Deserialize, Serialize};

use super::content::read_files;
use super::error::FileError;
use crate::snapshot::{Manifest, Store, path};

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

/// Returns each pushed folder that has an origin, with that origin.
pub(super) async fn read(store: &Store, baseline: &Manifest) -> Result<Vec<(Vec<u8>, Origin)>, FileError> {
    let endings = [format!("/{IN_SUBFOLDER}"), format!("/.git/{IN_GIT_DIR}")];
    let mut folders = Vec::new();
    let mut files = Vec::new();
    for (path, entry) in &baseline.0 {
        if let Some(folder) = endings.iter().find_map(|ending| path.strip_suffix(ending.as_bytes())) {
            folders.push(folder.to_vec());
            files.push(entry);
        }
    }
    let contents = read_files(store, &files, MAX_BYTES, "pushed ignore rules").await?;

    let mut origins = Vec::new();
    for (folder, bytes) in folders.into_iter().zip(contents) {
        let origin = serde_json::from_slice(&bytes).map_err(|error| {
            let folder = String::from_utf8_lossy(&folder);
            FileError::Invalid(format!("the origin file of {folder:?} is damaged ({error}); push the folder again"))
        })?;
        origins.push((folder, origin));
    }
    Ok(origins)
}

/// Returns the path to `folder` from the top of the user's repository, which is where git wants a patch's paths to start.
pub(super) fn prefix(origins: &[(Vec<u8>, Origin)], baseline: &Manifest, folder: &[u8]) -> Vec<u8> {
    for top in [folder].into_iter().chain(path::ancestors(folder)).chain(path::root_of(folder)) {
        let relative = path::under(folder, top).map(|relative| [relative, b"/"].concat()).unwrap_or_default();
        if baseline.0.contains_key(&path::join(top, b".git")) {
            return relative;
        }
        if let Some((_, origin)) = origins.iter().find(|(pushed, _)| pushed == top) {
            return [origin.prefix.as_bytes(), &relative].concat();
        }
    }
    Vec::new()
}
