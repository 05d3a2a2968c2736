//! Sends a snapshot to a pod that has run no code: all of it, or what differs from the one that the pod has.

use std::collections::{BTreeMap, HashSet};
use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use sandboxrun_protocol::{EntryChange, Frame, Node, NodeKind, RawPath, Report, Request};
use sandboxrun_workspace::snapshot::{
    Entry, Header, Kind, Malformed, Manifest, NARROW_READ_MEMORY, SnapshotError, SnapshotId, Store, StoredFile, path,
};

use super::snapshots::{Access, AccessError};
use super::{Location, Snapshots};
use crate::sandbox::{Link, LinkError};

/// For the pod to write what is still on its way.
const LAST_WRITES: Duration = Duration::from_mins(1);

/// The memory for the entries that are on their way to a pod. A difference that takes more is sent as a whole snapshot.
const STEPS_MEMORY: u64 = 1 << 20;

/// What to put at a path, or `None` to remove it.
type Step = (Vec<u8>, Option<Entry>);

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error("the workspace cannot be read: {0}")]
    Access(#[from] AccessError),
    #[error("the workspace cannot be loaded: {0}")]
    InPod(String),
}

impl From<SnapshotError> for LoadError {
    fn from(error: SnapshotError) -> Self {
        Self::Access(error.into())
    }
}

impl Snapshots {
    /// A pod may take its time, so no manifest is held while it does.
    pub async fn load_into(&self, link: &mut Link, location: &Location, id: SnapshotId) -> Result<(), LoadError> {
        if link.loaded == Some(id) {
            return Ok(());
        }
        let access = self.open(location).await?;
        let new = access.header(id).await?;
        let old = link.loaded.take();
        let difference = match old {
            Some(old) => small_difference(&access, old, &new).await.unwrap_or_default(),
            None => None,
        };
        let _memory =
            access.reserve(new.stored_bytes().min(NARROW_READ_MEMORY) + new.memory().min(STEPS_MEMORY)).await?;
        let from = old.filter(|_| difference.is_some()).map(|old| old.to_string());
        link.queue(&Frame::Message(Request::Load { from })).await?;
        let mut linked = HashSet::new();
        if let Some(steps) = difference {
            send(link, &access.store, steps, &mut linked).await?;
        } else {
            let mut parts = pin!(access.store.parts(&new));
            while let Some(part) = parts.try_next().await? {
                let steps = part.0.into_iter().map(|(path, entry)| (path, Some(entry))).collect();
                send(link, &access.store, steps, &mut linked).await?;
            }
        }
        match link.ask(Request::Loaded(id.to_string()), LAST_WRITES).await? {
            Report::Loaded { error: None } => link.loaded = Some(id),
            Report::Loaded { error: Some(why) } => return Err(LoadError::InPod(why)),
            _ => return Err(LinkError::OutOfTurn.into()),
        }
        Ok(())
    }
}

/// `None` if the snapshots differ in too much.
async fn small_difference(
    access: &Access<'_>,
    old: SnapshotId,
    new: &Header,
) -> Result<Option<Vec<Step>>, AccessError> {
    let old = access.header(old).await?;
    let memory = access.reserve(2 * (old.memory() + new.memory())).await?;
    let old = access.load(old).await?;
    let new = access.load(new.clone()).await?;
    let compare = move || {
        let _memory = memory;
        let steps = steps(&old.manifest, &new.manifest);
        let size = |path: &[u8], entry: Option<&Entry>| {
            path.len() + size_of::<Step>() + entry.map_or(0, |entry| size_of_val(entry.chunks()))
        };
        let is_small = steps.iter().map(|(path, entry)| size(path, *entry)).sum::<usize>() as u64 <= STEPS_MEMORY;
        is_small.then(|| steps.into_iter().map(|(path, entry)| (path.to_vec(), entry.cloned())).collect())
    };
    Ok(tokio::task::spawn_blocking(compare).await.expect("comparing does not panic"))
}

/// `linked` holds the files with several names whose content the pod has been sent.
async fn send(link: &mut Link, store: &Store, steps: Vec<Step>, linked: &mut HashSet<u64>) -> Result<(), LoadError> {
    let mut chunks = Vec::new();
    let mut counts = Vec::new();
    for (_, entry) in &steps {
        let with_content = entry.as_ref().filter(|entry| entry.link().is_none_or(|id| linked.insert(id)));
        let own = with_content.map_or(&[][..], Entry::chunks);
        chunks.extend(own);
        counts.push(own.len());
    }
    let mut content = store.read_narrowly(chunks);
    for ((path, entry), count) in steps.into_iter().zip(counts) {
        let change = match &entry {
            Some(entry) => EntryChange::Put(RawPath(path), node(entry)),
            None => EntryChange::Remove(RawPath(path)),
        };
        link.queue(&Frame::Message(Request::Change(change))).await?;
        for chunk in entry.as_ref().map_or(&[][..], |entry| &entry.chunks()[..count]) {
            let bytes = content.try_next().await?.ok_or(SnapshotError::from(Malformed::Content))?;
            link.queue(&Frame::Data([&chunk.digest.0[..], &bytes].concat())).await?;
        }
    }
    Ok(())
}

/// What to put at each path, or `None` to remove it. A file with several names is put under all of them, and each folder
/// above a change is put again, to get its time back.
fn steps<'a>(old: &'a Manifest, new: &'a Manifest) -> BTreeMap<&'a [u8], Option<&'a Entry>> {
    let (mut steps, mut links) = (BTreeMap::new(), HashSet::new());
    for difference in old.differences(new) {
        links.extend([difference.old, difference.new].into_iter().flatten().filter_map(Entry::link));
        let parent = path::ancestors(difference.path).next();
        if parent.is_none_or(|parent| new.0.get(parent).is_some_and(Entry::is_folder)) {
            steps.insert(difference.path, difference.new);
        }
    }
    let linked = new.0.iter().filter(|(_, entry)| entry.link().is_some_and(|id| links.contains(&id)));
    steps.extend(linked.map(|(path, entry)| (&path[..], Some(entry))));
    let mut folders = HashSet::new();
    for path in steps.keys() {
        // The folders above one that was seen have been seen too.
        for folder in path::ancestors(path) {
            if !folders.insert(folder) {
                break;
            }
        }
    }
    steps.extend(folders.into_iter().map(|folder| (folder, new.0.get(folder))));
    steps
}

fn node(entry: &Entry) -> Node {
    let kind = match &entry.kind {
        Kind::Folder => NodeKind::Folder,
        Kind::File(StoredFile { link, .. }) => NodeKind::File { size: entry.size(), link: *link },
        Kind::Symlink(target) => NodeKind::Symlink(RawPath(target.clone())),
    };
    Node { kind, mode: entry.mode, modified: entry.modified }
}
