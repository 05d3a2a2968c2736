//! The policies, and their buckets with the service's own access.

use std::collections::HashMap;
use std::time::Duration;

use axum::http::StatusCode;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use parking_lot::Mutex;
use sandboxrun_api::PolicySpec;
use sandboxrun_api::storage::Storage;
use sandboxrun_client::{Cluster, is_transient};
use sandboxrun_storage::{Bucket, Quotas, SECRET_KEYS};
use tokio::time::Instant;

use crate::problem::Problem;

/// A bucket is opened anew after this long, so that a rotated Secret comes into use.
const REOPEN_AFTER: Duration = Duration::from_secs(30);

pub struct Buckets {
    /// This is the service's own namespace, which has the buckets' Secrets.
    cluster: Cluster,
    by_policy: Mutex<HashMap<String, OpenBucket>>,
    pub quotas: Quotas,
}

struct OpenBucket {
    opened_at: Instant,
    storage: Storage,
    bucket: Bucket,
}

impl Buckets {
    pub fn new(kube_client: kube::Client) -> Self {
        let namespace = kube_client.default_namespace().to_owned();
        Self { cluster: Cluster::new(kube_client, &namespace), by_policy: Mutex::default(), quotas: Quotas::default() }
    }

    pub async fn find_policy(&self, name: &str) -> Result<Option<PolicySpec>, Problem> {
        Ok(self.cluster.policy(name).await?.map(|policy| policy.spec))
    }

    pub async fn policy(&self, name: &str) -> Result<PolicySpec, Problem> {
        self.find_policy(name).await?.ok_or_else(|| {
            let detail = format!("there is no SandboxPolicy {name:?}; ask the cluster's owner which to use");
            Problem::not_found(detail).at("policy")
        })
    }

    pub async fn open(&self, name: &str, policy: &PolicySpec) -> Result<(Storage, Bucket), Problem> {
        let Some(storage) = policy.storage.clone() else {
            let detail = format!("policy {name:?} has no bucket; send less, or have one named in its storage");
            return Err(Problem::invalid("policy", detail));
        };
        if let Some(bucket) = self.cached(name, &storage) {
            return Ok((storage, bucket));
        }

        let bucket = if storage.workload_identity {
            Bucket::open(&storage, |name| std::env::var(name).ok())?
        } else {
            let secret = self.secret(storage.secret()).await?;
            Bucket::open(&storage, |name| credential(&secret, name))?
        };

        let open = OpenBucket { opened_at: Instant::now(), storage: storage.clone(), bucket: bucket.clone() };
        self.by_policy.lock().insert(name.to_owned(), open);
        Ok((storage, bucket))
    }

    fn cached(&self, policy: &str, storage: &Storage) -> Option<Bucket> {
        let mut by_policy = self.by_policy.lock();
        by_policy.retain(|_, open| open.opened_at.elapsed() < REOPEN_AFTER);
        by_policy.get(policy).filter(|open| open.storage == *storage).map(|open| open.bucket.clone())
    }

    async fn secret(&self, name: &str) -> Result<Secret, Problem> {
        match Api::default_namespaced(self.cluster.kube_client()).get(name).await {
            Ok(secret) => Ok(secret),
            Err(error) if is_transient(&error) => Err(error.into()),
            Err(error) => {
                tracing::warn!(%error, "cannot read a bucket's Secret");
                let detail = format!("the service cannot read the Secret {name}; tell the cluster's owner");
                Err(Problem::new(StatusCode::BAD_GATEWAY, detail))
            }
        }
    }
}

/// Only credentials are read from the Secret, so its other entries cannot configure the bucket's client.
fn credential(secret: &Secret, name: &str) -> Option<String> {
    if !SECRET_KEYS.contains(&name) {
        return None;
    }
    String::from_utf8(secret.data.as_ref()?.get(name)?.0.clone()).ok()
}
