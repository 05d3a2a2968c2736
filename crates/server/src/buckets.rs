//! The policies, and their buckets with the service's own access.

use std::collections::HashMap;
use std::time::Duration;

use axum::http::StatusCode;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use parking_lot::Mutex;
use sandboxrun_api::storage::Storage;
use sandboxrun_api::{PolicySpec, SandboxPolicy, is_name};
use sandboxrun_storage::{Bucket, Quotas};
use tokio::time::Instant;

use super::problem::{Problem, found};

/// How long a bucket is kept open. A rotated Secret is in use after this.
const OPEN_FOR: Duration = Duration::from_secs(30);

pub struct Buckets {
    client: Client,
    /// By the policy's name.
    open: Mutex<HashMap<String, (Instant, Storage, Bucket)>>,
    pub quotas: Quotas,
}

impl Buckets {
    pub fn new(client: Client) -> Self {
        Self { client, open: Mutex::default(), quotas: Quotas::default() }
    }

    pub async fn find_policy(&self, name: &str) -> Result<Option<PolicySpec>, Problem> {
        let policies = Api::<SandboxPolicy>::all(self.client.clone());
        let policy = if is_name(name) { found(policies.get(name).await)? } else { None };
        Ok(policy.map(|policy| policy.spec))
    }

    pub async fn policy(&self, name: &str) -> Result<PolicySpec, Problem> {
        let unknown =
            || Problem::not_found(format!("there is no SandboxPolicy {name:?}; ask the cluster's owner which to use"));
        self.find_policy(name).await?.ok_or_else(|| unknown().at("policy"))
    }

    pub async fn open(&self, name: &str, policy: &PolicySpec) -> Result<(Storage, Bucket), Problem> {
        let storage = policy.storage.clone().ok_or_else(|| {
            Problem::invalid(
                "policy",
                format!("policy {name:?} has no bucket; send less, or have one named in its storage"),
            )
        })?;
        self.open.lock().retain(|_, (at, ..)| at.elapsed() < OPEN_FOR);
        if let Some((.., bucket)) = self.open.lock().get(name).filter(|(_, known, _)| *known == storage) {
            return Ok((storage, bucket.clone()));
        }
        let bucket = if storage.workload_identity {
            Bucket::open(&storage, |name| std::env::var(name).ok())?
        } else {
            let secret = Api::<Secret>::default_namespaced(self.client.clone()).get(storage.secret()).await.map_err(
                |error| {
                    if sandboxrun_client::is_transient(&error) {
                        return error.into();
                    }
                    tracing::warn!(%error, "cannot read a bucket's Secret");
                    let detail =
                        format!("the service cannot read the Secret {}; tell the cluster's owner", storage.secret());
                    Problem::new(StatusCode::BAD_GATEWAY, detail)
                },
            )?;
            let value = |name: &str| String::from_utf8(secret.data.as_ref()?.get(name)?.0.clone()).ok();
            Bucket::open(&storage, |name| value(name).filter(|_| sandboxrun_storage::SECRET_KEYS.contains(&name)))?
        };
        self.open.lock().insert(name.to_owned(), (Instant::now(), storage.clone(), bucket.clone()));
        Ok((storage, bucket))
    }
}
