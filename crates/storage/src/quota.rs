//! Bounds what one caller keeps in a bucket.
//!
//! The bucket's own listing is the count, so nothing can drift from it. Between two listings, a process adds what it
//! stores itself, and cannot see what others store. So it lists again after a short time, and also once it has added a
//! small share of the room that was left. That share is all that it can add to a bucket that others have filled.
//!
//! An output's key does not name its caller, so an empty object, a *charge*, states its size.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use object_store::{ObjectMeta, ObjectStoreExt, PutPayload};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::bucket::Bucket;
use crate::error::Error;
use crate::scope::Scope;

/// Limit: How long a process that writes for a caller relies on one listing of that caller's objects.
const MAX_LISTING_AGE: Duration = Duration::from_secs(30);
/// Limit: The percentage of a caller's free room that a process fills before it lists the caller's objects again.
const PERCENT_PER_LISTING: u64 = 3;
/// Limit: What a process stores between two listings where that percentage is less, so that small writes share a listing.
const MIN_BYTES_PER_LISTING: u64 = 1 << 20;
/// A refusal rests on a listing that is at most this old, so room that was freed is soon found.
const MAX_REFUSAL_AGE: Duration = Duration::from_secs(2);

/// What a process knows of all callers' quotas.
#[derive(Clone, Default)]
pub struct Quotas(Arc<Mutex<HashMap<QuotaKey, Arc<QuotaState>>>>);

#[derive(PartialEq, Eq, Hash)]
struct QuotaKey {
    endpoint: Option<String>,
    bucket: String,
    /// The start of the keys of the caller's workspaces.
    prefix: String,
}

/// What a process knows of one caller's quota. The two counters only ever grow.
#[derive(Default)]
struct QuotaState {
    measurement: tokio::sync::Mutex<Option<Measurement>>,
    /// The bytes that this process has admitted.
    admitted: AtomicU64,
    /// The admitted bytes whose upload has ended. The rest are in no listing yet.
    ended: AtomicU64,
}

/// The result of listing a caller's objects.
#[derive(Clone, Copy)]
struct Measurement {
    taken_at: Instant,
    /// The bytes that were listed, and those that this process was still uploading.
    used: u64,
    /// The value of [`QuotaState::admitted`] at that time.
    admitted: u64,
}

/// One caller's room in one policy's bucket.
#[derive(Clone)]
pub struct Quota {
    bucket: Bucket,
    scope: Scope,
    state: Arc<QuotaState>,
}

/// The part of a quota that an unfinished upload takes. Drop it once the object is stored or given up.
pub struct Uploading {
    quota: Quota,
    bytes: u64,
}

impl Quotas {
    pub fn of(&self, bucket: &Bucket, scope: &Scope) -> Quota {
        let settings = bucket.settings();
        let key = QuotaKey {
            endpoint: settings.endpoint.clone(),
            bucket: settings.bucket.clone(),
            prefix: settings.workspace_prefix(&scope.namespace, &scope.policy, scope.owner()),
        };

        let mut known = self.0.lock();
        // Idle callers are forgotten whenever the table would have to grow.
        if known.len() == known.capacity() {
            known.retain(|_, state| Arc::strong_count(state) > 1 || state.is_fresh());
        }
        let state = known.entry(key).or_default().clone();
        Quota { bucket: bucket.clone(), scope: scope.clone(), state }
    }
}

impl QuotaState {
    fn is_fresh(&self) -> bool {
        let Ok(measurement) = self.measurement.try_lock() else { return false };
        measurement.is_some_and(|last| last.taken_at.elapsed() < MAX_LISTING_AGE)
    }
}

impl Measurement {
    /// `added` is what this process has admitted since the measurement, with the bytes that are asked for now.
    fn has_room_for(self, added: u64, limit: u64) -> bool {
        self.used.saturating_add(added) <= limit
    }

    /// Returns whether `added` may be judged by this measurement, with no new listing.
    fn can_judge(self, added: u64, limit: u64) -> bool {
        let age = self.taken_at.elapsed();
        if !self.has_room_for(added, limit) {
            return age < MAX_REFUSAL_AGE;
        }
        let share_of_room = (limit - self.used) / 100 * PERCENT_PER_LISTING;
        age < MAX_LISTING_AGE && added <= share_of_room.max(MIN_BYTES_PER_LISTING)
    }
}

