//! A caller as a session's backend, so that remote MCP has the very tools of `sandboxrun mcp`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use kube::ResourceExt;
use sandboxrun_api::{OutputFile, RunSpec, SandboxRun};
use sandboxrun_client::{Backend, Content, PolicySummary, RETRY_WINDOW, RunPage, Source};
use tokio::time::{Instant, sleep};

use super::{Caller, Following, IdempotencyKey};
use crate::memory::Purpose;
use crate::problem::Problem;

/// Limit: How long a step of a remote MCP call is repeated while the cluster is busy or away.
const PATIENCE: Duration = Duration::from_secs(40);

/// An MCP client does not repeat a call as the service's other clients do, so the service does that for it.
pub(super) async fn retried<T, F: Future<Output = Result<T, Problem>>>(step: impl Fn() -> F) -> Result<T, Problem> {
    let began = Instant::now();
    loop {
        match Box::pin(step()).await {
            Err(problem) if problem.may_pass && began.elapsed() < PATIENCE => sleep(Duration::from_millis(500)).await,
            settled => return settled,
        }
    }
}

#[async_trait]
impl Backend for Caller {
    async fn user(&self) -> Result<&str> {
        Ok(&self.user)
    }

    async fn policy_summary(&self, policy: &str) -> Result<PolicySummary> {
        Ok(PolicySummary::of(&retried(|| self.service.buckets.policy(policy)).await?))
    }

    async fn get(&self, name: &str) -> Result<SandboxRun> {
        Ok(retried(|| self.find(name)).await?)
    }

    async fn list(&self, after: Option<String>) -> Result<RunPage> {
        Ok(self.page(20, after).await?)
    }

    async fn submit(&self, name: &str, spec: RunSpec) -> Result<SandboxRun> {
        let key = rand::random::<[u8; 16]>();
        let key = IdempotencyKey { key: &key, window: RETRY_WINDOW };
        Ok(retried(|| self.create(Some(name), Some(key), spec.clone())).await?.0)
    }

    async fn cancel(&self, run: &SandboxRun) -> Result<()> {
        Ok(retried(|| self.cancel_run(run)).await.map(drop)?)
    }

    fn states(&self, run: SandboxRun) -> BoxStream<'_, Result<SandboxRun>> {
        let run = Arc::new(run);
        let next = move |(following, is_over): (Option<Following>, bool)| {
            let run = run.clone();
            async move {
                let (run, following) = match following {
                    _ if is_over => return Ok(None),
                    None => {
                        let name = run.name_any();
                        retried(|| self.label_with_call(&run)).await?;
                        retried(|| self.follow(&name)).await?
                    }
                    Some(mut following) => (following.next(self).await?, following),
                };
                let is_over = run.is_finished();
                Ok(Some((run, (Some(following), is_over))))
            }
        };
        stream::try_unfold((None, false), next).boxed()
    }

    async fn upload(&self, policy: &str, source: &Source) -> Result<String> {
        let content = source.read().map_err(|error| Problem::invalid("files", error.to_string()));
        Ok(self.store(&retried(|| self.destination(policy, Some(source.size()))).await?, content).await?.0)
    }

    async fn download(&self, run: &SandboxRun, file: &OutputFile) -> Result<Content> {
        // MCP's tools read a file whole.
        retried(|| self.memory.hold(Purpose::Tool, 2 * file.size.min(sandboxrun_picture::MAX_FILE_BYTES))).await?;
        Ok(retried(|| self.stored_output(run, file)).await?)
    }
}
