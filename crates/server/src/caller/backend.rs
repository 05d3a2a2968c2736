//! A caller as a client's backend, so that remote MCP has the same tools as `sandboxrun mcp`.

use anyhow::Result;
use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use kube::ResourceExt;
use sandboxrun_api::{OutputFile, RunSpec, SandboxRun, SandboxWorkspace, WorkspaceSpec};
use sandboxrun_client::workspace::{Body, Change, Query, Workspaces, WriteError, WriteFailure, Written};
use sandboxrun_client::{Backend, Content, Labels, ListPage, PolicySummary, RETRY_WINDOW, Source};

use super::create::IdempotencyKey;
use super::following::Following;
use super::naming::Caller;
use super::retry::retried;
use crate::memory::Purpose;
use crate::problem::Problem;
use crate::workspace::WriteBody;

/// An MCP tool makes up to this many copies of what it reads.
const TOOL_COPIES: u64 = 3;
/// No MCP tool reads a larger file of a workspace whole.
const TOOL_FILE_BYTES: u64 = 16 << 20;

/// How far a stream of a run's states has come.
enum FollowStep {
    Begin(Box<SandboxRun>),
    Next(Following),
    End,
}

impl Caller {
    async fn next_state(&self, step: FollowStep) -> Result<Option<(SandboxRun, FollowStep)>> {
        let (run, following) = match step {
            FollowStep::Begin(run) => {
                let name = run.name_any();
                retried(|| self.label_with_call(&run)).await?;
                retried(|| self.follow(&name)).await?
            }
            FollowStep::Next(mut following) => (following.next(self).await?, following),
            FollowStep::End => return Ok(None),
        };

        let step = if run.is_finished() { FollowStep::End } else { FollowStep::Next(following) };
        Ok(Some((run, step)))
    }

    /// An MCP tool may hold the whole answer, and what it makes of it, until its call ends. This reserves that memory.
    async fn query_whole(&self, name: &str, query: &Query) -> Result<Content, Problem> {
        let opened = self.open_workspace(name).await?;
        let (content, size) = opened.query(query.clone()).await?;

        let size = size.unwrap_or(0);
        let held_size = if matches!(query, Query::File(_)) { size.min(TOOL_FILE_BYTES) } else { size };
        let needed = TOOL_COPIES * held_size;
        if self.memory.hold_at_once(Purpose::Tool, needed).is_ok() {
            return Ok(content);
        }

        // The calls that hold the tools' memory may need the query's before they can end, so that is given back first.
        drop(content);
        self.memory.hold(Purpose::Tool, needed).await?;
        let (content, _) = opened.query(query.clone()).await?;
        Ok(content)
    }
}

#[async_trait]
impl Backend for Caller {
    async fn user(&self) -> Result<&str> {
        Ok(&self.user)
    }

    async fn policy_summary(&self, policy: &str) -> Result<PolicySummary> {
        Ok(PolicySummary::of(&retried(|| self.replica.buckets.policy(policy)).await?))
    }

    async fn get(&self, name: &str) -> Result<SandboxRun> {
        Ok(retried(|| self.find_run(name)).await?)
    }

    async fn list(&self, selector: Option<&str>, after: Option<String>) -> Result<ListPage<SandboxRun>> {
        Ok(self.list_runs(selector, 20, after).await?)
    }

    async fn submit(&self, name: &str, spec: RunSpec, labels: &Labels) -> Result<SandboxRun> {
        let key = rand::random::<[u8; 16]>();
        let key = IdempotencyKey { key: &key, window: RETRY_WINDOW };
        let (run, _) = retried(|| self.create_run(Some(name), Some(key), spec.clone(), labels)).await?;
        Ok(run)
    }

    async fn cancel(&self, run: &SandboxRun) -> Result<()> {
        retried(|| self.cancel_run(run)).await?;
        Ok(())
    }

    fn states(&self, run: SandboxRun) -> BoxStream<'_, Result<SandboxRun>> {
        stream::try_unfold(FollowStep::Begin(Box::new(run)), |step| self.next_state(step)).boxed()
    }

    async fn upload(&self, policy: &str, source: &Source) -> Result<String> {
        let target = retried(|| self.upload_target(policy, Some(source.size()))).await?;
        let content = source.read().map_err(|error| Problem::invalid("files", error.to_string()));
        let (sha256, _) = self.store(&target, content).await?;
        Ok(sha256)
    }

    async fn download(&self, run: &SandboxRun, file: &OutputFile) -> Result<Content> {
        // MCP's tools read a file whole.
        let needed = 2 * file.size.min(sandboxrun_picture::MAX_FILE_BYTES);
        retried(|| self.memory.hold(Purpose::Tool, needed)).await?;
        Ok(retried(|| self.stored_output(run, file)).await?)
    }
}

#[async_trait]
impl Workspaces for Caller {
    async fn create_workspace(
        &self,
        name: &str,
        spec: WorkspaceSpec,
        labels: &Labels,
        key: &str,
    ) -> Result<SandboxWorkspace> {
        Ok(retried(|| self.make_workspace(name, spec.clone(), labels, Some(key.to_owned()))).await?)
    }

    async fn fork_workspace(
        &self,
        source: &str,
        name: &str,
        snapshot: Option<String>,
        labels: &Labels,
    ) -> Result<SandboxWorkspace> {
        Ok(self.fork(source, name, snapshot, labels, None).await?)
    }

    async fn workspace(&self, name: &str) -> Result<SandboxWorkspace> {
        Ok(retried(|| self.find_workspace(name)).await?)
    }

    async fn workspaces(&self, selector: Option<&str>) -> Result<Vec<SandboxWorkspace>> {
        Ok(self.list_workspaces(selector).await?)
    }

    async fn delete_workspace(&self, name: &str) -> Result<()> {
        Ok(self.remove_workspace(name).await?)
    }

    async fn query(&self, name: &str, query: Query) -> Result<Content> {
        Ok(retried(|| self.query_whole(name, &query)).await?)
    }

    async fn change(&self, name: &str, change: Change, body: Body<'_>) -> Result<Written> {
        // The tool has the content in memory already, and an edit can have made it far larger than what was read.
        let length = body().try_fold(0, async |length, chunk| Ok(length + chunk.len() as u64)).await;
        let declared_length = length.map_err(anyhow::Error::msg)?;
        self.memory.hold_at_once(Purpose::Tool, declared_length)?;

        let key = rand::random::<[u8; 16]>();
        let write = || self.write(name, Some(&key), change.clone(), WriteBody { content: body(), declared_length });
        retried(write).await.map_err(|problem| match problem.write {
            Some(WriteFailure::Refused) => WriteError::Refused(problem.to_string()).into(),
            _ => problem.into(),
        })
    }
}