impl Quota {
    /// Fails unless that many more bytes would fit. It takes no room.
    pub async fn check(&self, bytes: u64) -> Result<(), Error> {
        let mut measurement = self.state.measurement.lock().await;
        self.ensure_room(&mut measurement, bytes).await
    }

    pub fn begin_upload(&self) -> Uploading {
        Uploading { quota: self.clone(), bytes: 0 }
    }

    /// Charges a run's output to the caller, until the output expires.
    pub(crate) async fn charge_output(&self, run_uid: &str, index: usize, bytes: u64) -> Result<(), Error> {
        let mut uploading = self.begin_upload();
        uploading.add(bytes).await?;

        let folder = self.bucket.settings().charges_prefix(&self.scope.namespace, self.scope.owner());
        let key = format!("{folder}/{run_uid}.{index}.{bytes}").into();
        self.bucket.objects().put(&key, PutPayload::new()).await.map_err(|error| self.bucket.explain(&error))?;
        Ok(())
    }

    async fn admit(&self, bytes: u64) -> Result<(), Error> {
        // The lock is held until the bytes are counted, so that two writes cannot take the same room.
        let mut measurement = self.state.measurement.lock().await;
        self.ensure_room(&mut measurement, bytes).await?;
        self.state.admitted.fetch_add(bytes, Ordering::SeqCst);
        Ok(())
    }

    async fn ensure_room(&self, last: &mut Option<Measurement>, bytes: u64) -> Result<(), Error> {
        let limit = self.bucket.settings().max_bytes_per_caller();
        let admitted = self.state.admitted.load(Ordering::SeqCst);
        let added_since = |measurement: Measurement| (admitted - measurement.admitted).saturating_add(bytes);

        let measurement = match *last {
            Some(measurement) if measurement.can_judge(added_since(measurement), limit) => measurement,
            _ => *last.insert(Box::pin(self.measure(admitted)).await?),
        };
        if !measurement.has_room_for(added_since(measurement), limit) {
            return Err(Error::OverQuota { most: limit });
        }
        Ok(())
    }

    async fn measure(&self, admitted: u64) -> Result<Measurement, Error> {
        // This is read before the listing, so that an upload that ends meanwhile cannot be missed by both.
        let uploading = admitted - self.state.ended.load(Ordering::SeqCst);

        let settings = self.bucket.settings();
        let Scope { namespace, policy, .. } = &self.scope;
        let owner = self.scope.owner();
        let (snapshots, uploads, outputs) = tokio::try_join!(
            self.sum(settings.workspace_prefix(namespace, policy, owner), |object| object.size),
            self.sum(settings.uploads_prefix(namespace, owner), |object| object.size),
            self.sum(settings.charges_prefix(namespace, owner), charged_bytes),
        )?;

        let used = [snapshots, uploads, outputs, uploading].into_iter().fold(0, u64::saturating_add);
        Ok(Measurement { taken_at: Instant::now(), used, admitted })
    }

    async fn sum(&self, prefix: String, size_of: fn(&ObjectMeta) -> u64) -> Result<u64, Error> {
        let mut objects = self.bucket.objects().list(Some(&prefix.into()));
        let mut sum = 0_u64;
        while let Some(object) = objects.try_next().await.map_err(|error| self.bucket.explain(&error))? {
            sum = sum.saturating_add(size_of(&object));
        }
        Ok(sum)
    }
}

/// A charge's key ends in a dot and the size of its output.
fn charged_bytes(charge: &ObjectMeta) -> u64 {
    charge.location.extension().and_then(|bytes| bytes.parse().ok()).unwrap_or(0)
}

