//! Reads the routes' Secrets, from the proxy's own namespace.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use sandboxrun_api::egress::SecretKey;
use tokio::sync::Mutex;

use super::refusal::Refusal;

/// A lookup is cached this long, so that code cannot turn its requests into load on the API server.
const CACHE_TIME: Duration = Duration::from_secs(5);

/// A read from the API server may take this long.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

type Lookup = Result<Vec<u8>, Refusal>;

/// None of these quotes the API server's error, which could quote the Secret.
#[derive(Debug, thiserror::Error)]
enum SecretError {
    #[error("has no key {0}")]
    NoKey(String),
    #[error("is not in the chart's proxy.secrets")]
    Forbidden,
    #[error("is not in the proxy's namespace")]
    Missing,
    #[error("could not be read from the API server")]
    Unavailable,
}

pub struct Secrets {
    api: Api<Secret>,
    cache: Mutex<HashMap<SecretKey, (Instant, Lookup)>>,
}

impl Secrets {
    pub fn new(api: Api<Secret>) -> Self {
        Self { api, cache: Mutex::default() }
    }

    pub async fn get(&self, wanted: &SecretKey) -> Lookup {
        let mut cache = self.cache.lock().await;
        cache.retain(|_, (since, _)| since.elapsed() < CACHE_TIME);
        if let Some((_, lookup)) = cache.get(wanted) {
            return lookup.clone();
        }

        let lookup = self.read(wanted).await.map_err(|cause| {
            Refusal::failed(format!("the route's Secret {} {cause}; tell the policy's owner", wanted.name))
        });
        cache.insert(wanted.clone(), (Instant::now(), lookup.clone()));
        lookup
    }

    async fn read(&self, wanted: &SecretKey) -> Result<Vec<u8>, SecretError> {
        match tokio::time::timeout(READ_TIMEOUT, self.api.get(&wanted.name)).await {
            Ok(Ok(secret)) => match secret.data.unwrap_or_default().remove(&wanted.key) {
                Some(value) => Ok(value.0),
                None => Err(SecretError::NoKey(wanted.key.clone())),
            },
            Ok(Err(kube::Error::Api(status))) if status.code == 403 => Err(SecretError::Forbidden),
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => Err(SecretError::Missing),
            _ => Err(SecretError::Unavailable),
        }
    }
}
