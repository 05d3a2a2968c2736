//! Stages a push that carries only the user's changes, and leaves the workspace's.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use futures::TryStreamExt;
use tokio_util::io::StreamReader;

use super::preamble::Preamble;
use super::sides::Sides;
use super::{repository, work_tree};
use crate::files::archive;
use crate::files::content::{Content, store_file};
use crate::files::error::FileError;
use crate::files::handle::Files;
use crate::snapshot::{Draft, Entry, Kind, Merge, Snapshot, StoredFile, content_digest, removal, touched_digest};

/// A message names at most this many paths or branches.
const SHOWN: usize = 10;

impl Files {
    /// Reads the preamble and the archive into `draft`, and leaves there only what is to be written or removed.
    pub(in crate::files) async fn merge_into(
        &self,
        draft: &mut Draft,
        current: &Arc<Snapshot>,
        folder: &[u8],
        force: bool,
        body: Content,
    ) -> Result<Merge, FileError> {
        let baseline_id = self.baseline_of(current);
        let baseline =
            if baseline_id == current.id { current.clone() } else { Arc::new(self.store.load(baseline_id).await?) };
        let baseline = &baseline.manifest;
        let current = &current.manifest;

        let mut body = StreamReader::new(body.map_err(io::Error::other));
        let preamble = Preamble::read(&mut body, folder, baseline, draft).await?;
        archive::unpack(draft, folder, body, self.limits).await?;
        let content = content_digest(draft.manifest());

        let plan =
            work_tree::plan(Sides { baseline, current, pushed: draft.manifest(), force }, &preamble, folder).await;
        if !plan.conflicts.is_empty() {
            return Err(conflict(&plan.conflicts, folder));
        }
        for path in &plan.skipped {
            draft.remove(path);
        }

        let git_dirs: Vec<_> = draft.manifest().0.keys().filter(|path| path.ends_with(b"/.git")).cloned().collect();
        let mut workspace_only = BTreeSet::new();
        let mut new_branches = BTreeSet::new();
        for git_dir in &git_dirs {
            let sides = Sides { baseline, current, pushed: draft.manifest(), force };
            let plan = repository::plan(&self.store, sides, git_dir).await?;
            for path in &plan.skipped {
                draft.remove(path);
            }
            for (path, id) in plan.added {
                let chunks = store_file(draft, &id[..]).await?;
                draft.put(path.clone(), Entry::now(0o644, Kind::File(StoredFile { chunks, link: None })))?;
                workspace_only.insert(path);
            }
            new_branches.extend(plan.new_branches);
        }

        for path in plan.removed {
            draft.put(path, removal())?;
        }
        let touched = touched_digest(draft.manifest(), current).await;
        Ok(Merge { touched, content, workspace_only, note: note(new_branches) })
    }
}

fn conflict(paths: &BTreeSet<Vec<u8>>, folder: &[u8]) -> FileError {
    let quoted = |path: &Vec<u8>| format!("{:?}", String::from_utf8_lossy(&path[folder.len() + 1..]));
    let names: Vec<_> = paths.iter().take(SHOWN).map(quoted).collect();
    let more = if paths.len() > SHOWN { format!(" and {} more", paths.len() - SHOWN) } else { String::new() };
    FileError::Invalid(format!(
        "nothing was pushed, since that would overwrite the workspace's changes to {}{more}; pull first, with the option \
         for ignored or held-back files if they are among these, or force the push to lose those changes",
        names.join(", ")
    ))
}

fn note(new_branches: BTreeSet<String>) -> Option<String> {
    let names: Vec<_> = new_branches.into_iter().take(SHOWN).collect();
    let moved = "the push moved a branch that had commits made in the workspace; they are kept there on the branch";
    (!names.is_empty()).then(|| format!("{moved} {}", names.join(", ")))
}
