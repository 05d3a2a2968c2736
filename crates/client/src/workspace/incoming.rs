//! What a pull knows of one path, from the workspace and from the records.

use sandboxrun_workspace::files::PathState;

use super::records::{Diffed, FolderRecord, Transition};

/// A state of a path, and a snapshot in which the path had it.
#[derive(Clone)]
pub struct Version {
    pub state: Option<PathState>,
    pub snapshot: Option<String>,
}

#[derive(Clone)]
pub struct Incoming {
    /// The baseline has this state.
    pub old: Option<PathState>,
    pub new: Option<PathState>,
    /// The last pull brought this version, or else it is the baseline's.
    pub known: Version,
    /// Diffs held these states, so a local file that has one is not the user's own work.
    pub diffed: Vec<Option<PathState>>,
    /// Diffs held these files since the last pull, and the workspace has changed them again.
    pub superseded: Vec<Version>,
    /// If the local path has one of these states, it holds the workspace's change already and is left alone.
    pub merged: Vec<Option<PathState>>,
}

impl Incoming {
    /// A record counts only if it starts from the same baseline, which a push may have moved.
    pub fn new(path: &str, change: Transition, since: &str, record: &FolderRecord, diffs: &[Diffed]) -> Self {
        let Transition { old, new } = change;
        let known = match record.paths.get(path) {
            Some(pulled) if pulled.old == old => {
                Version { state: pulled.new.clone(), snapshot: record.snapshot.clone() }
            }
            _ => Version { state: old.clone(), snapshot: Some(since.to_owned()) },
        };

        let mut diffed = Vec::new();
        let mut superseded = Vec::new();
        for diff in diffs.iter().filter(|diff| diff.transition.old == old) {
            let state = &diff.transition.new;
            diffed.push(state.clone());
            if diff.sequence > record.sequence && is_file(state.as_ref()) && *state != new && *state != known.state {
                superseded.push(Version { state: state.clone(), snapshot: diff.snapshot.clone() });
            }
        }
        Self { old, new, known, diffed, superseded, merged: Vec::new() }
    }

    pub fn may_conflict(&self) -> bool {
        self.known.state != self.new || !self.superseded.is_empty()
    }

    pub fn is_from_workspace(&self, local: Option<&PathState>) -> bool {
        local == self.known.state.as_ref() || self.diffed.iter().any(|state| state.as_ref() == local)
    }

    /// The user's file may hold a merged diff, so a change that the workspace has taken back counts too.
    pub fn conflicts_with(&self, local: Option<&PathState>) -> bool {
        if local == self.new.as_ref() || self.is_from_workspace(local) {
            return false;
        }
        self.known.state != self.new || (!self.superseded.is_empty() && is_file(local))
    }
}

pub fn is_file(state: Option<&PathState>) -> bool {
    state.is_some_and(PathState::is_file)
}
