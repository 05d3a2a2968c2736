//! Checks the edits of a sound manifest, and works out its new totals from the pages that were touched.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};

use super::compare::Comparison;
use super::entry::Entry;
use super::error::{Malformed, SnapshotError};
use super::id::Digest;
use super::index::{PackUse, link_bit};
use super::manifest::Manifest;
use super::memory::Charge;
use super::page::EntryRef;
use super::path;
use super::survey::{LINK_MEMORY, Totals, link_identity};

/// How many files and links a change has touched.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ChangeCounts {
    pub added: u64,
    pub changed: u64,
    pub removed: u64,
}

impl ChangeCounts {
    fn count(&mut self, old: Option<&Entry>, new: Option<&Entry>) {
        match (old.filter(|entry| !entry.is_folder()), new.filter(|entry| !entry.is_folder())) {
            (None, Some(_)) => self.added += 1,
            (Some(old), Some(new)) if !old.has_content_and_metadata_of(new) => self.changed += 1,
            (Some(_), None) => self.removed += 1,
            _ => {}
        }
    }
}

pub struct Audit {
    pub totals: Totals,
    pub pack_use: PackUse,
    pub counts: ChangeCounts,
    pub has_changes: bool,
}

/// A file with several names, of which the edits have touched one.
#[derive(Default)]
struct LinkedFile {
    /// The size in the stored snapshot, if one of its names there was touched.
    old_size: Option<u64>,
    /// How many of its names the edits have put.
    put_names: u32,
    /// How many names it has now.
    names: u32,
    size: u64,
    identity: Option<Digest>,
}

struct Auditor<'a> {
    manifest: &'a Manifest,
    audit: Audit,
    gained: Totals,
    lost: Totals,
    links: BTreeMap<u64, LinkedFile>,
    checked_parent: Vec<u8>,
    memory: Charge,
}

impl Audit {
    /// Whatever removed a folder must have removed all that was under it.
    pub async fn of(manifest: &Manifest) -> Result<Self, SnapshotError> {
        let base = &manifest.snapshot;
        let audit = Self {
            totals: base.totals,
            pack_use: base.pack_use(),
            counts: ChangeCounts::default(),
            has_changes: false,
        };
        let mut auditor = Auditor {
            manifest,
            audit,
            gained: Totals::default(),
            lost: Totals::default(),
            links: BTreeMap::new(),
            checked_parent: Vec::new(),
            memory: manifest.store.charge(),
        };
        auditor.compare().await?;
        auditor.check_links().await?;

        let Auditor { mut audit, gained, lost, .. } = auditor;
        let sum = |old: u64, gained, lost| old.saturating_add(gained).checked_sub(lost).ok_or(Malformed::Index);
        audit.totals = Totals {
            entries: sum(base.totals.entries, gained.entries, lost.entries)?,
            files: sum(base.totals.files, gained.files, lost.files)?,
            bytes: sum(base.totals.bytes, gained.bytes, lost.bytes)?,
        };
        Ok(audit)
    }
}

impl Auditor<'_> {
    async fn compare(&mut self) -> Result<(), SnapshotError> {
        let mut replaced = self.manifest.replaced().to_vec();
        replaced.sort_unstable();
        let old_pages = self.manifest.store.pages(&self.manifest.snapshot, replaced).await?;
        let mut pairs = Comparison::new(old_pages, stream::iter(self.manifest.edited()).map(Ok).boxed());

        while let Some(pair) = pairs.next().await? {
            if pair.old == pair.new {
                continue;
            }
            let (old, new) = pair.decode();
            self.audit.has_changes = self.audit.has_changes || pair.differs();
            self.audit.counts.count(old.as_ref(), new.as_ref());
            if let Some(old) = &old {
                self.subtract(old).await?;
            }
            if let Some(new) = &new {
                self.check_parent(pair.path).await?;
                self.add(new).await?;
            }
        }
        Ok(())
    }

    async fn subtract(&mut self, old: &Entry) -> Result<(), SnapshotError> {
        self.audit.pack_use.subtract(old.chunks())?;
        self.lost.entries += 1;
        self.lost.files += u64::from(!old.is_folder());
        match old.link() {
            Some(link) => self.linked_file(link).await?.old_size = Some(old.size()),
            None => self.lost.bytes += old.size(),
        }
        Ok(())
    }

    async fn add(&mut self, new: &Entry) -> Result<(), SnapshotError> {
        self.audit.pack_use.add(new.chunks());
        self.gained.entries += 1;
        self.gained.files += u64::from(!new.is_folder());
        match new.link() {
            Some(link) => self.linked_file(link).await?.put_names += 1,
            None => self.gained.bytes += new.size(),
        }
        Ok(())
    }

    async fn linked_file(&mut self, link: u64) -> Result<&mut LinkedFile, SnapshotError> {
        self.memory.raise_to(LINK_MEMORY * (self.links.len() as u64 + 1)).await?;
        Ok(self.links.entry(link).or_default())
    }

    async fn check_parent(&mut self, path: &[u8]) -> Result<(), SnapshotError> {
        let parent = path::parent(path);
        if parent == self.checked_parent || self.manifest.folders.contains(parent) {
            return Ok(());
        }
        if !self.manifest.find_entry(parent).await?.is_some_and(EntryRef::is_folder) {
            return Err(Malformed::Parent.into());
        }
        parent.clone_into(&mut self.checked_parent);
        Ok(())
    }

    /// Finds all names of the files that were touched, in the pages that the index says may have one.
    async fn check_links(&mut self) -> Result<(), SnapshotError> {
        if self.links.is_empty() {
            return Ok(());
        }
        let Manifest { snapshot, store, folders, .. } = self.manifest;
        let bits = self.links.keys().fold(0, |bits, link| bits | link_bit(*link));
        let kept = self.manifest.kept().filter(|number| snapshot.index().pages[*number].links & bits != 0).collect();
        let kept = store.pages(snapshot, kept).await?;

        let mut pages = stream::iter(self.manifest.edited()).map(Ok).chain(kept);
        while let Some(page) = pages.try_next().await? {
            for (path, entry) in page.items() {
                let entry = entry.decode();
                let Some(file) = entry.link().and_then(|link| self.links.get_mut(&link)) else { continue };
                let identity = link_identity(folders, path, &entry);
                if *file.identity.get_or_insert(identity) != identity {
                    return Err(Malformed::HardLink.into());
                }
                file.names += 1;
                file.size = entry.size();
            }
            tokio::task::yield_now().await;
        }

        for file in self.links.values() {
            let has_untouched_name = file.names > file.put_names;
            self.lost.bytes += if has_untouched_name { file.size } else { file.old_size.unwrap_or(0) };
            self.gained.bytes += file.size;
        }
        Ok(())
    }
}
