//! Opens the policies' buckets with the controller's own access, and keeps their connections.

use std::collections::VecDeque;
use std::sync::Arc;

use kube::Client;
use parking_lot::Mutex;
use sandboxrun_api::storage::Storage;
use sandboxrun_storage::{Bucket, Quotas, SECRET_KEYS};

use crate::kube::{SecretError, Secrets};

/// How many buckets keep their connections.
const OPEN_BUCKETS: usize = 64;

/// The texts reach a run's status.
#[derive(Debug, thiserror::Error)]
pub enum BucketError {
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error("the controller has no workload identity; set the chart's controller.workloadIdentity, or use a Secret")]
    NoIdentity,
    #[error("Secret {0}: {1}")]
    SecretUnusable(String, sandboxrun_storage::Error),
    #[error(transparent)]
    Storage(#[from] sandboxrun_storage::Error),
}

/// Where a policy's objects are. Policies with the same one share their objects, whatever their other settings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BucketPrefix {
    endpoint: Option<String>,
    bucket: String,
    prefix: String,
}

impl BucketPrefix {
    pub fn of(storage: &Storage) -> Self {
        let endpoint = storage.endpoint.as_ref().map(|url| url.trim_end_matches('/').to_owned());
        Self { endpoint, bucket: storage.bucket.clone(), prefix: storage.root().to_owned() }
    }
}

/// The values of a Secret's keys.
type Keys = [Option<String>; SECRET_KEYS.len()];

#[derive(Clone)]
pub struct Buckets {
    secrets: Secrets,
    /// The latest bucket comes first. One that has the workload identity keeps its temporary keys and renews them.
    opened: Arc<Mutex<VecDeque<(Storage, Keys, Bucket)>>>,
    pub quotas: Quotas,
}

impl Buckets {
    pub fn new(client: Client, system_namespace: &str) -> Self {
        Self { secrets: Secrets::new(client, system_namespace), opened: Arc::default(), quotas: Quotas::default() }
    }

    /// A stand-in that opens `storage`, which must use the workload identity, as a bucket in memory.
    #[cfg(test)]
    pub fn in_memory(client: Client, storage: &Storage) -> Self {
        let buckets = Self::new(client, "system");
        buckets.opened.lock().push_front((storage.clone(), Keys::default(), Bucket::in_memory()));
        buckets
    }

    /// The Secret is read each time, so that a rotation needs no restart.
    pub async fn open(&self, storage: &Storage) -> Result<Bucket, BucketError> {
        let secret = if storage.workload_identity { None } else { Some(self.secrets.read(storage.secret()).await?) };
        let keys = SECRET_KEYS.map(|name| secret.as_ref()?.text(name));
        let mut opened = self.opened.lock();
        if let Some((.., bucket)) = opened.iter().find(|(known, with, _)| known == storage && *with == keys) {
            return Ok(bucket.clone());
        }

        let bucket = match secret {
            Some(secret) => Bucket::open(storage, |name| secret.text(name).filter(|_| SECRET_KEYS.contains(&name)))
                .map_err(|cause| BucketError::SecretUnusable(secret.name, cause))?,
            None => Bucket::open(storage, |name| std::env::var(name).ok()).map_err(|error| match error {
                sandboxrun_storage::Error::NoCredentials => BucketError::NoIdentity,
                other => other.into(),
            })?,
        };
        opened.push_front((storage.clone(), keys, bucket.clone()));
        opened.truncate(OPEN_BUCKETS);
        Ok(bucket)
    }
}
