//! The state of a backend that has a kubeconfig. `runs.rs` and `workspaces.rs` implement the backend's traits for it.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::Api;
use kube::api::PostParams;
use sandboxrun_api::storage::Storage;
use sandboxrun_api::{SandboxPolicy, is_name};
use sandboxrun_storage::Bucket;
use tokio::sync::OnceCell;

use super::errors::explain;
use super::requests::Cluster;

pub struct ClusterBackend {
    pub cluster: Cluster,
    pub(super) config: kube::Config,
    user: OnceCell<String>,
    /// All of this client's tickets have this secret.
    pub(super) ticket_secret: String,
}

impl ClusterBackend {
    pub fn new(config: kube::Config, namespace: &str) -> kube::Result<Self> {
        Ok(Self {
            cluster: Cluster::new(config.clone().try_into()?, namespace),
            config,
            user: OnceCell::new(),
            ticket_secret: hex::encode(rand::random::<[u8; 32]>()),
        })
    }

    pub async fn policy(&self, name: &str) -> Result<SandboxPolicy> {
        ensure!(is_name(name), "{name:?} is not the name of a policy");

        let policy = self.cluster.policy(name).await.map_err(explain)?;
        policy.with_context(|| format!("there is no SandboxPolicy {name:?}; `kubectl get sandboxpolicies` lists them"))
    }

    pub(super) async fn user_name(&self) -> Result<&str> {
        Ok(self.user.get_or_try_init(|| self.ask_user_name()).await?)
    }

    async fn ask_user_name(&self) -> Result<String> {
        let reviews = Api::<SelfSubjectReview>::all(self.cluster.kube_client());
        let review = reviews.create(&PostParams::default(), &SelfSubjectReview::default()).await.map_err(explain)?;
        review.status.and_then(|status| status.user_info?.username).context("the cluster did not say who you are")
    }
}

/// Opens the bucket with the S3 keys in this process's environment.
pub(super) fn open_bucket(storage: &Storage) -> Result<Bucket> {
    Ok(Bucket::open(storage, |name| std::env::var(name).ok())?)
}
