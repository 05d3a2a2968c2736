//! Runs and their files with a kubeconfig.

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use kube::api::ListParams;
use sandboxrun_api::storage::Storage;
use sandboxrun_api::{OutputFile, RunSpec, SandboxRun};
use sandboxrun_workspace::files::Content;
use sha2::{Digest, Sha256};

use super::backend::{ClusterBackend, open_bucket};
use super::errors::{explain, retried};
use super::{watch, writes};
use crate::backend::{Backend, ListPage};
use crate::draft::Source;
use crate::labels::Labels;
use crate::policy_summary::PolicySummary;

impl ClusterBackend {
    async fn storage(&self, policy: &str) -> Result<Storage> {
        let storage = self.policy(policy).await?.spec.storage;
        storage.with_context(|| format!("policy {policy:?} has no bucket; send less, or have one named in its storage"))
    }
}

#[async_trait]
impl Backend for ClusterBackend {
    async fn user(&self) -> Result<&str> {
        self.user_name().await
    }

    async fn policy_summary(&self, policy: &str) -> Result<PolicySummary> {
        Ok(PolicySummary::of(&self.policy(policy).await?.spec))
    }

    async fn get(&self, name: &str) -> Result<SandboxRun> {
        let namespace = self.cluster.namespace();
        let run = self.cluster.run(name).await.map_err(explain)?;
        run.with_context(|| format!("there is no run {name:?} in namespace {namespace:?}; its TTL may have passed"))
    }

    async fn list(&self, selector: Option<&str>, after: Option<String>) -> Result<ListPage<SandboxRun>> {
        let params = ListParams {
            label_selector: selector.map(String::from),
            continue_token: after,
            ..ListParams::default().limit(100)
        };
        let list = || self.cluster.runs(&params);

        // Only a cluster that has answered once is waited for, so that a wrong context fails at once.
        let page = if params.continue_token.is_some() { retried(list).await } else { list().await };
        page.map_err(explain)
    }

    async fn submit(&self, name: &str, spec: RunSpec, labels: &Labels) -> Result<SandboxRun> {
        let mut wanted = SandboxRun::new(name, spec);
        labels.put_on(&mut wanted);
        writes::submit(&self.cluster, &wanted).await
    }

    async fn cancel(&self, run: &SandboxRun) -> Result<()> {
        writes::cancel(&self.cluster, run).await
    }

    fn states(&self, run: SandboxRun) -> BoxStream<'_, Result<SandboxRun>> {
        watch::states(self.cluster.run_api(), run)
    }

    async fn upload(&self, policy: &str, source: &Source) -> Result<String> {
        let storage = self.storage(policy).await?;
        let bucket = open_bucket(&storage)?;

        let sha256 = sha256_of(source).await?;
        let key = storage.input_key(self.cluster.namespace(), &sha256);
        if bucket.holds(&key, source.size()).await {
            return Ok(sha256);
        }

        let changed = async { anyhow!("it changed while it was read; try again") };
        let mut content = sandboxrun_storage::pinned(source.read(), &sha256, changed);
        let mut upload = bucket.write(key);
        while let Some(chunk) = content.try_next().await? {
            upload.write(&chunk).await?;
        }
        upload.finish().await?;
        Ok(sha256)
    }

    async fn download(&self, run: &SandboxRun, file: &OutputFile) -> Result<Content> {
        let bucket = open_bucket(&self.storage(run.spec.policy()).await?)?;

        let content = bucket.read(file.key.as_deref().unwrap_or_default()).await?;
        let content = content.context("it has expired from the bucket; run the code again")?;
        Ok(content.map_err(|error| error.to_string()).boxed())
    }
}

async fn sha256_of(source: &Source) -> Result<String> {
    let mut hasher = Sha256::new();
    let mut content = source.read();
    while let Some(chunk) = content.try_next().await? {
        hasher.update(chunk);
    }
    Ok(hex::encode(hasher.finalize()))
}
