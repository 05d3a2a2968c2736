//! Opens a bucket, and reads and deletes its objects.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::{BackoffConfig, ClientOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use sandboxrun_api::storage::Storage;

use crate::content::Content;
use crate::credentials::with_credentials;
use crate::error::Error;

/// Limit: How long a request to a bucket is tried again, after a server's error, throttling or a broken connection.
const RETRY_FOR: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    storage: Storage,
}

impl Bucket {
    /// Opens the bucket with the credentials that `lookup` gives under the usual `AWS_` names.
    pub fn open(storage: &Storage, lookup: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let builder = with_credentials(AmazonS3Builder::new(), lookup)?;

        let is_plain_http = storage.endpoint.as_ref().is_some_and(|url| url.starts_with("http://"));
        // Without a fixed key, a token service is asked for one, and that is reached over TLS even if the bucket is not.
        let has_fixed_key = builder.get_config_value(&AmazonS3ConfigKey::AccessKeyId).is_some();
        let options = ClientOptions::new()
            .with_allow_http(is_plain_http)
            .with_no_system_certificates(is_plain_http && has_fixed_key)
            .with_timeout_disabled()
            .with_read_timeout(Duration::from_mins(1));

        let backoff = BackoffConfig { max_backoff: Duration::from_secs(4), base: 3.0, ..BackoffConfig::default() };
        let mut builder = builder
            .with_client_options(options)
            .with_retry(RetryConfig { backoff, max_retries: 100, retry_timeout: RETRY_FOR })
            .with_bucket_name(&storage.bucket)
            .with_region(storage.region.as_deref().unwrap_or("us-east-1"));
        if let Some(endpoint) = &storage.endpoint {
            builder = builder.with_endpoint(endpoint);
        }

        let store = builder
            .build()
            .map_err(|error| Error::Misconfigured { bucket: storage.bucket.clone(), cause: error.to_string() })?;
        Ok(Self { store: Arc::new(store), storage: storage.clone() })
    }

    /// Makes a stand-in that keeps its objects in memory, for tests.
    #[doc(hidden)]
    pub fn in_memory() -> Self {
        Self { store: Arc::new(object_store::memory::InMemory::new()), storage: Storage::default() }
    }

    /// Returns the object's bytes, or `None` if there is no such object.
    pub async fn read(&self, key: &str) -> Result<Option<Content>, Error> {
        match self.store.get(&key.into()).await {
            Ok(found) => {
                let bucket = self.clone();
                Ok(Some(found.into_stream().map_err(move |error| bucket.explain(&error)).boxed()))
            }
            Err(error) => self.explain_read(&error),
        }
    }

    /// Returns whether an object of this size is there, with at least half of its lifetime left.
    pub async fn holds(&self, key: &str, size: u64) -> bool {
        // This only saves an upload, whose own retries should be the only long wait for a bucket that is down.
        let found = tokio::time::timeout(Duration::from_secs(3), self.store.head(&key.into())).await;
        let Ok(Ok(object)) = found else { return false };
        object.size == size && age(&object) < self.storage.lifetime() / 2
    }

    pub async fn delete(&self, key: &str) -> Result<(), Error> {
        self.store.delete(&key.into()).await.map_err(|error| self.explain(&error))
    }

    /// Gives access for requests that have no method here. Pass their errors to [`Self::explain`].
    pub fn objects(&self) -> &dyn ObjectStore {
        &self.store
    }

    pub(crate) fn shared_objects(&self) -> Arc<dyn ObjectStore> {
        self.store.clone()
    }

    pub fn settings(&self) -> &Storage {
        &self.storage
    }

    /// Turns an error of the library into one that names the cause and the remedy.
    pub fn explain(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        Error::of(&self.storage.bucket, error)
    }

    /// Works like [`Self::explain`] for a failed read, but returns `None` if there is just no such object.
    pub fn explain_read<T>(&self, error: &object_store::Error) -> Result<Option<T>, Error> {
        match self.explain(error) {
            Error::Missing { code, .. } if code != "NoSuchBucket" => Ok(None),
            Error::Refused { bucket, code } if code == "AccessDenied" => Err(Error::Hidden { bucket }),
            other => Err(other),
        }
    }
}

/// Returns how long ago the object was written.
pub fn age(object: &ObjectMeta) -> Duration {
    let seconds = jiff::Timestamp::now().as_second() - object.last_modified.timestamp();
    Duration::from_secs(seconds.try_into().unwrap_or(0))
}
