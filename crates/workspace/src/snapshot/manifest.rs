//! The entries of a snapshot, of which only the pages that are asked for are read. They can be edited in memory.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use futures::TryStreamExt;

use super::entry::Entry;
use super::error::{Malformed, SnapshotError};
use super::header::Snapshot;
use super::id::Digest;
use super::memory::Charge;
use super::page::{EncodedEntry, EntryRef, GROWTH, Item, Page};
use super::parents::Parents;
use super::path::{self, RootFolders};
use super::store::Store;

/// After this many pages were each read right after the one before them, the next ones are read along.
const READS_IN_ORDER: usize = 4;
const PAGES_AHEAD: usize = 16;

/// The methods that are not `async` see only what has been loaded, and panic at any other path.
pub struct Manifest {
    /// The snapshot as it is stored, without the edits.
    pub snapshot: Snapshot,
    pub folders: RootFolders,
    pub(super) store: Store,
    /// A leaf has the paths from its key up to the next leaf's. The first key is empty.
    leaves: BTreeMap<Vec<u8>, Leaf>,
    /// The numbers of the stored pages that have been edited or dropped, in the order in which that happened.
    replaced: Vec<usize>,
    reads_in_order: AtomicUsize,
    memory: Charge,
}

pub(super) struct Leaf {
    /// The number of the stored page, until it is edited.
    pub stored: Option<usize>,
    pub page: OnceLock<Arc<Page>>,
}

impl Leaf {
    fn edited(page: Page) -> Self {
        Self { stored: None, page: Arc::new(page).into() }
    }

    fn page(&self) -> &Arc<Page> {
        self.page.get().expect("a page is loaded before it is used")
    }

    fn unloaded(&self) -> Option<usize> {
        self.stored.filter(|_| self.page.get().is_none())
    }
}

impl Manifest {
    pub async fn open(store: &Store, snapshot: Snapshot) -> Result<Self, SnapshotError> {
        let mut manifest = Self {
            memory: store.charged(snapshot.root_memory()).await?,
            folders: snapshot.folders(),
            snapshot,
            store: store.clone(),
            leaves: BTreeMap::from([(Vec::new(), Leaf::edited(Page::default()))]),
            replaced: Vec::new(),
            reads_in_order: AtomicUsize::new(0),
        };
        for number in 0..manifest.snapshot.root.pages.len() {
            let leaf = Leaf { stored: Some(number), page: OnceLock::new() };
            manifest.leaves.insert(key_of(&manifest.snapshot, number).to_vec(), leaf);
        }
        Ok(manifest)
    }

    fn leaf_of(&self, path: &[u8]) -> (&Vec<u8>, &Leaf) {
        self.leaves.range::<[u8], _>((Unbounded, Included(path))).next_back().expect("the first key is empty")
    }

