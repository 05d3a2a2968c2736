//! Sends a snapshot to a pod that has run no code: all of it, or what differs from the one that the pod has.

use std::collections::{BTreeMap, HashSet};
use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use sandboxrun_protocol::{EntryChange, Frame, Node, NodeKind, RawPath, Report, Request};
use sandboxrun_workspace::snapshot::{
    Entry, Header, Kind, Malformed, Manifest, NARROW_READ_MEMORY, SnapshotError, SnapshotId, Store, StoredFile, path,
};

use crate::sandbox::{Link, LinkError};
use crate::workspace::delivery::{Base, LoadError};
use crate::workspace::snapshots::{Access, AccessError, Snapshots};

/// How long the pod has to write the files that are still on their way when the last one has been sent.
const LAST_WRITES: Duration = Duration::from_mins(1);

/// The memory for the entries that are on their way to a pod. A difference that takes more is sent as a whole snapshot.
const UPDATES_MEMORY: u64 = 1 << 20;

/// A path, and the entry to put there. With no entry, the path is removed.
type Update = (Vec<u8>, Option<Entry>);

/// No whole manifest is held while the pod reads, because a pod may be slow.
pub async fn load(snapshots: &Snapshots, link: &mut Link, base: &Base) -> Result<(), LoadError> {
    if link.loaded == Some(base.snapshot) {
        return Ok(());
    }
    let access = snapshots.open(&base.location).await?;
    let new = access.header(base.snapshot).await?;

    // From here on the pod holds no known snapshot, until it confirms the new one.
    let old = link.loaded.take();
    let difference = match old {
        Some(old) => small_difference(&access, old, &new).await.unwrap_or_default(),
        None => None,
    };
    let content_memory = new.stored_bytes().min(NARROW_READ_MEMORY);
    let _memory = access.reserve(content_memory + new.memory().min(UPDATES_MEMORY)).await?;

    let from = if difference.is_some() { old.map(|old| old.to_string()) } else { None };
    link.queue(&Frame::Message(Request::Load { from })).await?;

    let mut sent_links = HashSet::new();
    if let Some(updates) = difference {
        send(link, &access.store, updates, &mut sent_links).await?;
    } else {
        let mut parts = pin!(access.store.parts(&new));
        while let Some(part) = parts.try_next().await? {
            let updates = part.0.into_iter().map(|(path, entry)| (path, Some(entry))).collect();
            send(link, &access.store, updates, &mut sent_links).await?;
        }
    }

    confirm(link, base).await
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
    let _memory = access.reserve(2 * header.memory() + NARROW_READ_MEMORY).await?;
    let snapshot = access.load(header).await?;

    let mut updates = Vec::new();
    for path in paths {
        let entry = snapshot.manifest.0.get(&path).ok_or(SnapshotError::from(Malformed::Path))?;
        updates.push((path, Some(entry.clone())));
    }

    link.loaded = None;
    link.queue(&Frame::Message(Request::Load { from: Some(base.snapshot.to_string()) })).await?;
    send(link, &access.store, updates, &mut HashSet::new()).await?;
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

/// Returns `None` if the difference would take more than [`UPDATES_MEMORY`].
async fn small_difference(
    access: &Access<'_>,
    old: SnapshotId,
    new: &Header,
) -> Result<Option<Vec<Update>>, AccessError> {
    let old = access.header(old).await?;
    let memory = access.reserve(2 * (old.memory() + new.memory())).await?;
    let old = access.load(old).await?;
    let new = access.load(new.clone()).await?;

    let compare = move || {
        // The thread goes on if this call is cancelled, so the thread holds the reservation.
        let _memory = memory;
        let updates = updates_between(&old.manifest, &new.manifest);
        let size: usize = updates.iter().map(|(path, entry)| memory_of(path, *entry)).sum();
        if size as u64 > UPDATES_MEMORY {
            return None;
        }
        Some(updates.into_iter().map(|(path, entry)| (path.to_vec(), entry.cloned())).collect())
    };
    Ok(tokio::task::spawn_blocking(compare).await.expect("comparing does not panic"))
}

fn memory_of(path: &[u8], entry: Option<&Entry>) -> usize {
    path.len() + size_of::<Update>() + entry.map_or(0, |entry| size_of_val(entry.chunks()))
}

/// A file with several names has its content sent only once. `sent_links` holds those whose content the pod has.
async fn send(
    link: &mut Link,
    store: &Store,
    updates: Vec<Update>,
    sent_links: &mut HashSet<u64>,
) -> Result<(), LoadError> {
    let mut chunks = Vec::new();
    let mut chunk_counts = Vec::new();
    for (_, entry) in &updates {
        let with_content = entry.as_ref().filter(|entry| entry.link().is_none_or(|id| sent_links.insert(id)));
        let own_chunks = with_content.map_or(&[][..], Entry::chunks);
        chunks.extend(own_chunks);
        chunk_counts.push(own_chunks.len());
    }

    let mut content = store.read_narrowly(chunks);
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

/// Lists the updates that turn `old` into `new`, by path.
fn updates_between<'a>(old: &'a Manifest, new: &'a Manifest) -> BTreeMap<&'a [u8], Option<&'a Entry>> {
    let mut updates = BTreeMap::new();
    let mut changed_links = HashSet::new();
    for difference in old.differences(new) {
        changed_links.extend(difference.old.and_then(Entry::link));
        changed_links.extend(difference.new.and_then(Entry::link));

        // What lay in a folder that is gone is removed with that folder.
        let parent = path::ancestors(difference.path).next();
        if parent.is_none_or(|parent| new.0.get(parent).is_some_and(Entry::is_folder)) {
            updates.insert(difference.path, difference.new);
        }
    }

    // A file with several names is put under all of them, so that they stay one file.
    for (path, entry) in &new.0 {
        if entry.link().is_some_and(|id| changed_links.contains(&id)) {
            updates.insert(&path[..], Some(entry));
        }
    }

    // Each folder above a change is put again, to restore its modification time.
    let mut folders = HashSet::new();
    for path in updates.keys() {
        for folder in path::ancestors(path) {
            // The folders above one that was seen have been seen too.
            if !folders.insert(folder) {
                break;
            }
        }
    }
    for folder in folders {
        updates.insert(folder, new.0.get(folder));
    }
    updates
}

fn node(entry: &Entry) -> Node {
    let kind = match &entry.kind {
        Kind::Folder => NodeKind::Folder,
        Kind::File(StoredFile { link, .. }) => NodeKind::File { size: entry.size(), link: *link },
        Kind::Symlink(target) => NodeKind::Symlink(RawPath(target.clone())),
    };
    Node { kind, mode: entry.mode, modified: entry.modified }
}
