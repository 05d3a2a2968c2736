//! Finds the latest snapshot of the workspace that a run names.

use std::time::Duration;

use sandboxrun_api::plan::Footprint;
use sandboxrun_api::{CauseCode, Reason, WorkspaceImage};

use super::objects::Objects;
use crate::outcome::Outcome;
use crate::sandbox::ClaimedWorkspace;

/// A workspace as it is now.
pub struct Head {
    pub claimed: ClaimedWorkspace,
    pub footprint: Footprint,
    pub image: Option<WorkspaceImage>,
}

/// Why a run cannot use the workspace that it names.
#[derive(Debug, thiserror::Error)]
pub enum HeadError {
    #[error("there is no workspace {0:?}; create it first, or give it a longer ttlSecondsAfterIdle")]
    Missing(String),
    #[error("workspace {name:?} belongs to policy {policy:?}; set spec.policyName to that")]
    OtherPolicy { name: String, policy: String },
    #[error("workspace {name:?} is not ready: {cause}")]
    NotReady { name: String, cause: String },
}

impl From<HeadError> for Outcome {
    fn from(error: HeadError) -> Self {
        let denied = Self::new(Reason::Denied, &error);
        match error {
            HeadError::Missing(_) => denied.caused_by(CauseCode::NoWorkspace),
            HeadError::OtherPolicy { .. } | HeadError::NotReady { .. } => denied,
        }
    }
}

/// Waits while the workspace is being made or restored. A run that has a `caller` finds only that caller's workspaces.
pub async fn read(
    objects: &Objects,
    namespace: &str,
    name: &str,
    policy: &str,
    caller: Option<&str>,
) -> Result<Head, HeadError> {
    let mut pause = Duration::from_millis(10);
    loop {
        let found = objects.read(namespace, name).await;
        let Some(workspace) = found.filter(|found| caller.is_none() || found.caller() == caller) else {
            return Err(HeadError::Missing(name.into()));
        };
        if workspace.spec.policy() != policy {
            return Err(HeadError::OtherPolicy { name: name.into(), policy: workspace.spec.policy().into() });
        }

        if let Some(snapshot) = workspace.snapshot()
            && workspace.restores_from().is_none()
        {
            let caller = workspace.caller().map(String::from);
            return Ok(Head {
                claimed: ClaimedWorkspace { uid: workspace.uid().into(), caller, snapshot },
                footprint: Footprint { size: workspace.status.size, files: workspace.status.files },
                image: workspace.status.image,
            });
        }
        if !workspace.status.message.is_empty() {
            return Err(HeadError::NotReady { name: name.into(), cause: workspace.status.message });
        }

        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(2));
    }
}
