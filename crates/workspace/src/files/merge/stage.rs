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
use crate::files::memory::REFS_MEMORY;
use crate::snapshot::{Draft, Entry, Kind, Manifest, Merge, StoredFile, content_digest, removal, touched_digest};

/// A message names at most this many paths or branches.
const SHOWN: usize = 10;

impl Files {
    /// Reads the preamble and the archive into `draft`, and leaves there only what is to be written or removed.
    pub(in crate::files) async fn merge_into(
        &self,
        draft: &mut Draft,
        current: &Arc<Manifest>,
        folder: &[u8],
        force: bool,
        body: Content,
    ) -> Result<Merge, FileError> {
        current.load_under(folder).await?;
        let baseline = &*self.beside(&[current], self.baseline_of(&current.snapshot), folder).await?;
        let current = &**current;

        let mut body = StreamReader::new(body.map_err(io::Error::other));
        let preamble = Preamble::read(&mut body, folder, baseline, self).await?;
        archive::unpack(draft, current, folder, body, self.limits).await?;
        let content = content_digest(draft.manifest()).await;

        // The plans copy paths that both the push and the workspace have.
        let pushed_bytes: u64 = draft.manifest().pages_under(folder).map(|page| page.memory()).sum();
        let memory = self.store.charged(pushed_bytes.min(current.snapshot.page_bytes_under(folder))).await?;
        let plan =
            work_tree::plan(Sides { baseline, current, pushed: draft.manifest(), force }, &preamble, folder).await;
        if !plan.conflicts.is_empty() {
            return Err(conflict(&plan.conflicts, folder));
        }
        for path in &plan.skipped {
            draft.remove(path).await?;
            tokio::task::coop::consume_budget().await;
        }

        let git_dirs: Vec<_> = draft
            .manifest()
            .all()
            .filter(|(path, _)| path.ends_with(b"/.git"))
            .map(|(path, _)| path.to_vec())
            .collect();
        if !git_dirs.is_empty() {
            memory
                .add((3 * (current.snapshot.stored_bytes() + baseline.snapshot.stored_bytes())).min(REFS_MEMORY))
                .await?;
        }
        let mut workspace_only = BTreeSet::new();
        let mut new_branches = BTreeSet::new();
        for git_dir in &git_dirs {
            let sides = Sides { baseline, current, pushed: draft.manifest(), force };
            let plan = repository::plan(&self.store, sides, git_dir).await?;
            for path in &plan.skipped {
                draft.remove(path).await?;
                tokio::task::coop::consume_budget().await;
            }
            for (path, id) in plan.added {
                let chunks = store_file(draft, &id[..]).await?;
                draft.put(&path, &Entry::now(0o644, Kind::File(StoredFile { chunks, link: None }))).await?;
                workspace_only.insert(path);
            }
            new_branches.extend(plan.new_branches);
        }

        for path in plan.removed {
            draft.put(&path, &removal()).await?;
        }
        let touched = touched_digest(draft.manifest(), current).await?;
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
