//! What a search, a diff and a pull work on.

use std::sync::Arc;

use super::error::FileError;
use super::offload::Pace;
use super::origin::Origin;
use crate::snapshot::{Charge, Entry, Manifest, Store, path};

/// Each file that is found by its name takes this much memory beside its path and its entry.
const NAMED_MEMORY: u64 = 300;

/// A folder of a snapshot, together with what was pushed to the workspace.
///
/// Both manifests have loaded that folder, all that is under it, and the folders above it.
pub(crate) struct View {
    pub store: Store,
    pub current: Arc<Manifest>,
    pub baseline: Arc<Manifest>,
    /// Each pushed folder at, above or under the view's that has an origin, with that origin.
    pub origins: Vec<(Vec<u8>, Origin)>,
    pub folder: Vec<u8>,
    /// This pays for the lists of paths that are made from the view.
    pub memory: Charge,
}

impl View {
    /// `path` must be under the view's folder.
    pub fn relative<'a>(&self, path: &'a [u8]) -> &'a [u8] {
        &path[self.folder.len() + 1..]
    }

    /// Finds the entries whose path is a folder and this ending, and returns those folders beside them. Only the view's
    /// folder and those above and under it can affect the view.
    pub async fn find_named<'a>(
        &'a self,
        manifest: &'a Manifest,
        ending: &[u8],
    ) -> Result<(Vec<&'a [u8]>, Vec<Entry>), FileError> {
        let mut found = Vec::new();
        let mut pace = Pace::default();
        for folder in self.current.folders.above(&self.folder) {
            found.extend(manifest.find_entry(&[folder, ending].concat()).await?.map(|entry| (folder, entry)));
            pace.tick().await;
        }
        for (path, entry) in manifest.under(&self.folder) {
            if let Some(folder) = path.strip_suffix(ending).filter(|folder| folder.len() >= self.folder.len()) {
                self.memory.add(NAMED_MEMORY + path.len() as u64 + entry.memory()).await?;
                found.push((folder, entry));
            }
            pace.tick().await;
        }
        Ok(found.into_iter().map(|(folder, entry)| (folder, entry.decode())).unzip())
    }

    /// Returns whether `path` is under the view's folder.
    pub fn includes(&self, path: &[u8]) -> bool {
        path::under(path, &self.folder).is_some()
    }
}
