//! Reads the routes' Secrets, from the proxy's own namespace.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use sandboxrun_api::egress::SecretKey;
use tokio::sync::Mutex;

use super::refusal::Refusal;

/// How long an answer is used, so that code cannot turn its requests into load on the API server.
const FRESH: Duration = Duration::from_secs(5);

type Answer = Result<Vec<u8>, Refusal>;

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
    answers: Mutex<HashMap<SecretKey, (Instant, Answer)>>,
}

impl Secrets {
    pub fn new(api: Api<Secret>) -> Self {
        Self { api, answers: Mutex::default() }
    }

    pub async fn get(&self, place: &SecretKey) -> Answer {
        let mut answers = self.answers.lock().await;
        answers.retain(|_, (since, _)| since.elapsed() < FRESH);
        if let Some((_, answer)) = answers.get(place) {
            return answer.clone();
        }
        let answer = self.read(place).await.map_err(|cause| {
            Refusal::failed(format!("the route's Secret {} {cause}; tell the policy's owner", place.name))
        });
        answers.insert(place.clone(), (Instant::now(), answer.clone()));
        answer
    }

    async fn read(&self, place: &SecretKey) -> Result<Vec<u8>, SecretError> {
        match tokio::time::timeout(FRESH, self.api.get(&place.name)).await {
            Ok(Ok(secret)) => secret
                .data
                .and_then(|mut data| Some(data.remove(&place.key)?.0))
                .ok_or_else(|| SecretError::NoKey(place.key.clone())),
            Ok(Err(kube::Error::Api(status))) if status.code == 403 => Err(SecretError::Forbidden),
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => Err(SecretError::Missing),
            _ => Err(SecretError::Unavailable),
        }
    }
}
