//! The API server as a backend, with the caller's own kubeconfig and S3 keys.

mod errors;
mod watch;
mod workspaces;
mod writes;

use anyhow::{Context, Result, anyhow, ensure};
use async_trait::async_trait;
use errors::optional;
pub use errors::{explain, found, is_in_doubt, is_transient};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client};
use sandboxrun_api::storage::Storage;
use sandboxrun_api::{OutputFile, RunSpec, SandboxPolicy, SandboxRun, is_name};
use sandboxrun_storage::Bucket;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;
pub use writes::retried;

use crate::{Backend, Content, PolicySummary, RunPage, Source};

pub struct Cluster {
    pub client: Client,
    namespace: String,
    runs: Api<SandboxRun>,
    user: OnceCell<String>,
    /// What this client proves its grants with.
    secret: String,
}

impl Cluster {
    pub fn new(client: Client, namespace: &str) -> Self {
        let runs = Api::namespaced(client.clone(), namespace);
        Self {
            client,
            namespace: namespace.to_owned(),
            runs,
            user: OnceCell::new(),
            secret: hex::encode(rand::random::<[u8; 32]>()),
        }
    }

    pub async fn policy(&self, name: &str) -> Result<SandboxPolicy> {
        ensure!(is_name(name), "{name:?} is not the name of a policy");
        let found = optional(Api::<SandboxPolicy>::all(self.client.clone()).get(name).await)?;
        found.with_context(|| format!("there is no SandboxPolicy {name:?}; `kubectl get sandboxpolicies` lists them"))
    }

    async fn bucket(&self, policy: &str) -> Result<(Storage, Bucket)> {
        let storage = self.policy(policy).await?.spec.storage;
        let storage = storage
            .with_context(|| format!("policy {policy:?} has no bucket; send less, or have one named in its storage"))?;
        let bucket = Bucket::open(&storage, |name| std::env::var(name).ok())?;
        Ok((storage, bucket))
    }
}

#[async_trait]
impl Backend for Cluster {
    async fn user(&self) -> Result<&str> {
        let ask = async || {
            let reviews = Api::<SelfSubjectReview>::all(self.client.clone());
            let review =
                reviews.create(&PostParams::default(), &SelfSubjectReview::default()).await.map_err(explain)?;
            review.status.and_then(|status| status.user_info?.username).context("the cluster did not say who you are")
        };
        Ok(self.user.get_or_try_init(ask).await?)
    }

    async fn policy_summary(&self, policy: &str) -> Result<PolicySummary> {
        Ok(PolicySummary::of(&self.policy(policy).await?.spec))
    }

    async fn get(&self, name: &str) -> Result<SandboxRun> {
        optional(self.runs.get(name).await)?.with_context(|| {
            format!("there is no run {name:?} in namespace {:?}; its TTL may have passed", self.namespace)
        })
    }

    async fn list(&self, after: Option<String>) -> Result<RunPage> {
        let list = self
            .runs
            .list(&ListParams { continue_token: after, ..ListParams::default().limit(100) })
            .await
            .map_err(explain)?;
        Ok(RunPage { runs: list.items, next: list.metadata.continue_.filter(|token| !token.is_empty()) })
    }

    async fn submit(&self, name: &str, spec: RunSpec) -> Result<SandboxRun> {
        self.create(name, spec).await
    }

    async fn cancel(&self, run: &SandboxRun) -> Result<()> {
        self.amend(run, json!({"cancel": true})).await
    }

    fn states(&self, run: SandboxRun) -> BoxStream<'_, Result<SandboxRun>> {
        let (sender, states) = futures::channel::mpsc::unbounded();
        let follow = async move {
            if let Err(error) = self.follow(run, |run| drop(sender.unbounded_send(Ok(run.clone())))).await {
                let _ = sender.unbounded_send(Err(error));
            }
        };
        futures::stream::select(states, follow.into_stream().filter_map(|()| async { None })).boxed()
    }

    async fn upload(&self, policy: &str, source: &Source) -> Result<String> {
        let (storage, bucket) = self.bucket(policy).await?;
        let hasher =
            source.read().try_fold(Sha256::new(), |hasher, chunk| async move { Ok(hasher.chain_update(chunk)) });
        let sha256 = hex::encode(hasher.await?.finalize());
        let key = storage.input_key(&self.namespace, &sha256);
        if !bucket.holds(&key, source.size()).await {
            let changed = async { anyhow!("it changed while it was read; try again") };
            let (mut content, mut upload) =
                (sandboxrun_storage::pinned(source.read(), &sha256, changed), bucket.write(key));
            while let Some(chunk) = content.try_next().await? {
                upload.write(&chunk).await?;
            }
            upload.finish().await?;
        }
        Ok(sha256)
    }

    async fn download(&self, run: &SandboxRun, file: &OutputFile) -> Result<Content> {
        let found = self.bucket(run.spec.policy()).await?.1.read(file.key.as_deref().unwrap_or_default()).await?;
        Ok(found
            .context("it has expired from the bucket; run the code again")?
            .map_err(|error| error.to_string())
            .boxed())
    }
}
