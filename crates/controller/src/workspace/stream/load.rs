//! Sends a snapshot to a pod that has run no code: all of it, or what differs from the one that the pod has.

use std::collections::HashSet;
use std::time::Duration;

use futures::TryStreamExt;
use sandboxrun_protocol::{EntryChange, Frame, Node, NodeKind, RawPath, Report, Request};
use sandboxrun_workspace::snapshot::{
    Charge, Entry, Header, Kind, Malformed, NARROW_READ_MEMORY, Snapshot, SnapshotError, Store, StoredFile, Update,
    Updates,
};

use crate::sandbox::{Link, LinkError};
use crate::workspace::delivery::{Base, LoadError};
use crate::workspace::snapshots::{Snapshots, memory_to_read};

/// How long the pod has to write the files that are still on their way when the last one has been sent.
const LAST_WRITES: Duration = Duration::from_mins(1);

/// A file with several names takes this much memory once it has been sent.
const LINK_MEMORY: u64 = 32;

/// No whole manifest is held while the pod reads, because a pod may be slow.
pub async fn load(snapshots: &Snapshots, link: &mut Link, base: &Base) -> Result<(), LoadError> {
    if link.loaded == Some(base.snapshot) {
        return Ok(());
    }
    let access = snapshots.open(&base.location).await?;
    let new = access.header(base.snapshot).await?;

    // From here on the pod holds no known snapshot, until it confirms the new one. The old one may have expired.
    let old = match link.loaded.take() {
        Some(old) => access.header(old).await.ok(),
        None => None,
    };
    let pages_memory = if old.is_some() { 2 * new.root_memory() } else { memory_to_read(&new) };
    let store = access.metered(pages_memory + content_memory(&new)).await?;
    let new = store.load_from(new).await?;
    let mut sender = Sender::new(&store, &new).await?;

    let (from, mut updates) = match difference(&store, old, &new).await {
        Some((from, updates)) => (Some(from), updates),
        None => (None, store.updates(&Snapshot::empty(), &new).await?),
    };
    link.queue(&Frame::Message(Request::Load { from })).await?;
    loop {
        let batch = updates.next_batch().await?;
        if batch.is_empty() {
            break;
        }
        sender.send(link, batch).await?;
    }
    confirm(link, base).await
}

/// Returns the id of `old` and the updates from it, or `None` if that snapshot cannot be read.
async fn difference(store: &Store, old: Option<Header>, new: &Snapshot) -> Option<(String, Updates)> {
    let old = store.load_from(old?).await.ok()?;
    Some((old.id.to_string(), store.updates(&old, new).await.ok()?))
}

fn content_memory(header: &Header) -> u64 {
    header.stored_bytes().min(NARROW_READ_MEMORY)
}

/// Puts `paths` back as `base` has them, in a pod that has that snapshot otherwise. The paths must be sorted, and must
/// include all names of a file that has several.
pub async fn restore(
    snapshots: &Snapshots,
    link: &mut Link,
    base: &Base,
    paths: Vec<Vec<u8>>,
) -> Result<(), LoadError> {
    let access = snapshots.open(&base.location).await?;
    let header = access.header(base.snapshot).await?;
    let store = access.metered(2 * header.root_memory() + content_memory(&header)).await?;
    let snapshot = store.load_from(header).await?;
    let mut sender = Sender::new(&store, &snapshot).await?;
    let updates = store.updates_at(&snapshot, paths, &sender.memory).await?;

    link.loaded = None;
    link.queue(&Frame::Message(Request::Load { from: Some(base.snapshot.to_string()) })).await?;
    sender.send(link, updates).await?;
    confirm(link, base).await
}

async fn confirm(link: &mut Link, base: &Base) -> Result<(), LoadError> {
    match link.ask(Request::Loaded(base.snapshot.to_string()), LAST_WRITES).await? {
        Report::Loaded { error: None } => link.loaded = Some(base.snapshot),
        Report::Loaded { error: Some(why) } => return Err(LoadError::InPod(why)),
        _ => return Err(LinkError::OutOfTurn.into()),
    }
    Ok(())
}

struct Sender<'a> {
    store: &'a Store,
    /// A file with several names has its content sent only once. These are the ones whose content the pod has.
    sent_links: HashSet<u64>,
    memory: Charge,
}

impl<'a> Sender<'a> {
    async fn new(store: &'a Store, snapshot: &Snapshot) -> Result<Self, LoadError> {
        let memory = store.charged(snapshot.root_memory() + content_memory(snapshot)).await?;
        Ok(Self { store, sent_links: HashSet::new(), memory })
    }

    async fn send(&mut self, link: &mut Link, updates: Vec<Update>) -> Result<(), LoadError> {
        let links_before = self.sent_links.len();
        let mut chunks = Vec::new();
        let mut chunk_counts = Vec::new();
        for (_, entry) in &updates {
            let with_content = entry.as_ref().filter(|entry| entry.link().is_none_or(|id| self.sent_links.insert(id)));
            let own_chunks = with_content.map_or(&[][..], Entry::chunks);
            chunks.extend(own_chunks);
            chunk_counts.push(own_chunks.len());
        }
        self.memory.add(LINK_MEMORY * (self.sent_links.len() - links_before) as u64).await?;

        let mut content = self.store.read_narrowly(chunks);
        for ((path, entry), chunk_count) in updates.into_iter().zip(chunk_counts) {
            let Some(entry) = entry else {
                link.queue(&Frame::Message(Request::Change(EntryChange::Remove(RawPath(path))))).await?;
                continue;
            };
            link.queue(&Frame::Message(Request::Change(EntryChange::Put(RawPath(path), node(&entry))))).await?;
            for chunk in &entry.chunks()[..chunk_count] {
                let bytes = content.try_next().await?.ok_or(SnapshotError::from(Malformed::Content))?;
                link.queue(&Frame::Data([&chunk.digest.0[..], &bytes].concat())).await?;
            }
        }
        Ok(())
    }
}

fn node(entry: &Entry) -> Node {
    let kind = match &entry.kind {
        Kind::Folder => NodeKind::Folder,
        Kind::File(StoredFile { link, .. }) => NodeKind::File { size: entry.size(), link: *link },
        Kind::Symlink(target) => NodeKind::Symlink(RawPath(target.clone())),
    };
    Node { kind, mode: entry.mode, modified: entry.modified }
}
