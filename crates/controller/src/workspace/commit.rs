//! Commits the snapshot that a run saved, exactly once.
//!
//! The write that names the new snapshot also names the run. So whoever commits for that run again, in this process or
//! the next, finds it there and gets the same answer.

use std::time::Duration;

use sandboxrun_api::RunWorkspace;
use serde_json::json;

use super::delivery::Saved;
use super::object::Workspace;
use super::objects::{Objects, is_outdated, with_snapshot};
use crate::kube::pause_after;
use crate::sandbox::ClaimedWorkspace;

/// What became of a run's changes.
pub enum Commit {
    Done(RunWorkspace),
    /// The run has no snapshot to commit, and no earlier leader committed one for it.
    Nothing,
    /// The workspace was deleted, or something other than the controller changed its status.
    Conflict,
}

/// One run's commit to one workspace.
pub struct Committer<'a> {
    pub objects: &'a Objects,
    pub namespace: &'a str,
    pub workspace_name: &'a str,
    pub run_name: &'a str,
    pub run_uid: &'a str,
    pub is_approved: bool,
}

impl Committer<'_> {
    /// Replaces the snapshot that the run started from with the one that it saved.
    pub async fn commit(&self, claimed: &ClaimedWorkspace, saved: &Saved) -> Commit {
        loop {
            match self.write(claimed, saved).await {
                Ok(change) => return Commit::Done(change),
                Err(error) if is_outdated(&error) => {}
                Err(error) => pause_after(&error).await,
            }

            // The write may have been applied though its answer was lost, or an earlier leader may have made it.
            let Some(workspace) = self.read().await else { return Commit::Conflict };
            if let Some(change) = self.own_change(&workspace) {
                return Commit::Done(change);
            }
            if workspace.uid() != claimed.uid || workspace.snapshot() != Some(claimed.snapshot) {
                return Commit::Conflict;
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    /// Looks for a commit that an earlier leader made for this run.
    pub async fn find_earlier(&self) -> Commit {
        let workspace = self.read().await;
        match workspace.and_then(|workspace| self.own_change(&workspace)) {
            Some(change) => Commit::Done(change),
            None => Commit::Nothing,
        }
    }

    async fn write(&self, claimed: &ClaimedWorkspace, saved: &Saved) -> kube::Result<RunWorkspace> {
        let change = RunWorkspace {
            before: Some(claimed.snapshot.to_string()),
            after: Some(saved.snapshot.to_string()),
            added: saved.added,
            changed: saved.changed,
            removed: saved.removed,
            ..RunWorkspace::default()
        };
        let mut fields = json!({"lastRun": self.run_name, "lastRunUID": self.run_uid, "lastChange": change});
        if self.is_approved {
            fields["approved"] = json!(change.after);
        }
        let fields = with_snapshot(fields, saved.snapshot, saved.totals);

        let before = claimed.snapshot;
        self.objects.compare_and_set(self.namespace, self.workspace_name, &claimed.uid, before, &fields).await?;
        Ok(change)
    }

    async fn read(&self) -> Option<Workspace> {
        self.objects.read(self.namespace, self.workspace_name).await
    }

    fn own_change(&self, workspace: &Workspace) -> Option<RunWorkspace> {
        let is_own = workspace.status.last_run_uid.as_deref() == Some(self.run_uid);
        if is_own { workspace.status.last_change.clone() } else { None }
    }
}
