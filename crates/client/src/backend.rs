//! What a session needs of whatever holds its runs.

use anyhow::Result;
use async_trait::async_trait;
use futures::stream::BoxStream;
use sandboxrun_api::{OutputFile, RunSpec, SandboxRun};

use crate::workspace::Workspaces;
use crate::{Content, PolicySummary, Source};

/// Each call is safe to repeat. Names have been checked, so they can go in a URL.
#[async_trait]
pub trait Backend: Workspaces + Send + Sync {
    /// The caller's name, as the API server knows it.
    async fn user(&self) -> Result<&str>;

    async fn policy_summary(&self, policy: &str) -> Result<PolicySummary>;

    async fn get(&self, name: &str) -> Result<SandboxRun>;

    /// `after` is the last page's `next`.
    async fn list(&self, after: Option<String>) -> Result<RunPage>;

    /// If a run of that name has this very spec, it is that run that is returned.
    async fn submit(&self, name: &str, spec: RunSpec) -> Result<SandboxRun>;

    async fn cancel(&self, run: &SandboxRun) -> Result<()>;

    /// Each state of the run, up to the finished one or an error.
    fn states(&self, run: SandboxRun) -> BoxStream<'_, Result<SandboxRun>>;

    /// Stores an input in the policy's bucket, and gives its SHA-256.
    async fn upload(&self, policy: &str, source: &Source) -> Result<String>;

    /// An output that has a key in the bucket.
    async fn download(&self, run: &SandboxRun, file: &OutputFile) -> Result<Content>;
}

pub struct RunPage {
    pub runs: Vec<SandboxRun>,
    pub next: Option<String>,
}
