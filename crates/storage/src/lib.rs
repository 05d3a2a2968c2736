//! A policy's bucket, as both the controller and the front ends use it: streamed, and pinned by hash.

mod content;
mod error;
mod expiry;
mod quota;
mod scope;
mod upload;

use std::sync::Arc;
use std::time::Duration;

pub use content::{Content, inline, pinned};
pub use error::Error;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::{BackoffConfig, ClientOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
pub use quota::{Quota, Quotas, Uploading};
use sandboxrun_api::storage::Storage;
pub use scope::Scope;
pub use upload::Upload;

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
        let plain = storage.endpoint.as_ref().is_some_and(|url| url.starts_with("http://"));
        let options = ClientOptions::new()
            .with_allow_http(plain)
            .with_timeout_disabled()
            .with_read_timeout(Duration::from_mins(1));
        let builder = with_credentials(AmazonS3Builder::new(), lookup)?;
        // A token service is reached over TLS even if the bucket is not.
        let needs_no_tls = plain && builder.get_config_value(&AmazonS3ConfigKey::AccessKeyId).is_some();
        let backoff = BackoffConfig { max_backoff: Duration::from_secs(4), base: 3.0, ..BackoffConfig::default() };
        let mut builder = builder
            .with_client_options(options.with_no_system_certificates(needs_no_tls))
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

    /// A stand-in that keeps its objects in memory, for tests.
    #[doc(hidden)]
    pub fn in_memory() -> Self {
        Self { store: Arc::new(object_store::memory::InMemory::new()), storage: Storage::default() }
    }

    /// The object's bytes, or `None` if there is no such object.
    pub async fn read(&self, key: &str) -> Result<Option<Content>, Error> {
        match self.store.get(&key.into()).await {
            Ok(found) => {
                let bucket = self.clone();
                Ok(Some(found.into_stream().map_err(move |error| bucket.explain(&error)).boxed()))
            }
            Err(error) => self.explain(&error).of_a_read().map_or(Ok(None), Err),
        }
    }

    pub fn write(&self, key: String) -> Upload {
        Upload::new(self.clone(), key)
    }

    /// Whether an object of this size is there, with at least half of its life before it.
    pub async fn holds(&self, key: &str, size: u64) -> bool {
        // This only saves an upload, whose own retries should be the only long wait for a bucket that is down.
        let found = tokio::time::timeout(Duration::from_secs(3), self.store.head(&key.into())).await;
        found
            .ok()
            .and_then(Result::ok)
            .is_some_and(|object| object.size == size && age(&object) < self.storage.lifetime() / 2)
    }

    pub async fn delete(&self, key: &str) -> Result<(), Error> {
        self.store.delete(&key.into()).await.map_err(|error| self.explain(&error))
    }

    /// For requests that have no method here. Pass their errors to [`Self::explain`].
    pub fn objects(&self) -> &dyn ObjectStore {
        &self.store
    }

    pub fn settings(&self) -> &Storage {
        &self.storage
    }

    pub fn explain(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        Error::of(&self.storage.bucket, error)
    }
}

pub fn age(object: &ObjectMeta) -> Duration {
    let seconds = jiff::Timestamp::now().as_second() - object.last_modified.timestamp();
    Duration::from_secs(seconds.try_into().unwrap_or(0))
}

/// All that is read from a policy's Secret. Other variables would let it name a file or a URL to take credentials from.
pub const SECRET_KEYS: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

/// Given no credentials, object_store would ask the cloud's metadata service for the node's own. So one whole set
/// must be present.
fn with_credentials(
    builder: AmazonS3Builder,
    lookup: impl Fn(&str) -> Option<String>,
) -> Result<AmazonS3Builder, Error> {
    use AmazonS3ConfigKey as Key;
    const SETS: [[(&str, Key); 2]; 3] = [
        [("AWS_ACCESS_KEY_ID", Key::AccessKeyId), ("AWS_SECRET_ACCESS_KEY", Key::SecretAccessKey)],
        [("AWS_ROLE_ARN", Key::RoleArn), ("AWS_WEB_IDENTITY_TOKEN_FILE", Key::WebIdentityTokenFile)],
        [
            ("AWS_CONTAINER_CREDENTIALS_FULL_URI", Key::ContainerCredentialsFullUri),
            ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", Key::ContainerAuthorizationTokenFile),
        ],
    ];
    // A value read from a file often ends in a newline. One that is not printable cannot go in a header.
    let value = |name| {
        let value = lookup(name)?.trim().to_owned();
        (!value.is_empty() && !value.contains(char::is_control)).then_some(value)
    };
    for [(first, first_key), (second, second_key)] in SETS {
        if let (Some(first), Some(second)) = (value(first), value(second)) {
            let builder = builder.with_config(first_key, first).with_config(second_key, second);
            let sts = value("AWS_ENDPOINT_URL_STS");
            let builder = sts.into_iter().fold(builder, |builder, url| builder.with_config(Key::StsEndpoint, url));
            return Ok(value("AWS_SESSION_TOKEN").into_iter().fold(builder, AmazonS3Builder::with_token));
        }
    }
    Err(Error::NoCredentials)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_whole_set_of_credentials_nothing_is_opened() {
        let given = |names: &[&str]| {
            with_credentials(AmazonS3Builder::new(), |name| names.contains(&name).then(|| "value\n".to_owned()))
        };
        for partial in [&[][..], &["AWS_ACCESS_KEY_ID"], &["AWS_ROLE_ARN", "AWS_SECRET_ACCESS_KEY"]] {
            assert_eq!(given(partial).unwrap_err(), Error::NoCredentials, "{partial:?}");
        }
        let builder = given(&["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]).unwrap();
        assert_eq!(builder.get_config_value(&AmazonS3ConfigKey::AccessKeyId).unwrap(), "value");
    }
}
