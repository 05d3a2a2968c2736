//! Workspaces, and their files. Reading and writing those starts no pod.
//!
//! [`Files`] works on the bucket itself. The HTTP service uses it for its callers, and other clients go through that.

mod export;
mod import;
mod merge;
mod objects;
mod pull;
mod records;
mod session;
#[cfg(test)]
mod tests;
mod unpulled;
mod written;

use anyhow::Result;
use async_trait::async_trait;
pub use import::LocalTree;
pub use merge::some_names;
pub use objects::{Objects, fork_spec};
pub use pull::{Pull, Pulled, read_changes};
pub use records::Records;
use sandboxrun_api::{SandboxWorkspace, WorkspaceSpec};
pub use sandboxrun_workspace::files::*;
pub use unpulled::changes_under;
pub use written::{Applied, Restored, WriteError, Written};

/// Gives a request's body anew for each try.
pub type Body<'a> = &'a (dyn Fn() -> Content + Sync);

/// What a session needs of whatever holds its workspaces. Each call is safe to repeat, and names have been checked.
#[async_trait]
pub trait Workspaces {
    /// Returns once the workspace has its first snapshot. If one of that name has this spec, it is that one, unless it
    /// is a fork that has changed since.
    async fn create_workspace(&self, name: &str, spec: WorkspaceSpec) -> Result<SandboxWorkspace>;

    /// A new workspace that starts as `snapshot`, or as `source` is now. Nothing is copied.
    async fn fork_workspace(&self, source: &str, name: &str, snapshot: Option<String>) -> Result<SandboxWorkspace>;

    async fn workspace(&self, name: &str) -> Result<SandboxWorkspace>;

    async fn workspaces(&self) -> Result<Vec<SandboxWorkspace>>;

    async fn delete_workspace(&self, name: &str) -> Result<()>;

    async fn query(&self, name: &str, query: Query) -> Result<Content>;

    /// Stages the change, and puts it in the workspace's queue.
    async fn change(&self, name: &str, change: Change, body: Body<'_>) -> Result<Written>;
}
