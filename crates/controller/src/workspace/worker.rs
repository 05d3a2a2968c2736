//! What the tasks of all workspaces share, and how they look up a workspace's policy.

use std::sync::Arc;

use sandboxrun_api::{RunSpec, SandboxPolicy, WorkspaceRules, plan};

use super::failure::Failure;
use super::image::ImageCopier;
use super::lock::WriteLocks;
use super::metrics::WorkspaceMetrics;
use super::object::Workspace;
use super::objects::Objects;
use super::snapshots::{Location, Snapshots};
use super::suspects::Suspects;
use super::tracked::Tracked;
use crate::kube::Events;
use crate::state::{ClusterState, StateWatch};

pub struct Workers {
    pub objects: Objects,
    pub snapshots: Arc<Snapshots>,
    pub locks: Arc<WriteLocks>,
    pub tracked: Arc<Tracked>,
    pub suspects: Suspects,
    pub images: ImageCopier,
    pub state: StateWatch,
    pub events: Events,
    pub metrics: WorkspaceMetrics,
    /// The value of each workspace's `status.servicePath`.
    pub service_path: Option<String>,
}

/// What a workspace's policy allows it.
pub struct Allowed {
    pub policy: SandboxPolicy,
    pub rules: WorkspaceRules,
    pub location: Location,
}

impl Workers {
    /// Where the cached policy keeps the workspace's snapshots, even if the policy is suspended.
    pub fn location(&self, workspace: &Workspace) -> Result<Location, Failure> {
        let state = self.state.current();
        let name = workspace.spec.policy();
        let (_, storage) = plan::workspaces(name, &state.policy(name)?.spec).map_err(Failure::refused)?;
        Ok(Location { storage: storage.clone(), scope: workspace.scope() })
    }

    /// A refusal is confirmed by a live read, because the watch may not have shown a new policy yet.
    pub async fn allowed(&self, workspace: &Workspace, requester: Option<&str>) -> Result<Allowed, Failure> {
        if let Ok(allowed) = allowed_by(&self.state.current(), workspace, requester) {
            return Ok(allowed);
        }
        let live = self.live_state(workspace).await?;
        allowed_by(&live, workspace, requester)
    }

    pub async fn live_state(&self, workspace: &Workspace) -> Result<Arc<ClusterState>, Failure> {
        let live = self.state.live(workspace.spec.policy(), false).await;
        Ok(live.map_err(|error| kube::Error::Service(error.into()))?)
    }
}

/// A policy that is suspended, or has revoked the requester, refuses a write as it would refuse a run.
fn allowed_by(state: &ClusterState, workspace: &Workspace, requester: Option<&str>) -> Result<Allowed, Failure> {
    let name = workspace.spec.policy();
    let as_run =
        RunSpec { policy_name: Some(name.into()), requester: requester.map(String::from), ..RunSpec::default() };
    let policy = state.policy_for(&as_run)?;

    let (rules, storage) = plan::workspaces(name, &policy.spec).map_err(Failure::refused)?;
    let location = Location { storage: storage.clone(), scope: workspace.scope() };
    Ok(Allowed { policy: policy.clone(), rules: rules.clone(), location })
}
