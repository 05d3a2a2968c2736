//! A policy's bucket, as both the controller and the front ends use it: streamed, and pinned by hash.

mod content;
mod upload;

use std::sync::Arc;
use std::time::Duration;

pub use content::{Content, inline, pinned};
use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::{ClientOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use sandboxrun_api::storage::Storage;
use sandboxrun_api::text::excerpt;
pub use upload::Upload;

/// The text names the cause and the remedy. It reaches a run's status, so it never quotes the server's answer whole:
/// a refusal can hold the access key.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("there are no credentials for the bucket; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")]
    NoCredentials,
    #[error("bucket {bucket:?} cannot be opened: {cause}")]
    Misconfigured { bucket: String, cause: String },
    #[error("bucket {bucket:?} refused the credentials; check them and their rights on it")]
    Refused { bucket: String },
    #[error("bucket {bucket:?} does not exist; create it, or mend the policy's storage")]
    Missing { bucket: String },
    #[error("bucket {bucket:?} failed ({cause}); check the policy's storage and that the server is up")]
    Failed { bucket: String, cause: String },
}

#[derive(Clone)]
pub struct Bucket {
    store: Arc<AmazonS3>,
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
        let mut builder = with_credentials(AmazonS3Builder::new(), lookup)?
            .with_client_options(options.with_no_system_certificates(plain))
            .with_retry(RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(20), ..Default::default() })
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

    /// The object's bytes, or `None` if there is no such object.
    pub async fn read(&self, key: &str) -> Result<Option<Content>, Error> {
        match self.store.get(&key.into()).await {
            Ok(found) => {
                let bucket = self.clone();
                Ok(Some(found.into_stream().map_err(move |error| bucket.explain(&error)).boxed()))
            }
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.explain(&error)),
        }
    }

    pub fn write(&self, key: String) -> Upload {
        Upload::new(self.clone(), key)
    }

    /// Whether an object of this size is there, with at least half of its life before it.
    pub async fn holds(&self, key: &str, size: u64) -> bool {
        let found = self.store.head(&key.into()).await;
        found.is_ok_and(|object| object.size == size && age(&object) < self.storage.lifetime() / 2)
    }

    pub async fn delete(&self, key: &str) -> Result<(), Error> {
        self.store.delete(&key.into()).await.map_err(|error| self.explain(&error))
    }

    /// Deletes our objects that are older than `lifetime`, and counts them. A key of any other shape is left alone.
    pub async fn expire(&self, lifetime: Duration) -> Result<usize, Error> {
        let storage = self.storage.clone();
        let due = move |object: &ObjectMeta| {
            std::future::ready(age(object) > lifetime && storage.namespace_of(object.location.as_ref()).is_some())
        };
        let keys = self.store.list(Some(&self.storage.root().into())).try_filter(due).map_ok(|object| object.location);
        let deleted = self.store.delete_stream(keys.boxed()).try_fold(0, async |count, _| Ok(count + 1));
        deleted.await.map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
        let bucket = self.storage.bucket.clone();
        match error.downcast_ref() {
            Some(PermissionDenied { .. } | Unauthenticated { .. }) => Error::Refused { bucket },
            Some(NotFound { .. }) => Error::Missing { bucket },
            _ => {
                // The outer errors repeat the request's URL, which would crowd the cause out.
                let causes = std::iter::successors(Some(error), |error| error.source());
                let cause = causes.last().map(ToString::to_string).unwrap_or_default();
                Error::Failed { bucket, cause: excerpt(cause.split('<').next().unwrap_or_default().trim(), 300) }
            }
        }
    }
}

fn age(object: &ObjectMeta) -> Duration {
    let seconds = jiff::Timestamp::now().as_second() - object.last_modified.timestamp();
    Duration::from_secs(seconds.try_into().unwrap_or(0))
}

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
