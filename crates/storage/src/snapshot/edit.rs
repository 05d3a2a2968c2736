//! A change that a client staged in the bucket, and how it is applied to whatever snapshot is current by then.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Digest, Draft, Entry, Kind, Limits, Malformed, Snapshot, SnapshotError, SnapshotId, Store, path};

/// What a staged change does beside adding its entries.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Edit {
    /// Removed first, with all that is under it. Of `/work` itself, only that.
    pub remove: Option<Vec<u8>>,
    /// The change is refused unless the file at this path has this [version](Entry::version).
    pub expect: Option<(Vec<u8>, Digest)>,
    /// A push may put a file in the place of a folder, and later diffs start from it.
    pub is_push: bool,
}

impl Store {
    /// Gives the new snapshot, and whether the change was a push.
    pub async fn apply(
        &self,
        staged: SnapshotId,
        onto: Arc<Snapshot>,
        limits: Limits,
    ) -> Result<(Arc<Snapshot>, bool), SnapshotError> {
        let staged = self.load_any(staged).await?;
        let edit = staged.edit().ok_or(Malformed::Syntax)?;
        // It may use the chunks of the snapshot that it was made from, which last only as long as that does.
        if let Some(parent) = staged.root.parent.filter(|parent| *parent != onto.id) {
            self.root(parent).await?;
        }
        if edit
            .expect
            .as_ref()
            .is_some_and(|(path, version)| onto.manifest.0.get(path).map(Entry::version) != Some(*version))
        {
            return Err(SnapshotError::Outdated);
        }
        let mut draft = Draft::new(self.clone(), onto, limits);
        draft.packs.extend(&staged.root.packs);
        edit.remove.iter().for_each(|path| draft.remove(path));
        for (path, entry) in &staged.manifest.0 {
            for folder in path::ancestors(path) {
                match draft.manifest.0.get(folder) {
                    Some(found) if found.is_folder() => break,
                    Some(_) => return Err(SnapshotError::NotAFolder),
                    None => draft.put(folder.to_vec(), Entry::now(0o755, Kind::Folder))?,
                }
            }
            match draft.manifest.0.get(path).filter(|_| !edit.is_push).map(|old| (old.is_folder(), entry.is_folder())) {
                Some((true, true)) => {}
                Some((true, false)) => return Err(SnapshotError::IsAFolder),
                Some((false, true)) => return Err(SnapshotError::NotAFolder),
                _ => draft.put(path.clone(), entry.clone())?,
            }
        }
        Ok((draft.finish().await?, edit.is_push))
    }
}
