//! Why a step of a workspace's task failed, and whether to try it again.

use std::fmt::Display;

use sandboxrun_workspace::snapshot::SnapshotError;

use super::snapshots::AccessError;
use crate::state::PolicyError;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error(transparent)]
    Api(#[from] kube::Error),
}

impl From<SnapshotError> for Failure {
    fn from(error: SnapshotError) -> Self {
        Self::Access(error.into())
    }
}

impl Failure {
    pub fn refused(cause: impl Display) -> Self {
        Self::Refused(cause.to_string())
    }

    /// Returns the message for a status. A transient failure is handed back, so that the caller tries again.
    pub fn permanent_message(self) -> Result<String, Self> {
        match &self {
            Self::Api(_) => Err(self),
            Self::Access(error) if error.is_transient() => Err(self),
            _ => Ok(self.to_string()),
        }
    }
}
