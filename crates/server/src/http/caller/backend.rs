//! A caller as a session's backend, so that remote MCP has the very tools of `sandboxrun mcp`.

use anyhow::Result;
use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use kube::ResourceExt;
use sandboxrun_api::{OutputFile, RunSpec, SandboxRun};
use sandboxrun_client::{Backend, Content, Offer, RunPage, Source};

use super::{Caller, Following, Naming};
use crate::http::problem::Problem;

#[async_trait]
impl Backend for Caller {
    async fn user(&self) -> Result<&str> {
        Ok(&self.user)
    }

    async fn offer(&self, policy: &str) -> Result<Offer> {
        Ok(Offer::of(&self.service.buckets.policy(policy).await?))
    }

    async fn get(&self, name: &str) -> Result<SandboxRun> {
        Ok(self.find(name).await?)
    }

    async fn list(&self, after: Option<String>) -> Result<RunPage> {
        Ok(self.page(20, after).await?)
    }

    async fn submit(&self, name: &str, spec: RunSpec) -> Result<SandboxRun> {
        Ok(self.create(Naming::Chosen(name), spec).await?.0)
    }

    async fn cancel(&self, run: &SandboxRun) -> Result<()> {
        Ok(self.cancel_run(run).await.map(drop)?)
    }

    fn states(&self, run: SandboxRun) -> BoxStream<'_, Result<SandboxRun>> {
        let name = run.name_any();
        let next = move |(following, is_over): (Option<Following>, bool)| {
            let name = name.clone();
            async move {
                let (run, following) = match following {
                    _ if is_over => return Ok(None),
                    None => self.follow(&name).await?,
                    Some(mut following) => (SandboxRun::clone(&*following.next(self).await?), following),
                };
                let is_over = run.is_finished();
                Ok(Some((run, (Some(following), is_over))))
            }
        };
        stream::try_unfold((None, false), next).boxed()
    }

    async fn upload(&self, policy: &str, source: &Source) -> Result<String> {
        let content = source.read().map_err(|error| Problem::invalid("files", error.to_string()));
        Ok(self.store(&self.destination(policy, source.size()).await?, content).await?.0)
    }

    async fn download(&self, run: &SandboxRun, file: &OutputFile) -> Result<Content> {
        Ok(self.stored_output(run, file).await?)
    }
}
