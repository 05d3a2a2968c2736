//! Bounds what one caller keeps in a bucket.
//!
//! The bucket's own listing is the count, so nothing can drift from it. Between two listings, each process adds what it
//! stores itself. An output's key does not name its caller, so an empty object, a *charge*, states its size.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use object_store::{ObjectStoreExt, PutPayload};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Bucket, Error, Scope};

/// Limit: How long a process may not know what others have added to a caller's share of a bucket.
const LISTING_LASTS: Duration = Duration::from_secs(30);
/// A refusal rests on a listing that is at most this old, so room that was freed is soon found.
const REFUSAL_LASTS: Duration = Duration::from_secs(2);

/// What a process knows of all callers, by the bucket's endpoint and name and the start of the caller's keys.
#[derive(Clone, Default)]
pub struct Quotas(Arc<Mutex<HashMap<Place, Arc<Usage>>>>);

type Place = (Option<String>, String, String);

#[derive(Default)]
struct Usage {
    count: tokio::sync::Mutex<Option<Count>>,
    /// The bytes of unfinished uploads, which no listing shows.
    uploading: AtomicU64,
    /// The bytes of the uploads that have ended since the count was last changed.
    uploaded: AtomicU64,
}

struct Count {
    listed_at: Instant,
    bytes: u64,
}

/// One caller's room in one policy's bucket.
#[derive(Clone)]
pub struct Quota {
    bucket: Bucket,
    scope: Scope,
    usage: Arc<Usage>,
}

/// The part of a quota that an unfinished upload takes.
pub struct Uploading {
    quota: Quota,
    bytes: u64,
}

impl Quotas {
    pub fn of(&self, bucket: &Bucket, scope: &Scope) -> Quota {
        let storage = &bucket.storage;
        let prefix = storage.workspace_prefix(&scope.namespace, &scope.policy, scope.owner());
        let mut known = self.0.lock();
        // Idle callers are forgotten whenever the table would have to grow.
        if known.len() == known.capacity() {
            known.retain(|_, usage| Arc::strong_count(usage) > 1 || usage.is_fresh());
        }
        let usage = known.entry((storage.endpoint.clone(), storage.bucket.clone(), prefix)).or_default().clone();
        Quota { bucket: bucket.clone(), scope: scope.clone(), usage }
    }
}

impl Usage {
    fn is_fresh(&self) -> bool {
        self.count.try_lock().is_ok_and(|count| count.as_ref().is_some_and(|count| count.is_within(LISTING_LASTS)))
    }
}

impl Count {
    fn is_within(&self, age: Duration) -> bool {
        self.listed_at.elapsed() < age
    }
}

impl Quota {
    /// Whether that many more bytes would fit.
    pub async fn check(&self, bytes: u64) -> Result<(), Error> {
        self.if_they_fit(bytes, |_| {}).await
    }

    /// For bytes that are about to be stored.
    pub async fn charge(&self, bytes: u64) -> Result<(), Error> {
        self.if_they_fit(bytes, |count| count.bytes += bytes).await
    }

    /// For a run's output, which then counts until it expires.
    pub async fn charge_output(&self, run_uid: &str, index: usize, bytes: u64) -> Result<(), Error> {
        self.charge(bytes).await?;
        let folder = self.bucket.storage.charges_prefix(&self.scope.namespace, self.scope.owner());
        let key = format!("{folder}/{run_uid}.{index}.{bytes}").into();
        self.bucket.store.put(&key, PutPayload::new()).await.map(drop).map_err(|error| self.bucket.explain(&error))
    }

    pub fn begin_upload(&self) -> Uploading {
        Uploading { quota: self.clone(), bytes: 0 }
    }

