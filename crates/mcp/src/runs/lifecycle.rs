//! Submits a tool's run and waits for it. `wait_for_run` and `cancel_run` take up a run that has outlasted its call.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use futures::future::BoxFuture;
use kube::ResourceExt;
use rmcp::model::CallToolResult;
use sandboxrun_api::{RunStatus, SandboxRun};
use sandboxrun_client::{Folder, RunDraft, new_name};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use crate::calls::{Calls, Progress, Reporter};
use crate::reply::run::RunReply;
use crate::tools::Tools;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedRun {
    /// The run's name, as run_code gave it.
    pub run: String,
}

impl Tools {
    /// `draft` is a future, because preparing a run can take longer than a call may wait.
    pub(super) async fn run(
        self: &Arc<Self>,
        draft: BoxFuture<'static, Result<RunDraft>>,
        stop: &CancellationToken,
    ) -> Result<CallToolResult> {
        let name = new_name("mcp");
        let Some(calls) = &self.calls else {
            let run = self.submit(&name, draft, stop).await?;
            return Box::pin(self.wait_within_call(run, stop)).await;
        };

        let tools = self.clone();
        let run_name = name.clone();
        calls.begin(&name, |reporter| async move {
            let run = tools.submit(&run_name, draft, &reporter.stop).await?;
            let run = tools.client.finish(run, reporter.stop.cancelled(), |run| reporter.report(run)).await?;
            tools.reply(&run).await
        })?;
        self.wait_for_task(calls, &name, stop).await
    }

    pub async fn wait_for_run(self: &Arc<Self>, named: NamedRun, stop: &CancellationToken) -> Result<CallToolResult> {
        let Some(calls) = &self.calls else {
            let run = self.own_run(&named.run).await?;
            return self.wait_within_call(run, stop).await;
        };

        // If no task follows the run, an earlier server made it or its result was given before. The new task only
        // watches it, and never cancels it.
        let tools = self.clone();
        let name = named.run.clone();
        calls.begin(&named.run, |reporter: Reporter| async move {
            let followed = async {
                let run = tools.own_run(&name).await?;
                tools.client.follow(run, |run| reporter.report(run)).await
            };
            let run = reporter.stop.run_until_cancelled(followed).await.context("cancelled")??;
            tools.reply(&run).await
        })?;
        self.wait_for_task(calls, &named.run, stop).await
    }

    pub async fn cancel_run(self: &Arc<Self>, named: NamedRun, stop: &CancellationToken) -> Result<CallToolResult> {
        match self.own_run(&named.run).await {
            Ok(run) => self.client.cancel(&run).await?,
            // The run may not exist yet, because its task is still sending its files to the bucket.
            Err(error) => {
                let has_task = self.calls.as_ref().is_some_and(|calls| calls.cancel(&named.run));
                if !has_task {
                    return Err(error);
                }
            }
        }
        self.wait_for_run(named, stop).await
    }

    async fn submit(
        &self,
        name: &str,
        draft: BoxFuture<'_, Result<RunDraft>>,
        stop: &CancellationToken,
    ) -> Result<SandboxRun> {
        let packed = async { self.client.pack(draft.await?).await };
        let spec = stop.run_until_cancelled(packed).await.context("cancelled")??;
        self.client.submit(name, spec).await
    }

    async fn wait_within_call(&self, run: SandboxRun, stop: &CancellationToken) -> Result<CallToolResult> {
        let mut status = RunStatus::default();
        let followed = self.client.follow(run.clone(), |run| status = run.status.clone().unwrap_or_default());
        let waited = self.closing.run_until_cancelled(tokio::time::timeout(self.answer_within, followed));

        match stop.run_until_cancelled(Box::pin(waited)).await {
            Some(Some(Ok(finished))) => self.reply(&finished?).await,
            None if self.cancels_abandoned_run => {
                self.client.cancel(&run).await?;
                bail!("cancelled")
            }
            _ => RunReply::unfinished(&run.name_any(), &status).into_result(),
        }
    }

    /// The caller's RBAC reaches every run of the namespace, and the model is not to have all of that.
    async fn own_run(&self, name: &str) -> Result<SandboxRun> {
        let run = self.client.get(name).await?;
        let user = self.client.user().await?;

        let is_own =
            name.starts_with("mcp-") && run.spec.requester.as_deref() == Some(user) && run.spec.policy() == self.policy;
        ensure!(is_own, "run {name:?} was not made by run_code; give a name that it returned");
        Ok(run)
    }

    async fn wait_for_task(&self, calls: &Calls, name: &str, stop: &CancellationToken) -> Result<CallToolResult> {
        match calls.wait(name, self.answer_within, stop).await? {
            Progress::Ended(outcome) => outcome.map_err(anyhow::Error::msg),
            Progress::Going(status) => RunReply::unfinished(name, &status).into_result(),
        }
    }

    async fn reply(&self, run: &SandboxRun) -> Result<CallToolResult> {
        let mut reply = RunReply::finished(self, run).await?;
        if let Some(out) = &self.out {
            let folder = out.join(run.name_any());
            let outcome = async { self.client.save(run, &Folder::create(&folder)?).await }.await;
            // Only an empty folder can be removed, and a run with no files is to leave none.
            let has_files = std::fs::remove_dir(&folder).is_err();
            reply.saved(has_files.then_some(&*folder), outcome);
        }
        reply.into_result()
    }
}
