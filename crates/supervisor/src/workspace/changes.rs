//! Compares scratch with the snapshot that was loaded.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use sandboxrun_protocol::{Excess, NotSaved, WorkspaceJob};
use sha2::{Digest as _, Sha256};

use super::entry::{Digest, FoundEntry, as_path};
use super::limits;
use super::loaded::Loaded;
use super::walk::Walk;
use crate::scratch::Layout;

pub struct Changes {
    /// The paths that are gone, in order.
    pub(super) removed: Vec<Vec<u8>>,
    /// The entries that may differ, in order.
    pub(super) touched: Vec<TouchedEntry>,
    /// The controller has these chunks already.
    pub(super) known_chunks: HashSet<Digest>,
    pub(super) not_saved: Option<NotSaved>,
    /// The files under /work that are new or were written, relative to it.
    pub written: Vec<PathBuf>,
}

pub(super) struct TouchedEntry {
    pub found: FoundEntry,
    /// The names of one file have the same value here.
    pub link: Option<u64>,
}

impl Changes {
    pub fn between(loaded: Loaded, walk: Walk, job: &WorkspaceJob, layout: &Layout) -> Self {
        let mut all_found = walk.found;
        all_found.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        all_found.retain(|found| !loaded.is_untouched_seed(found));

        let excess = limits::excess(&all_found, job).or(walk.excess);
        let sizes = all_found.iter().map(|found| (&found.path[..], found.size()));
        let not_saved = excess.map(|cause| match &walk.unreadable {
            Some(path) if cause == Excess::Unreadable => unreadable(path),
            _ => NotSaved { cause, largest: limits::largest(sizes, cause, &walk.roots) },
        });

        // Each entry that is found is taken out of this map, so the removed ones are left.
        let mut not_found = loaded.entries;
        let mut links = HashMap::new();
        let mut touched = Vec::new();
        let mut written = Vec::new();
        for found in all_found {
            let before = not_found.remove(&found.path);
            let state_before = before.as_ref().and_then(|before| before.state);
            let link_before = before.and_then(|before| before.link);
            // An image can have one file in two kept folders, which in a pod are separate mounts.
            let root = walk.roots.iter().position(|root| as_path(&found.path).starts_with(root));
            let link =
                found.shared_inode.map(|inode| *links.entry((root, inode)).or_insert_with(|| link_id(&found.path)));

            let is_written = found.is_file() && state_before.map(|state| state.version) != Some(found.state.version);
            if is_written && let Ok(in_work) = as_path(&found.path).strip_prefix(&layout.files) {
                written.push(in_work.to_owned());
            }
            if state_before != Some(found.state) || link_before != link {
                touched.push(TouchedEntry { found, link });
            }
        }

        Self { removed: not_found.into_keys().collect(), touched, known_chunks: loaded.chunks, not_saved, written }
    }
}

pub(super) fn unreadable(path: &Path) -> NotSaved {
    NotSaved { cause: Excess::Unreadable, largest: vec![(path.to_string_lossy().into(), 0, 1)] }
}

/// The id comes from a name and not from the inode, so that it is the same in every pod.
pub fn link_id(first_name: &[u8]) -> u64 {
    let digest = Sha256::digest(first_name);
    digest.iter().take(8).fold(0, |id, byte| id << 8 | u64::from(*byte))
}