    async fn if_they_fit(&self, bytes: u64, take: impl FnOnce(&mut Count)) -> Result<(), Error> {
        let most = self.bucket.storage.max_bytes_per_caller();
        let fits =
            |count: &Count| (count.bytes + self.usage.uploading.load(Ordering::SeqCst)).saturating_add(bytes) <= most;

        let mut known = self.usage.count.lock().await;
        let uploaded = self.usage.uploaded.swap(0, Ordering::SeqCst);
        let last = known.take().map(|count| Count { bytes: count.bytes + uploaded, ..count });
        let usable = last.filter(|count| count.is_within(if fits(count) { LISTING_LASTS } else { REFUSAL_LASTS }));
        let count = known.insert(match usable {
            Some(count) => count,
            None => Box::pin(self.list()).await?,
        });
        if !fits(count) {
            return Err(Error::OverQuota { most });
        }
        take(count);
        Ok(())
    }

    async fn list(&self) -> Result<Count, Error> {
        let (storage, scope) = (&self.bucket.storage, &self.scope);
        let sum = |prefix: String, size: fn(&object_store::ObjectMeta) -> u64| {
            let objects = self.bucket.store.list(Some(&prefix.into()));
            objects.try_fold(0_u64, move |sum, object| std::future::ready(Ok(sum.saturating_add(size(&object)))))
        };
        let sums = tokio::try_join!(
            sum(storage.workspace_prefix(&scope.namespace, &scope.policy, scope.owner()), |object| object.size),
            sum(storage.uploads_prefix(&scope.namespace, scope.owner()), |object| object.size),
            sum(storage.charges_prefix(&scope.namespace, scope.owner()), |charge| {
                charge.location.extension().and_then(|bytes| bytes.parse::<u64>().ok()).unwrap_or(0).min(1 << 50)
            }),
        );
        let (snapshots, uploads, outputs) = sums.map_err(|error| self.bucket.explain(&error))?;
        Ok(Count { listed_at: Instant::now(), bytes: (snapshots + uploads).saturating_add(outputs).min(1 << 62) })
    }
}

impl Uploading {
    pub async fn add(&mut self, bytes: u64) -> Result<(), Error> {
        self.quota.if_they_fit(bytes, |_| _ = self.quota.usage.uploading.fetch_add(bytes, Ordering::SeqCst)).await?;
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Uploading {
    /// If the upload was given up, the next listing gives its bytes back.
    fn drop(&mut self) {
        self.quota.usage.uploaded.fetch_add(self.bytes, Ordering::SeqCst);
        self.quota.usage.uploading.fetch_sub(self.bytes, Ordering::SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;
    const RUN: &str = "3f2b8c1e-0000-4000-8000-000000000000";

    fn quota(quotas: &Quotas, bucket: &Bucket, caller: &str) -> Quota {
        quotas.of(bucket, &Scope::new("team", "default", Some(caller)))
    }

    #[tokio::test(start_paused = true)]
    async fn outputs_count_for_their_caller_alone_in_every_process_until_they_expire() {
        let bucket = Bucket::in_memory();
        quota(&Quotas::default(), &bucket, "a").charge_output(RUN, 0, 9 * GIB).await.unwrap();
        let elsewhere = Quotas::default();
        assert_eq!(quota(&elsewhere, &bucket, "a").charge(2 * GIB).await, Err(Error::OverQuota { most: 10 * GIB }));
        assert_eq!(quota(&elsewhere, &bucket, "b").charge(2 * GIB).await, Ok(()));

        let charges: Vec<_> = bucket.store.list(None).try_collect().await.unwrap();
        assert_eq!(bucket.storage.namespace_of(charges[0].location.as_ref()), Some("team"), "it would never expire");
        bucket.delete(charges[0].location.as_ref()).await.unwrap();
        tokio::time::advance(REFUSAL_LASTS).await;
        assert_eq!(quota(&elsewhere, &bucket, "a").charge(2 * GIB).await, Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn an_unfinished_upload_counts_however_long_it_takes_and_an_abandoned_one_stops_counting() {
        let quota = quota(&Quotas::default(), &Bucket::in_memory(), "a");
        let mut upload = quota.begin_upload();
        upload.add(6 * GIB).await.unwrap();
        tokio::time::advance(2 * LISTING_LASTS).await;
        assert!(quota.check(6 * GIB).await.is_err());
        drop(upload);
        tokio::time::advance(REFUSAL_LASTS).await;
        assert_eq!(quota.check(6 * GIB).await, Ok(()));
    }
}
