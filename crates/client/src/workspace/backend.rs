//! What a client needs of the API server or the service that holds its workspaces.

use anyhow::Result;
use async_trait::async_trait;
use sandboxrun_api::{SandboxWorkspace, WorkspaceSpec};
use sandboxrun_workspace::files::{Change, Content, Query};

use super::written::Written;
use crate::labels::Labels;

/// This function gives a request's body anew for each try.
pub type Body<'a> = &'a (dyn Fn() -> Content + Sync);

/// Each call is safe to repeat, and names have been checked.
#[async_trait]
pub trait Workspaces {
    /// Returns once the workspace has its first snapshot, or after a while without one if its image is still on its way.
    /// If one of that name has this spec, it is that one, unless it is a fork that has changed since.
    ///
    /// A workspace that cannot be made is deleted again if a call with this `key` created it.
    async fn create_workspace(
        &self,
        name: &str,
        spec: WorkspaceSpec,
        labels: &Labels,
        key: &str,
    ) -> Result<SandboxWorkspace>;

    /// Makes a workspace that starts as `snapshot`, or as `source` is now. Nothing is copied.
    async fn fork_workspace(
        &self,
        source: &str,
        name: &str,
        snapshot: Option<String>,
        labels: &Labels,
    ) -> Result<SandboxWorkspace>;

    async fn workspace(&self, name: &str) -> Result<SandboxWorkspace>;

    async fn workspaces(&self, selector: Option<&str>) -> Result<Vec<SandboxWorkspace>>;

    async fn delete_workspace(&self, name: &str) -> Result<()>;

    async fn query(&self, name: &str, query: Query) -> Result<Content>;

    /// Stages the change, and puts it in the workspace's queue.
    async fn change(&self, name: &str, change: Change, body: Body<'_>) -> Result<Written>;
}
