//! What a pod that has one snapshot must be sent so that it has another.

use std::collections::HashSet;

use futures::TryStreamExt;

use super::compare::{Comparison, Pair};
use super::entry::Entry;
use super::error::SnapshotError;
use super::header::Snapshot;
use super::id::Digest;
use super::index::link_bit;
use super::memory::Charge;
use super::page::EntryRef;
use super::parents::Parents;
use super::path::RootFolders;
use super::store::Store;

/// A batch of updates takes about this much memory.
const BATCH_MEMORY: u64 = 1 << 20;
/// An item takes this much memory in a hash set, beside what it points to.
const SET_MEMORY: u64 = 72;

/// A path, and the entry to put there. With no entry, the path is removed with all that is under it.
pub type Update = (Vec<u8>, Option<Entry>);

/// The updates in the order of their paths. Only a batch of them is in memory at a time.
pub struct Updates {
    pairs: Comparison,
    again: PutAgain,
    /// The value says whether a path that differs is a folder now.
    parents: Parents<bool>,
    batch_memory: Charge,
}

/// What is put although it may not differ.
struct PutAgain {
    /// Each folder above a change is put again, to restore its modification time.
    folders: HashSet<Vec<u8>>,
    /// A file with several names is put under all of them, so that they stay one file.
    links: HashSet<u64>,
    /// The hashes of the pages that have those.
    pages: HashSet<Digest>,
    memory: Charge,
}

impl Store {
    pub async fn updates(&self, old: &Snapshot, new: &Snapshot) -> Result<Updates, SnapshotError> {
        let mut again =
            PutAgain { folders: HashSet::new(), links: HashSet::new(), pages: HashSet::new(), memory: self.charge() };
        if old.totals.entries > 0 {
            again.add_differences(self.compare(old, new).await?, &new.folders()).await?;
            again.add_other_names(self, new).await?;
            let numbers = again.folders.iter().filter_map(|folder| new.index().page_of(folder));
            again.pages.extend(numbers.map(|number| new.root.pages[number].digest));
        }

        let pairs = self.compare_with(old, new, &again.pages).await?;
        Ok(Updates { pairs, again, parents: Parents::default(), batch_memory: self.charge() })
    }

    /// Returns the updates that put each of these sorted paths. `memory` pays for them.
    pub async fn updates_at(
        &self,
        snapshot: &Snapshot,
        paths: Vec<Vec<u8>>,
        memory: &Charge,
    ) -> Result<Vec<Update>, SnapshotError> {
        let mut numbers: Vec<_> = paths.iter().filter_map(|path| snapshot.index().page_of(path)).collect();
        numbers.dedup();
        let mut pages = self.pages(snapshot, numbers).await?;

        let mut paths = paths.into_iter().peekable();
        let mut updates = Vec::new();
        while let Some(page) = pages.try_next().await? {
            while let Some((_, entry)) = paths.peek().and_then(|path| page.get(path)) {
                memory.add(entry.memory()).await?;
                updates.extend(paths.next().map(|path| (path, Some(entry.decode()))));
            }
        }
        if paths.peek().is_some() { Err(SnapshotError::MissingPath) } else { Ok(updates) }
    }
}

impl PutAgain {
    async fn add_differences(&mut self, mut pairs: Comparison, roots: &RootFolders) -> Result<(), SnapshotError> {
        let mut parents = Parents::default();
        while let Some(pair) = pairs.next().await? {
            if !pair.differs() {
                continue;
            }
            let (old, new) = pair.decode();
            for link in old.iter().chain(&new).filter_map(Entry::link) {
                if self.links.insert(link) {
                    self.memory.add(SET_MEMORY).await?;
                }
            }
            if parents.visit(pair.path, ()).is_none() {
                self.add_folders_above(pair.path, roots).await?;
            }
        }
        Ok(())
    }

    async fn add_other_names(&mut self, store: &Store, new: &Snapshot) -> Result<(), SnapshotError> {
        let roots = new.folders();
        let bits = self.links.iter().fold(0, |bits, link| bits | link_bit(*link));
        let summaries = &new.index().pages;
        let numbers: Vec<_> = (0..summaries.len()).filter(|number| summaries[*number].links & bits != 0).collect();

        let mut pages = store.pages(new, numbers.clone()).await?;
        for number in numbers {
            let Some(page) = pages.try_next().await? else { break };
            for at in 0..page.len() {
                let (path, entry) = page.item(at);
                if self.has_link_of(entry) {
                    self.pages.insert(new.root.pages[number].digest);
                    self.add_folders_above(path, &roots).await?;
                }
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn add_folders_above(&mut self, path: &[u8], roots: &RootFolders) -> Result<(), SnapshotError> {
        for folder in roots.ancestors(path) {
            // The folders above one that was seen have been seen too.
            if self.folders.contains(folder) {
                break;
            }
            self.memory.add(SET_MEMORY + folder.len() as u64).await?;
            self.folders.insert(folder.to_vec());
        }
        Ok(())
    }

    fn has_link_of(&self, entry: EntryRef) -> bool {
        !self.links.is_empty() && entry.decode().link().is_some_and(|link| self.links.contains(&link))
    }

    fn includes(&self, pair: &Pair) -> bool {
        self.folders.contains(pair.path) || pair.new.is_some_and(|new| self.has_link_of(new))
    }
}

impl Updates {
    /// The batch is empty after the last update.
    pub async fn next_batch(&mut self) -> Result<Vec<Update>, SnapshotError> {
        let mut batch = Vec::new();
        let mut memory = 0;
        while memory < BATCH_MEMORY
            && let Some(pair) = self.pairs.next().await?
        {
            let is_sent = if pair.differs() {
                // What lay in a folder that is gone is removed with that folder.
                self.parents.visit(pair.path, pair.new.is_some_and(EntryRef::is_folder)) != Some(false)
            } else {
                self.again.includes(&pair)
            };
            if is_sent {
                memory += (size_of::<Update>() + pair.path.len()) as u64 + pair.new.map_or(0, EntryRef::memory);
                self.batch_memory.raise_to(memory).await?;
                batch.push((pair.path.to_vec(), pair.new.map(EntryRef::decode)));
            }
        }
        Ok(batch)
    }
}
