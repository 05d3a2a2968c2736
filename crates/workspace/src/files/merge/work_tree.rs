//! Decides which of the user's files a push writes or removes, from who has changed each of them.

use std::collections::{BTreeSet, HashSet};

use super::preamble::Preamble;
use super::sides::Sides;
use crate::files::changes::PathState;
use crate::files::offload::Pace;
use crate::files::origin;
use crate::snapshot::path;

#[derive(Default)]
pub struct WorkTreePlan {
    /// The push sent these paths, but they stay as the workspace has them.
    pub skipped: Vec<Vec<u8>>,
    /// Each of these is removed with all that is under it.
    pub removed: Vec<Vec<u8>>,
    /// Both sides have changed these paths.
    pub conflicts: BTreeSet<Vec<u8>>,
}

enum Decision {
    Write,
    Skip,
    Conflict,
}

struct Planner<'a> {
    sides: Sides<'a>,
    preamble: &'a Preamble,
    plan: WorkTreePlan,
    pace: Pace,
}

pub async fn plan(sides: Sides<'_>, preamble: &Preamble, folder: &[u8]) -> WorkTreePlan {
    let mut planner = Planner { sides, preamble, plan: WorkTreePlan::default(), pace: Pace::default() };
    planner.plan_writes().await;
    planner.plan_removals(folder).await;
    planner.plan
}

impl Planner<'_> {
    /// Gives the state that the user's folder and the workspace last had in common.
    fn base(&self, path: &[u8]) -> Option<PathState> {
        self.preamble.known.get(path).cloned().unwrap_or_else(|| PathState::at(self.sides.baseline, path))
    }

    fn decide(&self, path: &[u8]) -> Decision {
        let base = self.base(path);
        let current = PathState::at(self.sides.current, path);
        let pushed = PathState::at(self.sides.pushed, path);
        if self.sides.force || current == base || current == pushed {
            Decision::Write
        } else if pushed == base {
            Decision::Skip
        } else {
            Decision::Conflict
        }
    }

    /// Writing such a path would change nothing, and would only let a run that changes it refuse the push.
    fn is_up_to_date(&self, path: &[u8]) -> bool {
        let Sides { baseline, current, pushed, force } = self.sides;
        let (Some(old), Some(new)) = (current.get(path), pushed.get(path)) else { return false };
        let (old, new) = (old.decode(), new.decode());
        let state = PathState::at(pushed, path);
        let has_same_metadata =
            old.mode == new.mode && old.modified == new.modified && old.link().or(new.link()).is_none();
        !force && has_same_metadata && state == PathState::at(current, path) && state == PathState::at(baseline, path)
    }

    async fn plan_writes(&mut self) {
        let Sides { current, pushed, force, .. } = self.sides;
        // The paths are taken backwards, so that a folder comes after all that is in it.
        let mut needed_folders = HashSet::new();
        for (path, entry) in pushed.all().rev() {
            self.pace.tick().await;
            let is_needed = needed_folders.contains(path);
            let decision = if is_generated(path) { Decision::Write } else { self.decide(path) };
            let is_skipped = match decision {
                Decision::Write => !is_needed && !is_generated(path) && self.is_up_to_date(path),
                Decision::Skip if !is_needed => true,
                // The workspace has removed this folder, and the user has put something new in it.
                Decision::Skip if !current.contains(path) => false,
                Decision::Skip | Decision::Conflict => {
                    self.plan.conflicts.insert(path.to_vec());
                    false
                }
            };
            if is_skipped {
                self.plan.skipped.push(path.to_vec());
                continue;
            }

            needed_folders.insert(path::parent(path));
            if !entry.is_folder() && !force && !is_generated(path) {
                self.check_replaced_folder(path).await;
            }
        }
    }

    /// A file that takes the place of a folder removes all that is in it.
    async fn check_replaced_folder(&mut self, folder: &[u8]) {
        let current = self.sides.current;
        for (path, _) in current.under(folder) {
            self.pace.tick().await;
            if PathState::at(current, path) != self.base(path) {
                self.plan.conflicts.insert(path.to_vec());
            }
        }
    }

    async fn plan_removals(&mut self, folder: &[u8]) {
        let Sides { baseline, current, pushed, .. } = self.sides;
        let mut removed = HashSet::new();
        for path in &self.preamble.deleted {
            self.pace.tick().await;
            let is_in_workspace = current.contains(path);
            let was_shared = self.base(path).is_some() || (!is_in_workspace && baseline.contains(path));
            if !was_shared || pushed.contains(path) || is_generated(path) || !current.folders.is_valid(path) {
                continue;
            }
            if matches!(self.decide(path), Decision::Write) {
                removed.insert(&path[..]);
            } else {
                self.plan.conflicts.insert(path.clone());
            }
        }

        // A folder stays if anything in it does.
        for (path, _) in current.under(folder).rev() {
            self.pace.tick().await;
            if !removed.contains(path) {
                removed.remove(path::parent(path));
            }
        }

        let is_replaced = |above: &[u8]| pushed.get(above).is_some_and(|entry| !entry.is_folder());
        for path in &removed {
            self.pace.tick().await;
            if !current.folders.ancestors(path).any(|above| removed.contains(above) || is_replaced(above)) {
                self.plan.removed.push(path.to_vec());
            }
        }
    }
}

/// The client makes each `.git` and each origin file for the push, so they are not the user's files.
fn is_generated(path: &[u8]) -> bool {
    path.split(|byte| *byte == b'/').any(|name| name == b".git" || name == origin::IN_SUBFOLDER.as_bytes())
}