impl Uploading {
    /// Takes room for bytes that are about to be stored.
    pub async fn add(&mut self, bytes: u64) -> Result<(), Error> {
        self.quota.admit(bytes).await?;
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Uploading {
    /// The bytes count until the next listing, which finds them only if they were stored.
    fn drop(&mut self) {
        self.quota.state.ended.fetch_add(self.bytes, Ordering::SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const MIB: u64 = 1 << 20;
    const GIB: u64 = 1 << 30;
    const LIMIT: u64 = 10 * GIB;
    const RUN: &str = "3f2b8c1e-0000-4000-8000-000000000000";

    /// Each call stands in for another process, since the quotas share nothing but the bucket.
    fn quota(bucket: &Bucket, caller: &str) -> Quota {
        Quotas::default().of(bucket, &Scope::new("team", "default", Some(caller)))
    }

    /// Stores outputs of one size until one is refused, and returns the bytes that were stored.
    async fn fill(quota: &Quota, run_uid: &str, size: u64) -> u64 {
        let mut stored = 0;
        for index in 0..2000 {
            if quota.charge_output(run_uid, index, size).await.is_err() {
                return stored;
            }
            stored += size;
        }
        panic!("no output was refused");
    }

    #[tokio::test(start_paused = true)]
    async fn outputs_count_for_their_caller_alone_in_every_process_until_they_expire() {
        let bucket = Bucket::in_memory();
        quota(&bucket, "a").charge_output(RUN, 0, 9 * GIB).await.unwrap();
        let elsewhere = quota(&bucket, "a");
        assert_eq!(elsewhere.check(2 * GIB).await, Err(Error::OverQuota { most: LIMIT }));
        assert_eq!(quota(&bucket, "b").check(2 * GIB).await, Ok(()));

        let charges: Vec<_> = bucket.objects().list(None).try_collect().await.unwrap();
        let key = charges[0].location.as_ref();
        assert_eq!(bucket.settings().namespace_of(key), Some("team"), "it would never expire");
        bucket.delete(key).await.unwrap();
        tokio::time::advance(MAX_REFUSAL_AGE).await;
        assert_eq!(elsewhere.check(2 * GIB).await, Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn an_unfinished_upload_counts_however_long_it_takes_and_an_abandoned_one_stops_counting() {
        let quota = quota(&Bucket::in_memory(), "a");
        let mut upload = quota.begin_upload();
        upload.add(6 * GIB).await.unwrap();
        tokio::time::advance(2 * MAX_LISTING_AGE).await;
        assert!(quota.check(6 * GIB).await.is_err());

        drop(upload);
        tokio::time::advance(MAX_REFUSAL_AGE).await;
        assert_eq!(quota.check(6 * GIB).await, Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_process_that_saw_an_empty_bucket_adds_only_its_share_once_another_has_filled_it() {
        let bucket = Bucket::in_memory();
        let unaware = quota(&bucket, "a");
        unaware.check(0).await.unwrap();
        assert_eq!(fill(&quota(&bucket, "a"), "first", GIB).await, LIMIT);

        let overshoot = fill(&unaware, "second", 16 * MIB).await;
        assert!(overshoot <= LIMIT / 100 * PERCENT_PER_LISTING, "{overshoot}");
    }

    #[tokio::test(start_paused = true)]
    async fn processes_that_write_side_by_side_fill_the_quota_and_pass_it_by_a_mebibyte_each_at_most() {
        let bucket = Bucket::in_memory();
        let processes = [(); 3].map(|()| quota(&bucket, "a"));
        let mut stored = LIMIT - 100 * MIB;
        processes[0].charge_output(RUN, 0, stored).await.unwrap();

        for (index, process) in (1..1000).zip(processes.iter().cycle()) {
            if process.charge_output(RUN, index, MIB / 4).await.is_ok() {
                stored += MIB / 4;
            }
        }
        assert!((LIMIT..=LIMIT + 3 * MIB).contains(&stored), "{stored}");
    }

    #[tokio::test(start_paused = true)]
    async fn small_writes_share_one_listing_even_near_the_limit() {
        for used in [0, LIMIT - MIB] {
            let bucket = Bucket::in_memory();
            quota(&bucket, "a").charge_output(RUN, 0, used).await.unwrap();

            let quota = quota(&bucket, "a");
            let mut listed_at = HashSet::new();
            for index in 1..=200 {
                quota.charge_output(RUN, index, 4096).await.unwrap();
                listed_at.insert(quota.state.measurement.lock().await.unwrap().taken_at);
                tokio::time::advance(Duration::from_millis(10)).await;
            }
            assert_eq!(listed_at.len(), 1, "{used}");
        }
    }
}
