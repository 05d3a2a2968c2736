//! Why a pod did not become ready for a run, sorted by what to do next.

use std::fmt::Display;

use sandboxrun_api::Reason;

use super::QuotaRefusal;
use crate::outcome::Outcome;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The quota is full for now.
    #[error("{0}")]
    Quota(QuotaRefusal),
    /// The call may work later. The pod, if there is one, is not at fault.
    #[error("the API server fails: {0}")]
    Api(#[from] kube::Error),
    /// This pod is gone, and another may work.
    #[error("{0}")]
    Lost(String),
    /// A container failed before it had any code. The image may be the cause, or a kubelet that restarted.
    #[error("{0}")]
    Broken(String),
    /// No other pod would do better.
    #[error("{}", .0.message)]
    Failed(Outcome),
}

impl StartError {
    pub fn start_failed(message: impl Display) -> Self {
        Self::Failed(Outcome::new(Reason::StartFailed, message))
    }

    pub(super) fn isolation_failed(message: impl Display) -> Self {
        Self::Failed(Outcome::new(Reason::IsolationFailed, message))
    }

    pub(super) fn deleted() -> Self {
        Self::Lost("the pod went while it was starting".into())
    }
}
