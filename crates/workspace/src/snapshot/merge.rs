//! What a staged push needs in order to be applied only to the files that it was merged with.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::entry::{Entry, Kind};
use super::error::SnapshotError;
use super::id::Digest;
use super::manifest::Manifest;
use super::page::EntryRef;

/// In a push that merges, a link with this target stands for the removal of its path.
const REMOVAL: &[u8] = b"/tmp/.sandboxrun/removed";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Merge {
    /// The push is refused unless [`touched_digest`] still gives this.
    pub touched: Digest,
    /// This is the [`content_digest`] of all that was sent, which is the same for each try of a request.
    pub content: Digest,
    /// These entries hold the workspace's own refs, so the baseline does not get them.
    pub workspace_only: BTreeSet<Vec<u8>>,
    /// The writer is told this once the push is applied.
    pub note: Option<String>,
}

pub(crate) fn removal() -> Entry {
    Entry::now(0o777, Kind::Symlink(REMOVAL.to_vec()))
}

pub(super) fn is_removal(entry: EntryRef) -> bool {
    entry.symlink_target() == Some(REMOVAL)
}

/// Identifies the files' content. It leaves out times and folders, which can differ between the tries of a request.
pub(crate) async fn content_digest(manifest: &Manifest) -> Digest {
    let mut hash = Sha256::new();
    for (_, entry) in manifest.all() {
        tokio::task::coop::consume_budget().await;
        if !entry.is_folder() {
            hash.update(entry.decode().version().0);
        }
    }
    <[u8; 32]>::from(hash.finalize()).into()
}

/// Identifies the files and links of `target` that the entries of `staged` would replace or remove.
pub(crate) async fn touched_digest(staged: &Manifest, target: &Manifest) -> Result<Digest, SnapshotError> {
    let mut hash = Sha256::new();
    for (path, entry) in staged.all() {
        tokio::task::coop::consume_budget().await;
        let Some((_, old)) = target.find(path).await? else { continue };
        if !old.is_folder() {
            add_touched(&mut hash, path, &old.decode());
        } else if !entry.is_folder() {
            target.load_under(path).await?;
            for (path, old) in target.under(path) {
                tokio::task::coop::consume_budget().await;
                if !old.is_folder() {
                    add_touched(&mut hash, path, &old.decode());
                }
            }
        }
    }
    Ok(<[u8; 32]>::from(hash.finalize()).into())
}

fn add_touched(hash: &mut Sha256, path: &[u8], old: &Entry) {
    hash.update(Digest::of(path).0);
    hash.update(old.symlink_target().map_or_else(|| old.version(), Digest::of).0);
    hash.update([u8::from(old.is_file()), u8::from(old.mode & 0o100 != 0)]);
}