    fn leaves_of<'a>(&'a self, paths: &Range<Vec<u8>>) -> std::collections::btree_map::Range<'a, Vec<u8>, Leaf> {
        let (first, _) = self.leaf_of(&paths.start);
        self.leaves.range::<[u8], _>((Included(&first[..]), Excluded(&paths.end[..])))
    }

    /// Loads the page of `path`, and returns what it has there.
    pub async fn find(&self, path: &[u8]) -> Result<Option<Item<'_>>, SnapshotError> {
        let (key, leaf) = self.leaf_of(path);
        if leaf.unloaded().is_some() {
            Box::pin(self.load_from_leaf(key)).await?;
        }
        Ok(leaf.page().get(path))
    }

    pub async fn find_entry(&self, path: &[u8]) -> Result<Option<EntryRef<'_>>, SnapshotError> {
        Ok(self.find(path).await?.map(|(_, entry)| entry))
    }

    /// Returns the first item from `path` on that lies before `end`.
    pub async fn find_next(&self, path: &[u8], end: &[u8]) -> Result<Option<Item<'_>>, SnapshotError> {
        let (first, _) = self.leaf_of(path);
        for (key, leaf) in self.leaves.range::<[u8], _>((Included(&first[..]), Excluded(end))) {
            self.find(key).await?;
            let at = leaf.page().position(path).unwrap_or_else(|at| at);
            if at < leaf.page().len() {
                return Ok(Some(leaf.page().item(at)).filter(|(found, _)| *found < end));
            }
        }
        Ok(None)
    }

    async fn load_from_leaf(&self, key: &Vec<u8>) -> Result<(), SnapshotError> {
        let before = self.leaves.range::<Vec<u8>, _>(..key).next_back();
        let is_in_order = before.is_some_and(|(_, leaf)| leaf.unloaded().is_none());
        let reads_in_order = if is_in_order { self.reads_in_order.load(Ordering::Relaxed) + 1 } else { 0 };
        self.reads_in_order.store(reads_in_order, Ordering::Relaxed);

        let count = if reads_in_order > READS_IN_ORDER { PAGES_AHEAD } else { 1 };
        let leaves = self.leaves.range::<Vec<u8>, _>(key..).take(count);
        let numbers = leaves.filter_map(|(_, leaf)| leaf.unloaded()).collect();
        self.load_pages(numbers).await
    }

    /// Loads all that is under `folder`.
    pub async fn load_under(&self, folder: &[u8]) -> Result<(), SnapshotError> {
        let numbers: Vec<_> = self.leaves_of(&path::subtree(folder)).filter_map(|(_, leaf)| leaf.unloaded()).collect();
        if numbers.is_empty() { Ok(()) } else { Box::pin(self.load_pages(numbers)).await }
    }

    /// Every path is under the folder with the empty name.
    pub async fn load_all(&self) -> Result<(), SnapshotError> {
        self.load_under(b"").await
    }

    /// Works like [`Manifest::load_under`], and checks that nothing there lies under a file or a link. What leaves a
    /// workspace needs that, since a client may name a forged snapshot.
    pub async fn load_tree(&self, folder: &[u8]) -> Result<(), SnapshotError> {
        self.load_under(folder).await?;
        let mut parents = Parents::default();
        for page in self.pages_under(folder) {
            for (path, entry) in page.positions(&path::subtree(folder)).map(|at| page.item(at)) {
                if !parents.visit(path, entry.is_folder()).unwrap_or_else(|| path::parent(path) == folder) {
                    return Err(Malformed::Parent.into());
                }
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    async fn load_pages(&self, numbers: Vec<usize>) -> Result<(), SnapshotError> {
        let mut pages = self.store.pages(&self.snapshot, numbers.clone()).await?;
        for number in numbers {
            let page = pages.try_next().await?.ok_or(Malformed::Content)?;
            self.memory.add(page.memory()).await?;
            self.leaves[key_of(&self.snapshot, number)].page.get_or_init(|| page);
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Takes the equal pages that `other` has loaded. Their memory stays charged to `other`.
    pub fn share_pages_of(&self, other: &Self) {
        let loaded: HashMap<_, _> =
            other.stored_leaves().filter_map(|(digest, leaf)| Some((digest, leaf.page.get()?))).collect();
        for (digest, leaf) in self.stored_leaves() {
            let is_in_place = |page: &&&Arc<Page>| {
                leaf.stored.is_some_and(|number| self.snapshot.index().check_place(number, page).is_ok())
            };
            if let Some(page) = loaded.get(&digest).filter(is_in_place) {
                leaf.page.get_or_init(|| Arc::clone(page));
            }
        }
    }

    fn stored_leaves(&self) -> impl Iterator<Item = (Digest, &Leaf)> {
        self.leaves.values().filter_map(|leaf| Some((self.snapshot.root.pages[leaf.stored?].digest, leaf)))
    }

    pub fn get(&self, path: &[u8]) -> Option<EntryRef<'_>> {
        self.item(path).map(|(_, entry)| entry)
    }

    pub fn item(&self, path: &[u8]) -> Option<Item<'_>> {
        self.leaf_of(path).1.page().get(path)
    }

    pub fn contains(&self, path: &[u8]) -> bool {
        self.item(path).is_some()
    }

    /// Returns the entries under `folder`, at any depth. A folder comes before what is in it.
    pub fn under<'a>(&'a self, folder: &[u8]) -> impl DoubleEndedIterator<Item = Item<'a>> + use<'a> {
        let paths = path::subtree(folder);
        self.pages_under(folder).flat_map(move |page| page.positions(&paths).map(|at| page.item(at)))
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = Item<'_>> {
        self.under(b"")
    }

    /// The first and the last of these pages may have other paths too.
    pub fn pages_under<'a>(&'a self, folder: &[u8]) -> impl DoubleEndedIterator<Item = &'a Arc<Page>> + use<'a> {
        self.leaves_of(&path::subtree(folder)).map(|(_, leaf)| leaf.page())
    }

    pub(crate) async fn insert(&mut self, path: &[u8], entry: &Entry) -> Result<(), SnapshotError> {
        let entry = EncodedEntry::of(entry);
        if self.find_entry(path).await? == Some(entry.as_ref()) {
            return Ok(());
        }
        self.memory.add((path.len() + entry.size() + 16) as u64).await?;

        let key = self.leaf_of(path).0.clone();
        let page = self.edit(&key).await?;
        let positions = page.position(path).map_or_else(|at| at..at, |at| at..at + 1);
        page.replace(positions, Some((path, entry.as_ref())));
        if let Some(second) = page.split() {
            self.leaves.insert(second.item(0).0.to_vec(), Leaf::edited(second));
        }
        Ok(())
    }

    /// Removes the paths in that range. The pages that lie wholly in it are not read.
    pub(super) async fn remove(&mut self, paths: Range<Vec<u8>>) -> Result<(), SnapshotError> {
        let keys: Vec<_> = self.leaves_of(&paths).map(|(key, _)| key.clone()).collect();
        for (at, key) in keys.iter().enumerate() {
            if at > 0 && at < keys.len() - 1 {
                self.replaced.extend(self.leaves.remove(key).and_then(|leaf| leaf.stored));
                continue;
            }
            self.find(key).await?;
            let positions = self.leaves[key].page().positions(&paths);
            if !positions.is_empty() {
                self.edit(key).await?.replace(positions, None);
            }
        }
        Ok(())
    }

    /// Makes these stored pages count as edited, so that they are stored again.
    pub(super) async fn detach(&mut self, numbers: Vec<usize>) -> Result<(), SnapshotError> {
        let snapshot = self.snapshot.clone();
        let unloaded = numbers.iter().filter_map(|number| self.leaves[key_of(&snapshot, *number)].unloaded()).collect();
        self.load_pages(unloaded).await?;
        for number in numbers {
            self.edit(key_of(&snapshot, number)).await?;
        }
        Ok(())
    }

    /// The leaf must be loaded.
    async fn edit(&mut self, key: &[u8]) -> Result<&mut Page, SnapshotError> {
        let leaf = self.leaves.get_mut(key).expect("the key is a leaf's");
        if let Some(number) = leaf.stored.take() {
            self.replaced.push(number);
            self.memory.add(GROWTH as u64).await?;
        }
        Ok(Arc::make_mut(leaf.page.get_mut().expect("a page is loaded before it is edited")))
    }

    pub(super) fn replaced(&self) -> &[usize] {
        &self.replaced
    }

    /// Returns the numbers of the stored pages that have not been edited, in order.
    pub(super) fn kept(&self) -> impl Iterator<Item = usize> {
        self.leaves.values().filter_map(|leaf| leaf.stored)
    }

    /// Returns the pages that have been edited, in order.
    pub(super) fn edited(&self) -> Vec<Arc<Page>> {
        let edited = self.leaves.values().filter(|leaf| leaf.stored.is_none());
        edited.map(Leaf::page).filter(|page| !page.is_empty()).cloned().collect()
    }

    /// Hands the leaves over to be stored. The manifest cannot be used afterwards.
    pub(super) fn take_leaves(&mut self) -> Vec<Leaf> {
        std::mem::take(&mut self.leaves).into_values().collect()
    }
}

fn key_of(snapshot: &Snapshot, number: usize) -> &[u8] {
    if number == 0 { b"" } else { &snapshot.index().pages[number].first_path }
}
