//! Finds and deletes the snapshots and packs that are this installation's own and that nothing needs.
//!
//! Roots go before their packs. So whoever finds a root, while no [`Store::delete_roots`] is under way, finds its packs.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};

use super::format::{Baseline, Digest, PackId, Root};
use super::receipt::RECEIPT_LASTS;
use super::record::is_uid;
use super::{Scope, SnapshotError, SnapshotId, Store};
use sandboxrun_storage::{Bucket, Error, age};

/// Limit: How long the packs of a write that broke off stay. Until then, the write may still be under way.
const UNFINISHED_WRITE: Duration = Duration::from_hours(25);
/// Stands for the installation of a root that names none.
const UNNAMED: &str = "unnamed";

/// The objects of one scope, with their ages.
#[derive(Default)]
pub struct Listing {
    /// By the workspace's UID.
    pub records: HashMap<String, Duration>,
    pub(super) roots: HashMap<SnapshotId, Duration>,
    pub(super) packs: HashMap<PackId, Duration>,
    pub(super) expired_receipts: Vec<Digest>,
}

impl Listing {
    pub fn has_root(&self, id: SnapshotId) -> bool {
        self.roots.contains_key(&id)
    }

    pub fn has_older_than(&self, history: Duration) -> bool {
        let mut ages = self.roots.values().chain(self.packs.values()).chain(self.records.values());
        !self.expired_receipts.is_empty() || ages.any(|age| *age > history.min(UNFINISHED_WRITE))
    }
}

#[derive(Default)]
pub struct Needs {
    pub of_workspaces: BTreeSet<SnapshotId>,
    /// The snapshots that unfinished runs start from.
    pub of_runs: BTreeSet<SnapshotId>,
}

/// The evidence that an object is ours to delete.
#[derive(Clone, Default)]
pub struct Ownership {
    /// This installation, and those whose place it has taken.
    pub installations: Vec<String>,
    /// The snapshots of our workspaces. They count for roots that name no installation.
    pub snapshots: BTreeSet<SnapshotId>,
}

impl Ownership {
    pub fn includes(&self, installation: Option<&str>) -> bool {
        self.installations.iter().any(|own| own == installation.unwrap_or(UNNAMED))
    }

    fn includes_pack(&self, pack: PackId) -> bool {
        self.includes(None) || self.installations.iter().any(|own| pack.is_of(own))
    }
}

/// What is left to delete once the roots are gone.
pub struct Garbage {
    pub roots: usize,
    keys: Vec<String>,
}

/// As much of a root as decides its fate.
struct Summary {
    parent: Option<SnapshotId>,
    baseline: Option<SnapshotId>,
    is_staged: bool,
    installation: Option<String>,
}

impl From<Root> for Summary {
    fn from(root: Root) -> Self {
        let baseline = match root.baseline {
            Some(Baseline::Snapshot(id)) => Some(id),
            Some(Baseline::Itself) | None => None,
        };
        Self { parent: root.parent, baseline, is_staged: root.edit.is_some(), installation: root.installation }
    }
}

/// All roots of a scope, whoever stored them.
#[derive(Default)]
pub struct Roots {
    summaries: HashMap<SnapshotId, Summary>,
    /// How many of them need each pack.
    references: HashMap<PackId, usize>,
}

impl Roots {
    fn add(&mut self, id: SnapshotId, root: Root) {
        for pack in root.packs.keys() {
            *self.references.entry(*pack).or_default() += 1;
        }
        self.summaries.insert(id, root.into());
    }

    /// A root that names no installation is ours if one of ours was made from it, or if it is a change to one of ours.
    fn owned(&self, ownership: &Ownership) -> HashSet<SnapshotId> {
        let is_unnamed = |id: &SnapshotId| self.summaries.get(id).is_some_and(|root| root.installation.is_none());
        let named = self.summaries.iter().filter(|(_, root)| ownership.includes(root.installation.as_deref()));
        let mut pending: Vec<_> = named.map(|(id, _)| *id).collect();
        pending.extend(ownership.snapshots.iter().copied().filter(is_unnamed));
        let mut owned = HashSet::new();
        while let Some(id) = pending.pop() {
            if owned.insert(id) {
                let root = &self.summaries[&id];
                pending.extend(root.parent.into_iter().chain(root.baseline).filter(is_unnamed));
            }
        }
        let is_change_to_owned = |root: &Summary| root.is_staged && root.parent.is_some_and(|id| owned.contains(&id));
        let changes: Vec<_> = self
            .summaries
            .iter()
            .filter(|(id, root)| is_unnamed(id) && is_change_to_owned(root))
            .map(|(id, _)| *id)
            .collect();
        owned.extend(changes);
        owned
    }

    fn kept(
        &self,
        needs: &Needs,
        ownership: &Ownership,
        is_young: impl Fn(&SnapshotId) -> bool,
    ) -> HashSet<SnapshotId> {
        let owned = self.owned(ownership);
        // A run may have stored its snapshot, and be yet to name it in the workspace's status.
        let may_be_a_result = |root: &Summary| root.parent.is_some_and(|parent| needs.of_runs.contains(&parent));
        let stay =
            self.summaries.iter().filter(|(id, root)| !owned.contains(id) || is_young(id) || may_be_a_result(root));
        let mut pending: Vec<_> = stay.map(|(id, _)| *id).collect();
        pending.extend(needs.of_workspaces.union(&needs.of_runs));
        let mut kept = HashSet::new();
        while let Some(id) = pending.pop() {
            if kept.insert(id)
                && let Some(root) = self.summaries.get(&id)
            {
                pending.extend(root.baseline);
                pending.extend(root.parent.filter(|_| is_young(&id) || root.is_staged));
            }
        }
        kept
    }
}

