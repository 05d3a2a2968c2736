//! Lists what a bucket holds of workspaces.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures::TryStreamExt;
use sandboxrun_storage::{Bucket, Error, Scope, age};

use super::id::{Digest, PackId, SnapshotId};
use super::receipt::RECEIPT_LIFETIME;
use super::record::is_uid;

/// Limit: How long the packs of a write that broke off stay. Until then, the write may still be under way.
pub const UNFINISHED_WRITE: Duration = Duration::from_hours(25);

/// The objects of one scope, with their ages.
#[derive(Default)]
pub struct Inventory {
    /// The key is the workspace's UID.
    pub records: HashMap<String, Duration>,
    pub(super) roots: HashMap<SnapshotId, Duration>,
    pub(super) packs: HashMap<PackId, Duration>,
    pub(super) expired_receipts: Vec<Digest>,
}

impl Inventory {
    pub fn has_root(&self, id: SnapshotId) -> bool {
        self.roots.contains_key(&id)
    }

    /// Returns whether any object is old enough that a collection might delete it.
    pub fn has_older_than(&self, history: Duration) -> bool {
        let mut ages = self.roots.values().chain(self.packs.values()).chain(self.records.values());
        !self.expired_receipts.is_empty() || ages.any(|age| *age > history.min(UNFINISHED_WRITE))
    }

    fn add(&mut self, folder: &str, name: &str, age: Duration) {
        match folder {
            "snapshots" => self.roots.extend(Digest::parse(name).map(|id| (SnapshotId(id), age))),
            "packs" => self.packs.extend(PackId::parse(name).map(|id| (id, age))),
            "records" if is_uid(name) => {
                self.records.insert(name.to_owned(), age);
            }
            "receipts" if age > RECEIPT_LIFETIME => self.expired_receipts.extend(Digest::parse(name)),
            _ => {}
        }
    }
}

/// Lists every scope in the bucket. A key that this crate would not have written is left out.
pub async fn list_snapshots(bucket: &Bucket) -> Result<BTreeMap<Scope, Inventory>, Error> {
    let mut scopes = BTreeMap::<_, Inventory>::new();
    let mut objects = bucket.objects().list(Some(&bucket.settings().root().into()));
    while let Some(object) = objects.try_next().await.map_err(|error| bucket.explain(&error))? {
        let parts: Vec<_> = object.location.as_ref().split('/').collect();
        let [_, namespace, "workspaces", policy, owner, folder, name] = parts[..] else { continue };

        let scope = Scope::from_key(namespace, policy, owner);
        scopes.entry(scope).or_default().add(folder, name, age(&object));
    }
    Ok(scopes)
}
