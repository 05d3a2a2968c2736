//! What each tool does.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rmcp::model::CallToolResult;
use sandboxrun_api::SandboxRun;
use sandboxrun_client::{Folder, Offer, Session, new_name};
use tokio_util::sync::CancellationToken;

use super::calls::{Calls, Progress, Reporter};
use super::reply::Reply;
use super::request::{NamedRun, RunCode};

pub struct Tools {
    pub session: Session,
    pub policy: String,
    pub root: Option<Folder>,
    pub out: Option<PathBuf>,
    /// How long a call waits for its run.
    pub patience: Duration,
    pub calls: Calls,
}

impl Tools {
    pub async fn offer(&self) -> Result<Offer> {
        Ok(Offer::of(&self.session.policy(&self.policy).await?.spec))
    }

    pub async fn run_code(self: &Arc<Self>, request: RunCode, stop: &CancellationToken) -> Result<CallToolResult> {
        let name = new_name("mcp");
        let (tools, own_name) = (self.clone(), name.clone());
        self.calls.begin(&name, |reporter| async move {
            let packed = async { tools.session.pack(request.draft(&tools).await?).await };
            let spec = reporter.stop.run_until_cancelled(packed).await.context("cancelled")??;
            let run = tools.session.submit(&own_name, spec).await?;
            let run = tools.session.finish(run, reporter.stop.cancelled(), |run| reporter.report(run)).await?;
            tools.reply(&own_name, &run).await
        })?;
        self.wait(&name, stop).await
    }

    pub async fn wait_for_run(self: &Arc<Self>, named: NamedRun, stop: &CancellationToken) -> Result<CallToolResult> {
        let (tools, name) = (self.clone(), named.run.clone());
        // A run of an earlier server's, or one whose result was given before. It is only watched.
        self.calls.begin(&named.run, |reporter: Reporter| async move {
            let followed =
                async { tools.session.follow(tools.own_run(&name).await?, |run| reporter.report(run)).await };
            tools.reply(&name, &reporter.stop.run_until_cancelled(followed).await.context("cancelled")??).await
        })?;
        self.wait(&named.run, stop).await
    }

    pub async fn cancel_run(self: &Arc<Self>, named: NamedRun, stop: &CancellationToken) -> Result<CallToolResult> {
        match self.own_run(&named.run).await {
            Ok(run) => self.session.cancel(&run).await?,
            // Its files may still be on their way to the bucket.
            Err(error) => self.calls.cancel(&named.run).ok_or(error)?,
        }
        self.wait_for_run(named, stop).await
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

    async fn wait(&self, name: &str, stop: &CancellationToken) -> Result<CallToolResult> {
        match self.calls.wait(name, self.patience, stop).await? {
            Progress::Ended(outcome) => outcome.map_err(anyhow::Error::msg),
            Progress::Going(status) => Reply::unfinished(name, &status).into_result(),
        }
    }

    async fn reply(&self, name: &str, run: &SandboxRun) -> Result<CallToolResult> {
        let mut reply = Reply::of(&self.session, run).await?;
        if let Some(out) = self.out.as_ref().filter(|_| reply.has_files()) {
            let folder = out.join(name);
            reply.saved(&folder, async { self.session.save(run, &Folder::create(&folder)?).await }.await);
        }
        reply.into_result()
    }
}
