//! Sends a snapshot to a pod that has run no code: all of it, or what differs from the one that the pod has.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use futures::TryStreamExt;
use sandboxrun_protocol::{Change, Frame, Node, NodeKind, RawPath, Report, Request};
use sandboxrun_storage::snapshot::{Entry, Kind, Malformed, Manifest, SnapshotError, SnapshotId, path};

use super::snapshots::AccessError;
use super::{Location, Snapshots};
use crate::sandbox::{Link, LinkError};

/// For the pod to write what is still on its way.
const LAST_WRITES: Duration = Duration::from_mins(1);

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
    pub async fn load_into(&self, link: &mut Link, location: &Location, id: SnapshotId) -> Result<(), LoadError> {
        if link.loaded == Some(id) {
            return Ok(());
        }
        let access = self.open(location).await?;
        let new = access.load(id).await?;
        let old = match link.loaded.take() {
            Some(loaded) => access.load(loaded).await.ok(),
            None => None,
        };
        link.queue(&Frame::Message(Request::Load { from: old.as_ref().map(|old| old.id.to_string()) })).await?;
        let none = Manifest::default();
        let (steps, mut linked) =
            (steps(old.as_ref().map_or(&none, |old| &old.manifest), &new.manifest), HashSet::new());
        let has_data: Vec<_> =
            steps.values().map(|entry| entry.and_then(Entry::link).is_none_or(|id| linked.insert(id))).collect();
        let with_data = steps.values().zip(&has_data).filter_map(|(entry, has_data)| entry.filter(|_| *has_data));
        let mut content = access.store.read(with_data.flat_map(Entry::chunks).copied().collect());
        for ((path, entry), has_data) in steps.into_iter().zip(has_data) {
            let path = RawPath(path.to_vec());
            let change = match entry {
                Some(entry) => Change::Put(path, node(entry)),
                None => Change::Remove(path),
            };
            link.queue(&Frame::Message(Request::Change(change))).await?;
            for chunk in entry.filter(|_| has_data).map_or(&[][..], Entry::chunks) {
                let bytes = content.try_next().await?.ok_or(SnapshotError::from(Malformed::Content))?;
                link.queue(&Frame::Data([&chunk.digest.0[..], &bytes].concat())).await?;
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
    let folders: HashSet<&[u8]> = steps.keys().filter_map(|path| path::ancestors(path).next()).collect();
    for folder in folders.into_iter().flat_map(|folder| [folder].into_iter().chain(path::ancestors(folder))) {
        steps.insert(folder, new.0.get(folder));
    }
    steps
}

fn node(entry: &Entry) -> Node {
    let kind = match &entry.kind {
        Kind::Folder => NodeKind::Folder,
        Kind::File { link, .. } => NodeKind::File { size: entry.size(), link: *link },
        Kind::Symlink(target) => NodeKind::Symlink(RawPath(target.clone())),
    };
    Node { kind, mode: entry.mode, modified: entry.modified }
}
