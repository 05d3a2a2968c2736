//! The objects of one scope in the bucket: their keys, and the requests for them.
//!
//! Other files add methods to [`Store`] for what is built on these, such as loading a snapshot.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{Attribute, Attributes, GetOptions};
use sandboxrun_storage::{Bucket, Error, Quota, Quotas, Scope, Uploading};

use super::cache::{Cache, ScopedCache};
use super::error::{Malformed, SnapshotError};
use super::id::{Digest, PackId, SnapshotId};
use super::memory::{Charge, Meter};
use super::root::{MAX_ROOT, Root};

/// Without a type, the bundled store compresses a pack that begins with text, and then inflates all of it for each
/// range that is read.
const MEDIA_TYPE: &str = "application/vnd.sandboxrun.snapshot";

#[derive(Clone)]
pub struct Store {
    pub(super) bucket: Bucket,
    pub(super) installation: Option<String>,
    prefix: String,
    scope: Arc<Scope>,
    quota: Option<Quota>,
    pub(super) cache: ScopedCache,
    meter: Arc<Meter>,
    /// Tests count the requests and their bytes, to show what work costs.
    #[cfg(test)]
    pub(crate) traffic: Arc<parking_lot::Mutex<Traffic>>,
}

#[cfg(test)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub reads: u64,
    pub read_bytes: u64,
    pub writes: u64,
    pub written_bytes: u64,
}

impl Store {
    pub fn new(bucket: Bucket, scope: &Scope) -> Self {
        let prefix = bucket.settings().workspace_prefix(&scope.namespace, &scope.policy, scope.owner());
        Self {
            bucket,
            installation: None,
            prefix,
            scope: Arc::new(scope.clone()),
            quota: None,
            cache: ScopedCache::default(),
            meter: Arc::default(),
            #[cfg(test)]
            traffic: Arc::default(),
        }
    }

    /// Makes the store refuse new content once the scope's owner has no more room in the bucket.
    #[must_use]
    pub fn within(self, quotas: &Quotas) -> Self {
        Self { quota: Some(quotas.of(&self.bucket, &self.scope)), ..self }
    }

    /// Marks all that the store writes as that installation's.
    #[must_use]
    pub fn writing_as(self, installation: Option<String>) -> Self {
        Self { installation, ..self }
    }

    /// Makes the store keep recent roots and pages. `bucket` must differ for any two buckets that share the cache.
    #[must_use]
    pub fn cached_in(self, cache: Arc<Cache>, bucket: &str) -> Self {
        let scope = Digest::of(format!("{bucket:?} {}", self.prefix).as_bytes());
        Self { cache: ScopedCache::new(cache, scope), ..self }
    }

    /// Makes all work through this store and its clones reserve its memory there.
    #[must_use]
    pub fn metered_by(self, meter: Arc<Meter>) -> Self {
        Self { meter, ..self }
    }

    pub fn charge(&self) -> Charge {
        Charge::new(self.meter.clone())
    }

    pub async fn charged(&self, bytes: u64) -> Result<Charge, SnapshotError> {
        let charge = self.charge();
        charge.add(bytes).await?;
        Ok(charge)
    }

    /// Returns `None` if the store has no quota.
    pub(super) fn begin_upload(&self) -> Option<Uploading> {
        self.quota.as_ref().map(Quota::begin_upload)
    }

    pub(super) fn new_pack_id(&self) -> PackId {
        PackId::new(self.installation.as_deref())
    }

    pub(super) fn root_key(&self, id: SnapshotId) -> String {
        format!("{}/snapshots/{}", self.prefix, id.0)
    }

    pub(super) fn pack_key(&self, id: PackId) -> String {
        format!("{}/packs/{id}", self.prefix)
    }

    pub(super) fn record_key(&self, uid: &str) -> String {
        format!("{}/records/{uid}", self.prefix)
    }

    pub(super) fn receipt_key(&self, id: Digest) -> String {
        format!("{}/receipts/{id}", self.prefix)
    }

    pub(super) async fn root(&self, id: SnapshotId) -> Result<Root, SnapshotError> {
        self.find_root(id).await?.ok_or(SnapshotError::Missing(id))
    }

    pub(super) async fn find_root(&self, id: SnapshotId) -> Result<Option<Root>, SnapshotError> {
        if id == SnapshotId::empty() {
            return Ok(Some(Root::default()));
        }
        let Some(bytes) = self.get(self.root_key(id), None).await? else { return Ok(None) };
        if Digest::of(&bytes) != id.0 {
            return Err(Malformed::Content.into());
        }
        Root::parse(&bytes).map(Some)
    }

    pub(super) async fn put_root(&self, root: &Root) -> Result<SnapshotId, SnapshotError> {
        let bytes = serde_json::to_vec(root).expect("the keys of a root's maps are text");
        if bytes.len() as u64 > MAX_ROOT {
            return Err(SnapshotError::ManifestTooLarge);
        }
        let id = SnapshotId(Digest::of(&bytes));
        self.put(self.root_key(id), bytes).await?;
        Ok(id)
    }

    /// Returns `None` if there is no such object. An object that is read without a `range` must be as small as a root.
    pub(super) async fn get(&self, key: String, range: Option<Range<u64>>) -> Result<Option<Bytes>, SnapshotError> {
        let is_whole = range.is_none();
        let options = GetOptions::new().with_range(range);
        let read = match self.bucket.objects().get_opts(&key.into(), options).await {
            Ok(found) if is_whole && found.meta.size > MAX_ROOT => return Err(Malformed::Syntax.into()),
            Ok(found) => found.bytes().await,
            Err(error) => Err(error),
        };

        #[cfg(test)]
        {
            let mut traffic = self.traffic.lock();
            traffic.reads += 1;
            traffic.read_bytes += read.as_ref().map_or(0, |bytes| bytes.len() as u64);
        }
        match read {
            Ok(bytes) => Ok(Some(bytes)),
            Err(error) => Ok(self.bucket.explain_read(&error)?),
        }
    }

    pub(super) async fn put(&self, key: String, bytes: Vec<u8>) -> Result<(), SnapshotError> {
        #[cfg(test)]
        {
            let mut traffic = self.traffic.lock();
            traffic.writes += 1;
            traffic.written_bytes += bytes.len() as u64;
        }
        let options = Attributes::from_iter([(Attribute::ContentType, MEDIA_TYPE)]).into();
        let stored = self.bucket.objects().put_opts(&key.into(), bytes.into(), options).await;
        stored.map_err(|error| self.bucket.explain(&error))?;
        Ok(())
    }

    /// Returns how many objects were deleted.
    pub(super) async fn delete(&self, keys: Vec<String>) -> Result<usize, Error> {
        let keys = stream::iter(keys).map(|key| Ok(key.into())).boxed();
        let deleted = self.bucket.objects().delete_stream(keys);
        deleted.try_fold(0, async |count, _| Ok(count + 1)).await.map_err(|error| self.bucket.explain(&error))
    }
}
