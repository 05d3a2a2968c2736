//! Finds and deletes the snapshots and packs that nothing needs.
//!
//! Roots go before their packs. So whoever finds a root, while no [`Store::delete_roots`] is under way, finds its packs.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStore;

use super::format::{Digest, PackId};
use super::{Scope, SnapshotError, SnapshotId, Store};
use crate::{Bucket, Error, age};

/// Limit: How long the packs of a write that broke off stay. Until then, the write may still be under way.
const UNFINISHED_WRITE: Duration = Duration::from_hours(25);

/// The objects of one scope, with their ages.
#[derive(Default)]
pub struct Listing {
    pub(super) roots: HashMap<SnapshotId, Duration>,
    pub(super) packs: HashMap<PackId, Duration>,
}

impl Listing {
    pub fn has_older_than(&self, history: Duration) -> bool {
        self.roots.values().chain(self.packs.values()).any(|age| *age > history.min(UNFINISHED_WRITE))
    }
}

#[derive(Default)]
pub struct Needs {
    pub of_workspaces: BTreeSet<SnapshotId>,
    /// The snapshots that unfinished runs start from.
    pub of_runs: BTreeSet<SnapshotId>,
}

/// The packs that are left to delete.
pub struct Garbage {
    pub roots: usize,
    packs: Vec<String>,
}

impl Bucket {
    /// A key of any other shape is left out.
    pub async fn list_snapshots(&self) -> Result<BTreeMap<Scope, Listing>, Error> {
        let (mut scopes, mut objects) =
            (BTreeMap::<_, Listing>::new(), self.store.list(Some(&self.storage.root().into())));
        while let Some(object) = objects.try_next().await.map_err(|error| self.explain(&error))? {
            let parts: Vec<_> = object.location.as_ref().split('/').collect();
            let [_, namespace, "workspaces", policy, owner, kind, id] = parts[..] else { continue };
            let scope = Scope { namespace: namespace.into(), policy: policy.into(), owner: owner.into() };
            let listing = scopes.entry(scope).or_default();
            match kind {
                "snapshots" => listing.roots.extend(Digest::parse(id).map(|id| (SnapshotId(id), age(&object)))),
                "packs" => listing.packs.extend(PackId::parse(id).map(|id| (id, age(&object)))),
                _ => {}
            }
        }
        Ok(scopes)
    }
}

impl Store {
    /// Deletes each root but those that workspaces and runs need, those younger than `history`, and the ones that the
    /// young ones replaced. `needs` must have been read after `listing`.
    pub async fn delete_roots(
        &self,
        listing: &Listing,
        needs: &Needs,
        history: Duration,
    ) -> Result<Garbage, SnapshotError> {
        // A root that the listing lacks was written after it.
        let is_young = |id: &SnapshotId| listing.roots.get(id).is_none_or(|age| *age <= history);
        let mut pending: Vec<_> = listing
            .roots
            .keys()
            .copied()
            .filter(is_young)
            .chain(needs.of_workspaces.union(&needs.of_runs).copied())
            .collect();
        let (mut kept, mut needed) = (HashSet::new(), HashSet::new());
        while let Some(id) = pending.pop() {
            if kept.insert(id) {
                match self.root(id).await {
                    Ok(root) => {
                        needed.extend(root.packs.into_keys());
                        pending.extend(root.parent.filter(|_| is_young(&id) || root.edit.is_some()));
                    }
                    Err(SnapshotError::Missing(_)) => {}
                    // What it needs is unknown, so nothing of the scope is deleted.
                    Err(error) => return Err(error),
                }
            }
        }
        let mut unused: HashSet<_> =
            listing.packs.iter().filter(|(_, age)| **age > UNFINISHED_WRITE).map(|(id, _)| *id).collect();
        let mut roots = Vec::new();
        for id in listing.roots.keys().filter(|id| !kept.contains(id)) {
            match self.root(*id).await {
                // The run may have stored it, and be yet to name it in the workspace's status.
                Ok(root) if root.parent.is_some_and(|parent| needs.of_runs.contains(&parent)) => {
                    needed.extend(root.packs.into_keys());
                    continue;
                }
                Ok(root) => unused.extend(root.packs.into_keys()),
                Err(error @ (SnapshotError::Bucket(_) | SnapshotError::LaterFormat(_))) => return Err(error),
                Err(_) => {}
            }
            roots.push(self.root_key(*id));
        }
        let packs = unused.difference(&needed).map(|id| self.pack_key(*id)).collect();
        Ok(Garbage { roots: self.delete(roots).await?, packs })
    }

    pub async fn delete_packs(&self, garbage: Garbage) -> Result<usize, Error> {
        self.delete(garbage.packs).await
    }

    pub(super) async fn delete(&self, keys: Vec<String>) -> Result<usize, Error> {
        let deleted = self.bucket.store.delete_stream(stream::iter(keys).map(|key| Ok(key.into())).boxed());
        deleted.try_fold(0, async |count, _| Ok(count + 1)).await.map_err(|error| self.bucket.explain(&error))
    }
}
