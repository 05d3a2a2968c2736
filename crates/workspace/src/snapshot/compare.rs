//! Compares two snapshots path by path, and reads only the pages in which they differ.

use std::collections::HashSet;
use std::sync::Arc;

use futures::TryStreamExt;

use super::entry::Entry;
use super::error::SnapshotError;
use super::header::Snapshot;
use super::id::Digest;
use super::load::Pages;
use super::page::{EntryRef, Item, Page};
use super::store::Store;

/// What two manifests have at one path.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub path: &'a [u8],
    pub old: Option<EntryRef<'a>>,
    pub new: Option<EntryRef<'a>>,
}

impl<'a> Pair<'a> {
    /// Pairs the next items of two manifests. The side whose path is the later has no part in the result.
    fn first_of(old: Option<Item<'a>>, new: Option<Item<'a>>) -> Option<Self> {
        let path = old.into_iter().chain(new).map(|(path, _)| path).min()?;
        let entry = |item: Option<Item<'a>>| item.filter(|(own, _)| *own == path).map(|(_, entry)| entry);
        Some(Self { path, old: entry(old), new: entry(new) })
    }

    /// Pairs the items of two sorted lists.
    pub fn all(old: impl Iterator<Item = Item<'a>>, new: impl Iterator<Item = Item<'a>>) -> impl Iterator<Item = Self> {
        let mut old = old.peekable();
        let mut new = new.peekable();
        std::iter::from_fn(move || {
            let pair = Self::first_of(old.peek().copied(), new.peek().copied())?;
            old.next_if(|_| pair.old.is_some());
            new.next_if(|_| pair.new.is_some());
            Some(pair)
        })
    }

    /// It does not matter which packs hold a file.
    pub fn differs(&self) -> bool {
        match (self.old, self.new) {
            (Some(old), Some(new)) => old != new && !old.decode().is_same_as(&new.decode()),
            _ => true,
        }
    }

    pub fn decode(&self) -> (Option<Entry>, Option<Entry>) {
        (self.old.map(EntryRef::decode), self.new.map(EntryRef::decode))
    }
}

/// Walks two sorted streams of pages side by side.
pub struct Comparison {
    old: Cursor,
    new: Cursor,
}

impl Comparison {
    pub(super) fn new(old: Pages, new: Pages) -> Self {
        Self { old: Cursor::new(old), new: Cursor::new(new) }
    }

    /// The entries of a pair may be equal.
    pub async fn next(&mut self) -> Result<Option<Pair<'_>>, SnapshotError> {
        tokio::task::coop::consume_budget().await;
        tokio::try_join!(self.old.fill(), self.new.fill())?;

        let Self { old, new } = self;
        let pair = Pair::first_of(item_at(&old.page, old.at), item_at(&new.page, new.at));
        old.at += usize::from(pair.is_some_and(|pair| pair.old.is_some()));
        new.at += usize::from(pair.is_some_and(|pair| pair.new.is_some()));
        Ok(pair)
    }
}

fn item_at(page: &Page, at: usize) -> Option<Item<'_>> {
    (at < page.len()).then(|| page.item(at))
}

struct Cursor {
    /// This is `None` after the last page.
    pages: Option<Pages>,
    page: Arc<Page>,
    at: usize,
}

impl Cursor {
    fn new(pages: Pages) -> Self {
        Self { pages: Some(pages), page: Arc::default(), at: 0 }
    }

    async fn fill(&mut self) -> Result<(), SnapshotError> {
        while self.at == self.page.len()
            && let Some(pages) = &mut self.pages
        {
            match pages.try_next().await? {
                Some(page) => (self.page, self.at) = (page, 0),
                None => self.pages = None,
            }
        }
        Ok(())
    }
}

impl Store {
    pub async fn compare(&self, old: &Snapshot, new: &Snapshot) -> Result<Comparison, SnapshotError> {
        self.compare_with(old, new, &HashSet::new()).await
    }

    /// The pages with the hashes in `also` are walked even if both snapshots have them.
    pub(super) async fn compare_with(
        &self,
        old: &Snapshot,
        new: &Snapshot,
        also: &HashSet<Digest>,
    ) -> Result<Comparison, SnapshotError> {
        let own_pages = |own: &Snapshot, other: &Snapshot| {
            let shared: HashSet<_> = other.root.pages.iter().map(|page| page.digest).collect();
            let is_walked = |digest| !shared.contains(&digest) || also.contains(&digest);
            (0..own.root.pages.len()).filter(|number| is_walked(own.root.pages[*number].digest)).collect()
        };
        let old_pages = self.pages(old, own_pages(old, new)).await?;
        let new_pages = self.pages(new, own_pages(new, old)).await?;
        Ok(Comparison::new(old_pages, new_pages))
    }
}
