//! What all tools share: the client, the policy and the conversation's workspace.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use rmcp::model::CallToolResult;
use sandboxrun_api::{WorkspaceImage, WorkspaceSpec};
use sandboxrun_budget::MemoryBudget;
use sandboxrun_client::{Client, Folder, PolicySummary, new_name};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::calls::Calls;
use crate::offer::Offer;

/// Limit: How long a workspace that MCP made is kept unused, unless the policy allows less.
const IDLE_SECONDS: u32 = 86400;

pub struct Tools {
    pub client: Client,
    pub policy: String,
    pub conversation: Conversation,
    /// This is set once it is known whether the conversation's workspace has an image.
    pub workspace_image: OnceCell<Option<WorkspaceImage>>,
    /// The model may send files from this folder.
    pub root: Option<Folder>,
    /// Each run's files are saved under this folder.
    pub out: Option<PathBuf>,
    /// A call waits this long for its run.
    pub answer_within: Duration,
    /// This is `None` in the HTTP service, which follows a run only for as long as a call waits for it.
    pub calls: Option<Calls>,
    /// This is set in the HTTP service, where decoding a picture shares the memory with other requests.
    pub budget: Option<Arc<MemoryBudget>>,
    pub closing: CancellationToken,
    pub cancels_abandoned_run: bool,
}

pub enum Conversation {
    /// The server knows the one workspace, or makes it at the first call that needs one.
    Lasting(OnceCell<String>),
    /// The server remembers nothing, so the model passes the workspace's name on from call to call.
    Stateless,
}

impl Tools {
    pub async fn policy_summary(&self) -> Result<PolicySummary> {
        self.client.policy_summary(&self.policy).await
    }

    pub async fn list_runtimes(&self) -> Result<CallToolResult> {
        Ok(CallToolResult::structured(serde_json::json!(self.offer().await?.into_summary())))
    }

    pub async fn offer(&self) -> Result<Offer> {
        let policy = self.policy_summary().await?;
        // A workspace that cannot be read is reported by the first tool that uses it.
        let image = self.workspace_image.get_or_try_init(|| self.read_workspace_image()).await;
        Ok(Offer { policy, image: image.ok().cloned().flatten() })
    }

    async fn read_workspace_image(&self) -> Result<Option<WorkspaceImage>> {
        let Conversation::Lasting(own) = &self.conversation else { return Ok(None) };
        let Some(name) = own.get() else { return Ok(None) };

        let status = self.client.workspace(name).await?.status.filter(|status| status.snapshot.is_some());
        Ok(status.context("the workspace is still being made")?.image)
    }

    /// Gives the name of the conversation's workspace. `named` is the name that the model gave, if any.
    pub async fn workspace(&self, named: Option<String>) -> Result<String> {
        if let Conversation::Lasting(own) = &self.conversation {
            return own.get_or_try_init(|| self.make_workspace()).await.cloned();
        }

        // The caller's RBAC reaches every workspace of the namespace, and the model is not to have all of that.
        let name = named.context("give the workspace's name, as an earlier result had it")?;
        ensure!(
            name.starts_with("mcp-"),
            "workspace {name:?} was not made by these tools; give a name that one returned"
        );
        Ok(name)
    }

    /// A tool that writes or runs code may begin a stateless conversation, and then makes its workspace.
    pub async fn workspace_or_new(&self, named: Option<String>) -> Result<String> {
        if named.is_none() && matches!(self.conversation, Conversation::Stateless) {
            return self.make_workspace().await;
        }
        self.workspace(named).await
    }

    async fn make_workspace(&self) -> Result<String> {
        let max_idle_seconds = self.policy_summary().await?.max_idle_seconds;
        let spec = WorkspaceSpec {
            policy_name: Some(self.policy.clone()),
            ttl_seconds_after_idle: max_idle_seconds.map(|max| max.min(IDLE_SECONDS)),
            ..WorkspaceSpec::default()
        };
        Ok(self.client.create_workspace(&new_name("mcp"), spec).await?.name_any())
    }
}