/// A key of any other shape is left out.
pub async fn list_snapshots(bucket: &Bucket) -> Result<BTreeMap<Scope, Listing>, Error> {
    let mut scopes = BTreeMap::<_, Listing>::new();
    let mut objects = bucket.objects().list(Some(&bucket.settings().root().into()));
    while let Some(object) = objects.try_next().await.map_err(|error| bucket.explain(&error))? {
        let parts: Vec<_> = object.location.as_ref().split('/').collect();
        let [_, namespace, "workspaces", policy, owner, kind, id] = parts[..] else { continue };
        let scope = Scope::from_key(namespace, policy, owner);
        let listing = scopes.entry(scope).or_default();
        let age = age(&object);
        match kind {
            "snapshots" => listing.roots.extend(Digest::parse(id).map(|id| (SnapshotId(id), age))),
            "packs" => listing.packs.extend(PackId::parse(id).map(|id| (id, age))),
            "records" if is_uid(id) => drop(listing.records.insert(id.to_owned(), age)),
            "receipts" if age > RECEIPT_LASTS => listing.expired_receipts.extend(Digest::parse(id)),
            _ => {}
        }
    }
    Ok(scopes)
}

impl Store {
    /// Deletes our roots, but for those that workspaces and runs need, those younger than `history`, the ones that the
    /// young ones replaced, and the baselines of all that stay. `needs` must have been read after `listing`.
    pub async fn delete_roots(
        &self,
        mut roots: Roots,
        listing: &Listing,
        needs: &Needs,
        ownership: &Ownership,
        history: Duration,
    ) -> Result<Garbage, SnapshotError> {
        self.read_later_roots(&mut roots, needs).await?;
        // A root that the listing lacks was written after it.
        let is_young = |id: &SnapshotId| listing.roots.get(id).is_none_or(|age| *age <= history);
        let kept = roots.kept(needs, ownership, is_young);

        let is_abandoned = |(id, age): &(&PackId, &Duration)| **age > UNFINISHED_WRITE && ownership.includes_pack(**id);
        let mut packs: HashSet<_> = listing.packs.iter().filter(is_abandoned).map(|(id, _)| *id).collect();
        let mut root_keys = Vec::new();
        for id in roots.summaries.keys().filter(|id| !kept.contains(id)) {
            for pack in self.root(*id).await?.packs.into_keys() {
                roots.references.entry(pack).and_modify(|count| *count -= 1);
                packs.insert(pack);
            }
            root_keys.push(self.root_key(*id));
        }
        packs.retain(|pack| roots.references.get(pack).is_none_or(|count| *count == 0));

        let receipts = listing.expired_receipts.iter().map(|id| self.receipt_key(*id));
        let keys = packs.into_iter().map(|id| self.pack_key(id)).chain(receipts).collect();
        Ok(Garbage { roots: self.delete(root_keys).await?, keys })
    }

    /// If one cannot be read, what it needs is unknown, so nothing of the scope may be deleted.
    pub async fn read_roots(&self, listing: &Listing) -> Result<Roots, SnapshotError> {
        let ids: Vec<_> = listing.roots.keys().copied().collect();
        let mut found = stream::iter(ids).map(|id| async move { (id, self.root(id).await) }).buffer_unordered(4);
        let mut roots = Roots::default();
        while let Some((id, root)) = found.next().await {
            match root {
                Err(SnapshotError::Missing(_)) => {}
                root => roots.add(id, root?),
            }
        }
        Ok(roots)
    }

    /// Adds the needed ones that were written after the listing, and those that lead back from them to a listed one.
    async fn read_later_roots(&self, roots: &mut Roots, needs: &Needs) -> Result<(), SnapshotError> {
        let mut pending: Vec<_> = needs.of_workspaces.union(&needs.of_runs).copied().collect();
        while let Some(id) = pending.pop() {
            if id == SnapshotId::empty() || roots.summaries.contains_key(&id) {
                continue;
            }
            match self.root(id).await {
                Err(SnapshotError::Missing(_)) => continue,
                root => roots.add(id, root?),
            }
            let summary = &roots.summaries[&id];
            pending.extend(summary.parent.into_iter().chain(summary.baseline));
        }
        Ok(())
    }

    pub async fn delete_packs(&self, garbage: Garbage) -> Result<usize, Error> {
        self.delete(garbage.keys).await
    }

    pub(super) async fn delete(&self, keys: Vec<String>) -> Result<usize, Error> {
        let deleted = self.bucket.objects().delete_stream(stream::iter(keys).map(|key| Ok(key.into())).boxed());
        deleted.try_fold(0, async |count, _| Ok(count + 1)).await.map_err(|error| self.bucket.explain(&error))
    }
}
