//! What became of a write.

use sandboxrun_api::SandboxWorkspace;
use sandboxrun_api::workspace::WriteOutcome;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A change to a workspace's files.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Written {
    /// What names the change in the workspace's status.writes.
    pub staged: String,
    /// The snapshot that it made. Missing while it waits for its turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
    /// What the writer should know, such as that no run can hold the workspace now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// A change that is in the workspace.
#[derive(Clone, Debug)]
pub struct Applied {
    pub snapshot: String,
    /// The user should be shown this.
    pub note: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Restored {
    /// The restore replaced this snapshot.
    pub before: String,
    pub applied: Applied,
}

/// What a restore did to the paths in the working folder. They are relative to it, and percent-encoded.
#[derive(Clone, Debug, Default)]
pub struct Undone {
    pub reverted: Vec<String>,
    pub brought_back: Vec<String>,
    pub removed: Vec<String>,
}

impl Undone {
    /// Gives each list after the words that say what happened to it.
    pub fn by_action(&self) -> [(&'static str, &[String]); 3] {
        [("reverted", &self.reverted), ("brought back", &self.brought_back), ("removed", &self.removed)]
    }

    /// Gives a sentence for the user if no path was touched.
    pub fn note_if_empty(&self) -> Option<&'static str> {
        let is_empty = self.by_action().iter().all(|(_, paths)| paths.is_empty());
        is_empty
            .then_some("no file in the working folder differs; the change was to variables, times or another folder")
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum WriteError {
    /// The change was not applied, and never will be.
    #[error("{0}")]
    Refused(String),
    #[error("the workspace no longer knows what became of the write; look at the file")]
    Forgotten,
}

/// Why a write failed. Refused means that it was not applied and never will be. Forgotten means that the workspace no
/// longer knows its outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WriteFailure {
    Refused,
    Forgotten,
}

impl Written {
    pub fn waiting(staged: String) -> Self {
        Self { staged, snapshot: None, note: None }
    }

    pub fn of(outcome: WriteOutcome) -> Result<Self, WriteError> {
        let WriteOutcome { staged, snapshot, note, message, .. } = outcome;
        if snapshot.is_some() { Ok(Self { staged, snapshot, note }) } else { Err(WriteError::Refused(message)) }
    }

    /// Looks a staged change up in the workspace's status and its queue.
    pub fn find(workspace: &SandboxWorkspace, staged: &str) -> Result<Self, WriteError> {
        let mut outcomes = workspace.status.iter().flat_map(|status| &status.writes);
        match outcomes.find(|outcome| outcome.staged == staged) {
            Some(outcome) => Self::of(outcome.clone()),
            None if workspace.spec.writes.iter().any(|write| write.staged == staged) => {
                Ok(Self::waiting(staged.into()))
            }
            None => Err(WriteError::Forgotten),
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.snapshot.is_none()
    }
}
