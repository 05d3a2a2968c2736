//! Decides which snapshots of a scope must be kept. No I/O is done here.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::id::{PackId, SnapshotId};
use super::root::{Baseline, Root};

/// A root that names no installation counts as belonging to one of this name.
const UNNAMED: &str = "unnamed";

/// The snapshots that are in use.
#[derive(Default)]
pub struct Needs {
    pub of_workspaces: BTreeSet<SnapshotId>,
    /// The snapshots that unfinished runs start from.
    pub of_runs: BTreeSet<SnapshotId>,
}

impl Needs {
    pub(super) fn all(&self) -> Vec<SnapshotId> {
        self.of_workspaces.union(&self.of_runs).copied().collect()
    }
}

/// The evidence that an object is ours to delete.
#[derive(Clone, Default)]
pub struct Ownership {
    /// This installation, and those that it has replaced.
    pub installations: Vec<String>,
    /// The snapshots of our workspaces. They decide about roots that name no installation.
    pub snapshots: BTreeSet<SnapshotId>,
}

impl Ownership {
    pub fn includes(&self, installation: Option<&str>) -> bool {
        self.installations.iter().any(|own| own == installation.unwrap_or(UNNAMED))
    }

    pub(super) fn includes_pack(&self, pack: PackId) -> bool {
        self.includes(None) || self.installations.iter().any(|own| pack.was_stored_by(own))
    }
}

/// The fields of a root that decide whether it is kept.
pub(super) struct RootSummary {
    parent: Option<SnapshotId>,
    baseline: Option<SnapshotId>,
    is_staged: bool,
    installation: Option<String>,
}

impl RootSummary {
    pub fn parent_and_baseline(&self) -> impl Iterator<Item = SnapshotId> + use<> {
        self.parent.into_iter().chain(self.baseline)
    }
}

impl From<Root> for RootSummary {
    fn from(root: Root) -> Self {
        let baseline = match root.baseline {
            Some(Baseline::Snapshot(id)) => Some(id),
            Some(Baseline::Itself) | None => None,
        };
        Self { parent: root.parent, baseline, is_staged: root.edit.is_some(), installation: root.installation }
    }
}

/// All roots of a scope, whichever installation stored them.
#[derive(Default)]
pub struct Roots {
    pub(super) summaries: HashMap<SnapshotId, RootSummary>,
    /// How many of the roots need each pack.
    pub(super) references: HashMap<PackId, usize>,
}

impl Roots {
    pub(super) fn add(&mut self, id: SnapshotId, root: Root) {
        for pack in root.packs.keys() {
            *self.references.entry(*pack).or_default() += 1;
        }
        self.summaries.insert(id, root.into());
    }

    /// Returns our roots that nothing needs. A young root is one that the policy's history still covers.
    pub(super) fn unneeded(
        &self,
        needs: &Needs,
        ownership: &Ownership,
        is_young: impl Fn(&SnapshotId) -> bool,
    ) -> Vec<SnapshotId> {
        let owned = self.owned(ownership);
        let mut pending = needs.all();
        for (id, root) in &self.summaries {
            // A run may have stored its snapshot, and not yet have named it in the workspace's status.
            let may_be_a_result = root.parent.is_some_and(|parent| needs.of_runs.contains(&parent));
            if !owned.contains(id) || is_young(id) || may_be_a_result {
                pending.push(*id);
            }
        }

        let mut kept = HashSet::new();
        while let Some(id) = pending.pop() {
            if !kept.insert(id) {
                continue;
            }
            let Some(root) = self.summaries.get(&id) else { continue };
            pending.extend(root.baseline);
            if is_young(&id) || root.is_staged {
                pending.extend(root.parent);
            }
        }
        self.summaries.keys().filter(|id| !kept.contains(id)).copied().collect()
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
                pending.extend(self.summaries[&id].parent_and_baseline().filter(is_unnamed));
            }
        }

        let mut changes = Vec::new();
        for (id, root) in &self.summaries {
            let has_owned_parent = root.parent.is_some_and(|parent| owned.contains(&parent));
            if is_unnamed(id) && root.is_staged && has_owned_parent {
                changes.push(*id);
            }
        }
        owned.extend(changes);
        owned
    }
}
