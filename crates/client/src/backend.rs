//! What a client needs of whatever holds its runs.

use anyhow::Result;
use async_trait::async_trait;
use futures::stream::BoxStream;
use sandboxrun_api::{OutputFile, RunSpec, SandboxRun};
use sandboxrun_workspace::files::Content;

use crate::draft::Source;
use crate::labels::Labels;
use crate::policy_summary::PolicySummary;
use crate::workspace::Workspaces;

/// Each call is safe to repeat. The client has checked every name, so a name can go in a URL as it is.
#[async_trait]
pub trait Backend: Workspaces + Send + Sync {
    /// Gives the caller's name, as the API server knows it.
    async fn user(&self) -> Result<&str>;

    async fn policy_summary(&self, policy: &str) -> Result<PolicySummary>;

    async fn get(&self, name: &str) -> Result<SandboxRun>;

    /// `selector` is a label selector of Kubernetes, and `after` is the previous page's `next`.
    async fn list(&self, selector: Option<&str>, after: Option<String>) -> Result<ListPage<SandboxRun>>;

    /// Creates the run. If a run of that name has the same spec, it returns that run instead, whatever its labels.
    async fn submit(&self, name: &str, spec: RunSpec, labels: &Labels) -> Result<SandboxRun>;

    async fn cancel(&self, run: &SandboxRun) -> Result<()>;

    /// Gives each state of the run, and ends after the finished one or an error.
    fn states(&self, run: SandboxRun) -> BoxStream<'_, Result<SandboxRun>>;

    /// Stores an input in the policy's bucket, and gives its SHA-256.
    async fn upload(&self, policy: &str, source: &Source) -> Result<String>;

    /// Reads an output that has a key in the bucket.
    async fn download(&self, run: &SandboxRun, file: &OutputFile) -> Result<Content>;
}

pub struct ListPage<T> {
    pub items: Vec<T>,
    /// This token asks for the next page. The last page has none.
    pub next: Option<String>,
}
