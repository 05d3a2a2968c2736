//! What each tool does.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use kube::ResourceExt;
use rmcp::model::CallToolResult;
use sandboxrun_api::{RunStatus, SandboxRun};
use sandboxrun_client::{Client, Draft, Folder, PolicySummary, new_name};
use tokio_util::sync::CancellationToken;

use super::calls::{Calls, Progress, Reporter};
use super::reply::Reply;
use super::request::{NamedRun, RunCode};
use super::workspace::Conversation;

pub struct Tools {
    pub session: Client,
    pub policy: String,
    pub conversation: Conversation,
    pub root: Option<Folder>,
    pub out: Option<PathBuf>,
    /// How long a call waits for its run.
    pub patience: Duration,
    /// `None` in the HTTP service, which follows a run only for as long as a call waits for it.
    pub calls: Option<Calls>,
    pub closing: CancellationToken,
    /// False for remote clients of the revisions in which a lost connection does not cancel a call.
    pub cancels_abandoned_run: bool,
}

impl Tools {
    pub async fn policy_summary(&self) -> Result<PolicySummary> {
        self.session.policy_summary(&self.policy).await
    }

    /// False if the policy cannot be read, since a script is always allowed.
    pub async fn is_python(&self, runtime: &str) -> bool {
        self.policy_summary()
            .await
            .is_ok_and(|offer| offer.runtimes.iter().any(|offered| offered.name == runtime && offered.python))
    }

    pub async fn run_code(self: &Arc<Self>, request: RunCode, stop: &CancellationToken) -> Result<CallToolResult> {
        let tools = self.clone();
        self.run(Box::pin(async move { request.draft(&tools).await }), stop).await
    }

    pub async fn run(
        self: &Arc<Self>,
        request: BoxFuture<'static, Result<Draft>>,
        stop: &CancellationToken,
    ) -> Result<CallToolResult> {
        let (name, tools) = (new_name("mcp"), self.clone());
        let Some(calls) = &self.calls else {
            return Box::pin(self.wait_within_call(self.submit(&name, request, stop).await?, stop)).await;
        };
        let own_name = name.clone();
        calls.begin(&name, |reporter| async move {
            let run = tools.submit(&own_name, request, &reporter.stop).await?;
            tools.reply(&tools.session.finish(run, reporter.stop.cancelled(), |run| reporter.report(run)).await?).await
        })?;
        self.wait(calls, &name, stop).await
    }

    pub async fn wait_for_run(self: &Arc<Self>, named: NamedRun, stop: &CancellationToken) -> Result<CallToolResult> {
        let Some(calls) = &self.calls else {
            return self.wait_within_call(self.own_run(&named.run).await?, stop).await;
        };
        let (tools, name) = (self.clone(), named.run.clone());
        // A run of an earlier server's, or one whose result was given before. It is only watched.
        calls.begin(&named.run, |reporter: Reporter| async move {
            let followed =
                async { tools.session.follow(tools.own_run(&name).await?, |run| reporter.report(run)).await };
            tools.reply(&reporter.stop.run_until_cancelled(followed).await.context("cancelled")??).await
        })?;
        self.wait(calls, &named.run, stop).await
    }

    pub async fn cancel_run(self: &Arc<Self>, named: NamedRun, stop: &CancellationToken) -> Result<CallToolResult> {
        match self.own_run(&named.run).await {
            Ok(run) => self.session.cancel(&run).await?,
            // Its files may still be on their way to the bucket.
            Err(error) => self.calls.as_ref().and_then(|calls| calls.cancel(&named.run)).ok_or(error)?,
        }
        self.wait_for_run(named, stop).await
    }

    async fn submit(
        &self,
        name: &str,
        request: BoxFuture<'_, Result<Draft>>,
        stop: &CancellationToken,
    ) -> Result<SandboxRun> {
        let packed = async { self.session.pack(request.await?).await };
        self.session.submit(name, stop.run_until_cancelled(packed).await.context("cancelled")??).await
    }

    async fn wait_within_call(&self, run: SandboxRun, stop: &CancellationToken) -> Result<CallToolResult> {
        let (name, mut status) = (run.name_any(), RunStatus::default());
        let followed = self.session.follow(run.clone(), |run| status = run.status.clone().unwrap_or_default());
        let waited = self.closing.run_until_cancelled(tokio::time::timeout(self.patience, followed));
        match stop.run_until_cancelled(Box::pin(waited)).await {
            Some(Some(Ok(finished))) => self.reply(&finished?).await,
            None if self.cancels_abandoned_run => {
                self.session.cancel(&run).await.and(Err(anyhow::anyhow!("cancelled")))
            }
            _ => Reply::unfinished(&name, &status).into_result(),
        }
    }

    /// The caller's RBAC reaches every run of the namespace, and the model is not to have all of that.
    async fn own_run(&self, name: &str) -> Result<SandboxRun> {
        let (run, user) = (self.session.get(name).await?, self.session.user().await?);
        let is_own =
            name.starts_with("mcp-") && run.spec.requester.as_deref() == Some(user) && run.spec.policy() == self.policy;
        is_own
            .then_some(run)
            .with_context(|| format!("run {name:?} was not made by run_code; give a name that it returned"))
    }

    async fn wait(&self, calls: &Calls, name: &str, stop: &CancellationToken) -> Result<CallToolResult> {
        match calls.wait(name, self.patience, stop).await? {
            Progress::Ended(outcome) => outcome.map_err(anyhow::Error::msg),
            Progress::Going(status) => Reply::unfinished(name, &status).into_result(),
        }
    }

    async fn reply(&self, run: &SandboxRun) -> Result<CallToolResult> {
        let mut reply = Reply::of(&self.session, run).await?;
        if let Some(out) = self.out.as_ref() {
            let folder = out.join(run.name_any());
            let outcome = async { self.session.save(run, &Folder::create(&folder)?).await }.await;
            // Only an empty folder can be removed, and a run with no files is to leave none.
            let has_files = std::fs::remove_dir(&folder).is_err();
            reply.saved(has_files.then_some(&*folder), outcome);
        }
        reply.into_result()
    }
}
