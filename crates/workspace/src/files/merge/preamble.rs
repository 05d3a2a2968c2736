//! Reads what the pushed folder has had of the workspace, which comes before the archive of a push that merges.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use crate::files::changes::{PathState, decode};
use crate::files::error::FileError;
use crate::snapshot::{Draft, Manifest, path};

/// A line holds one percent-encoded path and two states.
const MAX_LINE: u64 = 16 << 10;
/// A line takes this much memory beside its path, once it is parsed.
const LINE_MEMORY: u64 = 150;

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
#[derive(Default)]
pub struct Preamble {
    /// The folder last got these states from the workspace.
    pub known: HashMap<Vec<u8>, Option<PathState>>,
    pub deleted: HashSet<Vec<u8>>,
}

impl Preamble {
    /// The memory of each line is counted against `draft`, which bounds their number.
    pub async fn read(
        body: &mut (impl AsyncBufRead + Unpin),
        folder: &[u8],
        baseline: &Manifest,
        draft: &mut Draft,
    ) -> Result<Self, FileError> {
        let absolute = |name: &str| path::join(folder, &decode(name));
        let mut preamble = Self::default();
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
            let memory = (path.len() as u64 + LINE_MEMORY).max(line.len() as u64 / 2);
            draft.count_manifest_bytes(memory)?;

            match parsed {
                // A later push has moved the baseline past this pull.
                PreambleLine::Pulled { old, .. } if old != PathState::at(baseline, &path) => {}
                PreambleLine::Pulled { new, .. } | PreambleLine::Copied { new, .. } => {
                    preamble.known.insert(path, new);
                }
                PreambleLine::Deleted(_) => {
                    preamble.deleted.insert(path);
                }
            }
        }
    }
}
