//! Reads what the pushed folder has had of the workspace, which comes before the archive of a push that merges.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use crate::files::changes::{PathState, decode};
use crate::files::error::FileError;
use crate::files::handle::Files;
use crate::snapshot::{Charge, Manifest, SnapshotError, path};

/// A line holds one percent-encoded path and two states.
const MAX_LINE: u64 = 16 << 10;
/// A line takes this much memory beside its path, once it is parsed.
const LINE_MEMORY: u64 = 200;

/// One line of JSON. An empty line ends the preamble. Paths are relative to the folder, and percent-encoded.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PreambleLine {
    /// A pull brought `new` while the baseline had `old`.
    Pulled { path: String, old: Option<PathState>, new: Option<PathState> },
    /// The folder is a whole copy, and got `new`.
    Copied { path: String, new: Option<PathState> },
    /// The folder had this path, and the user has deleted it.
    Deleted(String),
}

/// Paths are absolute.
pub struct Preamble {
    /// The folder last got these states from the workspace, and the baseline has others.
    pub known: HashMap<Vec<u8>, Option<PathState>>,
    pub deleted: HashSet<Vec<u8>>,
    memory: Charge,
}

impl Preamble {
    /// The lines may take twice the bytes that the policy allows a manifest.
    pub async fn read(
        body: &mut (impl AsyncBufRead + Unpin),
        folder: &[u8],
        baseline: &Manifest,
        files: &Files,
    ) -> Result<Self, FileError> {
        let absolute = |name: &str| path::join(folder, &decode(name));
        let mut preamble = Self { known: HashMap::new(), deleted: HashSet::new(), memory: files.store.charge() };
        let mut bytes = 0;
        loop {
            let mut line = Vec::new();
            let read = (&mut *body).take(MAX_LINE).read_until(b'\n', &mut line).await;
            read.map_err(|error| FileError::Body(error.to_string()))?;
            if line.trim_ascii().is_empty() && line.ends_with(b"\n") {
                return Ok(preamble);
            }

            let parsed = serde_json::from_slice(&line).map_err(|_| {
                FileError::Invalid("with merge, lines of JSON and an empty line must come before the archive".into())
            })?;
            let (PreambleLine::Pulled { path, .. } | PreambleLine::Copied { path, .. } | PreambleLine::Deleted(path)) =
                &parsed;
            let path = absolute(path);
            let memory = path.len() as u64 + LINE_MEMORY;
            bytes += memory.max(line.len() as u64 / 2);
            if bytes > 2 * files.limits.manifest_bytes() {
                return Err(SnapshotError::ManifestTooLarge.into());
            }

            match parsed {
                // A later push has moved the baseline past this pull.
                PreambleLine::Pulled { old, .. } if old != PathState::at(baseline, &path) => {}
                PreambleLine::Pulled { new, .. } | PreambleLine::Copied { new, .. } => {
                    if new == PathState::at(baseline, &path) {
                        preamble.known.remove(&path);
                    } else {
                        preamble.memory.add(memory).await?;
                        preamble.known.insert(path, new);
                    }
                }
                PreambleLine::Deleted(_) => {
                    preamble.memory.add(memory).await?;
                    preamble.deleted.insert(path);
                }
            }
        }
    }
}
