//! Deletes the snapshots and packs that are this installation's own and that nothing needs.
//!
//! Roots are deleted before their packs. So a reader that finds a root, while no [`Store::delete_roots`] is under way,
//! finds its packs too.

use std::collections::HashSet;
use std::time::Duration;

use futures::{StreamExt, stream};
use sandboxrun_storage::Error;

use super::error::SnapshotError;
use super::id::SnapshotId;
use super::inventory::{Inventory, UNFINISHED_WRITE};
use super::retention::{Needs, Ownership, Roots};
use super::store::Store;

/// What is left to delete once the roots are gone.
pub struct Garbage {
    /// How many roots were deleted.
    pub roots: usize,
    keys: Vec<String>,
}

impl Store {
    /// Fails if any root cannot be read. What that root needs is then unknown, so nothing of the scope may be deleted.
    pub async fn read_roots(&self, inventory: &Inventory) -> Result<Roots, SnapshotError> {
        let ids: Vec<_> = inventory.roots.keys().copied().collect();
        let mut found = stream::iter(ids).map(|id| async move { (id, self.find_root(id).await) }).buffer_unordered(4);

        let mut roots = Roots::default();
        while let Some((id, root)) = found.next().await {
            if let Some(root) = root? {
                roots.add(id, root);
            }
        }
        Ok(roots)
    }

    /// Deletes our roots, but for those that workspaces and runs need, those younger than `history`, the ones that the
    /// young ones replaced, and the baselines of all that stay. `needs` must have been read after `inventory`.
    pub async fn delete_roots(
        &self,
        mut roots: Roots,
        inventory: &Inventory,
        needs: &Needs,
        ownership: &Ownership,
        history: Duration,
    ) -> Result<Garbage, SnapshotError> {
        self.read_later_roots(&mut roots, needs).await?;
        // A root that the inventory lacks was written after it.
        let is_young = |id: &SnapshotId| inventory.roots.get(id).is_none_or(|age| *age <= history);
        let unneeded = roots.unneeded(needs, ownership, is_young);

        let mut packs = HashSet::new();
        for (pack, age) in &inventory.packs {
            if *age > UNFINISHED_WRITE && ownership.includes_pack(*pack) {
                packs.insert(*pack);
            }
        }
        for id in &unneeded {
            for pack in self.root(*id).await?.packs.into_keys() {
                roots.references.entry(pack).and_modify(|count| *count -= 1);
                packs.insert(pack);
            }
        }
        packs.retain(|pack| roots.references.get(pack).is_none_or(|count| *count == 0));

        let mut keys: Vec<_> = packs.into_iter().map(|id| self.pack_key(id)).collect();
        keys.extend(inventory.expired_receipts.iter().map(|id| self.receipt_key(*id)));
        let root_keys = unneeded.into_iter().map(|id| self.root_key(id)).collect();
        Ok(Garbage { roots: self.delete(root_keys).await?, keys })
    }

    pub async fn delete_packs(&self, garbage: Garbage) -> Result<usize, Error> {
        self.delete(garbage.keys).await
    }

    /// Adds the needed roots that were written after the inventory, and those that lead back from them to a listed one.
    async fn read_later_roots(&self, roots: &mut Roots, needs: &Needs) -> Result<(), SnapshotError> {
        let mut pending = needs.all();
        while let Some(id) = pending.pop() {
            if id == SnapshotId::empty() || roots.summaries.contains_key(&id) {
                continue;
            }
            if let Some(root) = self.find_root(id).await? {
                roots.add(id, root);
                pending.extend(roots.summaries[&id].parent_and_baseline());
            }
        }
        Ok(())
    }
}
