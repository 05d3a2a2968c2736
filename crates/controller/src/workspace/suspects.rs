//! The writes that were first in their queues when the last leader crashed, and so may have caused the crash.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::object::Workspace;

#[derive(Default)]
pub struct Suspects {
    /// For each suspected write's staged change, whether this process has counted its attempt in the status.
    writes: Mutex<HashMap<String, bool>>,
    /// This is held while a suspected write is applied, so that another crash has only one suspect.
    pub one_at_a_time: tokio::sync::Mutex<()>,
}

impl Suspects {
    pub fn add(&self, workspace: &Workspace) {
        if let Some(write) = workspace.spec.writes.first() {
            self.writes.lock().insert(write.staged.clone(), false);
        }
    }

    pub fn is_suspected(&self, staged: &str) -> bool {
        self.writes.lock().contains_key(staged)
    }

    pub fn is_counted(&self, staged: &str) -> bool {
        self.writes.lock().get(staged) == Some(&true)
    }

    pub fn mark_counted(&self, staged: &str) {
        self.writes.lock().insert(staged.to_owned(), true);
    }
}
