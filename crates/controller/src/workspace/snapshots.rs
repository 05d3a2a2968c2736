//! The controller's access to stored snapshots, within a budget of memory and with a cache of the latest roots and pages.

use std::sync::Arc;
use std::time::Duration;

use sandboxrun_api::storage::Storage;
use sandboxrun_budget::{MemoryBudget, Reservation, TooLarge};
use sandboxrun_workspace::snapshot::{
    BASE_MEMORY, Cache, Header, Meter, NARROW_READ_MEMORY, Scope, SnapshotError, SnapshotId, Store, Totals,
};

use super::pins::Pins;
use crate::buckets::{BucketError, BucketPrefix, Buckets};
use crate::kube::{Class, Keyed, Limiter, Permit};

/// Limit: The percentage of the controller's memory that work on snapshots may reserve.
const BUDGET_PERCENT: u64 = 56;
/// Limit: The percentage of that budget that one bucket, one namespace, and one caller in it may hold.
const SHARES: [u64; 3] = [90, 60, 25];
/// Limit: The roots that are read from one bucket at once, in all and of one namespace.
const ROOTS: Class = Class::sharing(16, 8);
/// Limit: The workspaces' records that go to or from one bucket at once, in all and of one namespace.
const RECORDS: Class = Class { most: 4, most_per_flow: 2, most_in_all: 16 };
/// The positions of those two classes in a bucket's limiter.
const FOR_ROOTS: usize = 0;
const FOR_RECORDS: usize = 1;
/// Limit: The memory for the roots and pages of recent snapshots.
const CACHE_BYTES: u64 = 32 << 20;

/// Where a workspace's snapshots are.
#[derive(Clone)]
pub struct Location {
    pub storage: Storage,
    pub scope: Scope,
}

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error(transparent)]
    Bucket(#[from] BucketError),
    #[error(transparent)]
    Snapshot(SnapshotError),
    #[error("the controller cannot take so many files: {0}; raise the chart's controller.resources.limits.memory")]
    Memory(#[from] TooLarge),
}

impl From<SnapshotError> for AccessError {
    fn from(error: SnapshotError) -> Self {
        match error {
            SnapshotError::Memory(too_large) => Self::Memory(too_large),
            other => Self::Snapshot(other),
        }
    }
}

impl AccessError {
    /// Whether another attempt could succeed with nobody's help.
    pub fn is_transient(&self) -> bool {
        use sandboxrun_storage::Error::Failed;
        matches!(
            self,
            Self::Snapshot(SnapshotError::Bucket(Failed { .. }))
                | Self::Bucket(BucketError::Secret(crate::kube::SecretError::Unreadable(..)))
        )
    }
}

pub struct Snapshots {
    pub buckets: Buckets,
    pub installation: String,
    pub pins: Pins,
    budget: Arc<MemoryBudget>,
    limiters: Keyed<BucketPrefix, Limiter>,
    cache: Arc<Cache>,
}

/// Access to the snapshots of one scope.
pub struct Access<'a> {
    pub store: Store,
    snapshots: &'a Snapshots,
    key: (BucketPrefix, Scope),
}

impl Snapshots {
    /// `memory_limit` is that of the whole process.
    pub fn new(buckets: Buckets, installation: String, memory_limit: u64) -> Self {
        Self {
            buckets,
            installation,
            pins: Pins::default(),
            budget: MemoryBudget::new(memory_limit / 100 * BUDGET_PERCENT, &SHARES),
            limiters: Keyed::default(),
            cache: Cache::new(CACHE_BYTES),
        }
    }

    pub async fn open(&self, Location { storage, scope }: &Location) -> Result<Access<'_>, AccessError> {
        let store = Store::new(self.buckets.open(storage).await?, scope).writing_as(Some(self.installation.clone()));
        let prefix = BucketPrefix::of(storage);
        let store = store.cached_in(self.cache.clone(), &format!("{prefix:?}"));
        Ok(Access { store, snapshots: self, key: (prefix, scope.clone()) })
    }

    /// Opens the scope for its records and receipts. The caller must keep the permit while it reads or writes them.
    pub async fn open_for_records(&self, location: &Location) -> Result<(Access<'_>, Permit), AccessError> {
        let limiter = self.limiter(BucketPrefix::of(&location.storage));
        let permit = limiter.acquire(FOR_RECORDS, &location.scope.namespace).await;
        Ok((self.open(location).await?, permit))
    }

    fn limiter(&self, prefix: BucketPrefix) -> Arc<Limiter> {
        self.limiters.get(prefix, || Limiter::new(&[ROOTS, RECORDS]))
    }
}

impl Access<'_> {
    /// Use this only for a snapshot that is known to be kept, because the cache outlasts a deletion from the bucket.
    pub async fn header(&self, id: SnapshotId) -> Result<Header, SnapshotError> {
        match self.store.cached_header(id) {
            Some(header) => Ok(header),
            None => self.stored_header(id).await,
        }
    }

    /// Reads the header from the bucket, and so shows that the snapshot is there.
    pub async fn stored_header(&self, id: SnapshotId) -> Result<Header, SnapshotError> {
        let (prefix, scope) = &self.key;
        let _permit = self.snapshots.limiter(prefix.clone()).acquire(FOR_ROOTS, &scope.namespace).await;
        self.store.header(id).await
    }

    /// Waits until the work may take that much memory.
    pub async fn reserve(&self, bytes: u64) -> Result<Reservation, AccessError> {
        let (prefix, scope) = &self.key;
        let owners = [&format!("{prefix:?}"), &scope.namespace, scope.owner()];
        Ok(self.snapshots.budget.reserve(&owners, bytes + BASE_MEMORY).await?)
    }

    /// Waits for the estimate of some work, and returns a store that reserves whatever more that work takes.
    pub async fn metered(&self, estimate: u64) -> Result<Store, AccessError> {
        let most = self.snapshots.budget.most();
        let reservation = self.reserve(estimate.min(most.saturating_sub(BASE_MEMORY))).await?;
        Ok(self.store.clone().metered_by(Meter::new(reservation, most, Duration::MAX)))
    }

    /// Checks a snapshot that a client has named, and so may have forged, before it becomes a workspace's.
    pub async fn checked_totals(&self, header: &Header) -> Result<Totals, AccessError> {
        let store = self.metered(memory_to_read(header)).await?;
        Ok(store.load_checked(header.clone()).await?.totals)
    }
}

/// Estimates the memory that it takes to stream a snapshot's pages.
pub fn memory_to_read(header: &Header) -> u64 {
    header.root_memory() + (4 * header.page_bytes()).min(NARROW_READ_MEMORY)
}
