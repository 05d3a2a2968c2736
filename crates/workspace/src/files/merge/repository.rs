//! Decides which files of a pushed `.git` are written, so that the commits made in the workspace stay reachable.

use std::collections::{BTreeMap, BTreeSet};

use super::refs::{self, BRANCHES, HEAD, PACKED_REFS, Refs};
use super::sides::Sides;
use crate::files::changes::PathState;
use crate::files::error::FileError;
use crate::files::offload::Pace;
use crate::snapshot::{Store, path};

#[derive(Default)]
pub struct RepositoryPlan {
    /// The push sent these paths, but they stay as the workspace has them.
    pub skipped: BTreeSet<Vec<u8>>,
    /// These files keep the workspace's own refs, and the value is each one's content.
    pub added: BTreeMap<Vec<u8>, Vec<u8>>,
    /// Each of these new branches holds commits that the push took off their branch.
    pub new_branches: BTreeSet<String>,
}

struct Repository<'a> {
    sides: Sides<'a>,
    git_dir: &'a [u8],
    baseline_refs: Refs,
    current_refs: Refs,
}

pub async fn plan(store: &Store, sides: Sides<'_>, git_dir: &[u8]) -> Result<RepositoryPlan, FileError> {
    let mut plan = RepositoryPlan::default();
    if !sides.current.contains(git_dir) {
        return Ok(plan);
    }

    let baseline_refs = refs::read(store, sides.baseline, git_dir).await?;
    let current_refs = refs::read(store, sides.current, git_dir).await?;
    let repository = Repository { sides, git_dir, baseline_refs, current_refs };
    if !sides.force {
        plan.skipped = repository.unchanged_by_user().await;
    }
    repository.keep_refs(&mut plan).await;
    Ok(plan)
}

impl Repository<'_> {
    fn file(&self, name: &[u8]) -> Vec<u8> {
        path::join(self.git_dir, name)
    }

    /// The pushed content cannot be read until it is staged, so it is recognised by its hash.
    fn pushes(&self, name: &[u8], content: &[u8]) -> bool {
        PathState::at(self.sides.pushed, &self.file(name)).is_some_and(|state| state.has_content(content))
    }

    fn is_as_in_baseline(&self, name: &[u8]) -> bool {
        let file = self.file(name);
        PathState::at(self.sides.pushed, &file) == PathState::at(self.sides.baseline, &file)
    }

    fn is_unmoved(&self, branch: &[u8]) -> bool {
        self.baseline_refs.get(branch).is_some_and(|id| self.pushes(branch, id))
    }

    fn pushed_branch(&self) -> Option<&[u8]> {
        let branches = self.sides.pushed.under(&self.file(BRANCHES));
        let mut names = branches.map(|(file, _)| &file[self.git_dir.len() + 1..]);
        names.find(|name| self.pushes(HEAD, &[b"ref: ", *name, b"\n"].concat()))
    }

    /// HEAD, its branch and the index must agree, so either all of them are the user's or all stay.
    async fn unchanged_by_user(&self) -> BTreeSet<Vec<u8>> {
        let Sides { current, pushed, .. } = self.sides;
        let branch = self.pushed_branch();
        let keeps_checkout = self.is_as_in_baseline(HEAD) && branch.is_none_or(|branch| self.is_unmoved(branch));

        let mut unchanged = BTreeSet::new();
        let mut pace = Pace::default();
        for (file, entry) in pushed.under(self.git_dir) {
            pace.tick().await;
            let name = &file[self.git_dir.len() + 1..];
            let is_unchanged = if name == HEAD || name == b"index" {
                keeps_checkout && current.contains(file)
            } else if is_branch(name) {
                self.is_unmoved(name)
                    && self.current_refs.contains_key(name)
                    && (keeps_checkout || branch != Some(name))
            } else {
                self.is_as_in_baseline(name) && current.contains(file)
            };
            if is_unchanged && !entry.is_folder() {
                unchanged.insert(file.to_vec());
            }
        }
        unchanged
    }

    async fn keep_refs(&self, plan: &mut RepositoryPlan) {
        let Sides { current, pushed, .. } = self.sides;
        let is_written = |file: &Vec<u8>| pushed.contains(file) && !plan.skipped.contains(file);
        let is_pushed_file = |above: &[u8]| pushed.get(above).is_some_and(|entry| !entry.is_folder());
        let replaces_packed_refs = is_written(&self.file(PACKED_REFS));

        let mut pace = Pace::default();
        for (name, id) in &self.current_refs {
            pace.tick().await;
            let file = self.file(name);
            let is_own = self.baseline_refs.get(name) != Some(id);
            if !current.folders.is_valid(&file) || (self.pushes(name, id) && is_written(&file)) {
                continue;
            }

            if is_written(&file) || current.folders.ancestors(&file).any(is_pushed_file) {
                if is_own {
                    let branch = format!("before-push-{}", id[..12].escape_ascii());
                    plan.added.insert(self.file(&path::join(BRANCHES, branch.as_bytes())), id.clone());
                    plan.new_branches.insert(branch);
                }
            } else if replaces_packed_refs && !current.contains(&file) && (is_own || is_branch(name)) {
                plan.added.insert(file, id.clone());
            }
        }
    }
}

fn is_branch(name: &[u8]) -> bool {
    path::under(name, BRANCHES).is_some()
}
