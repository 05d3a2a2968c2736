//! What a finished run's status says about its workspace.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use sandboxrun_api::cell::Variables;
use sandboxrun_api::{Condition, RunStatus, RunWorkspace};
use sandboxrun_workspace::snapshot::SnapshotId;

use super::delivery::NotSaved;
use crate::outcome::Outcome;

#[derive(Debug)]
pub struct CommitReport {
    pub(super) status: RunWorkspace,
    /// Why the changes of a run that was to write the workspace were not saved.
    failure: Option<String>,
}

impl CommitReport {
    pub(super) fn committed(status: RunWorkspace) -> Self {
        Self { status, failure: None }
    }

    pub(super) fn unchanged(snapshot: SnapshotId) -> Self {
        let snapshot = Some(snapshot.to_string());
        Self::committed(RunWorkspace { before: snapshot.clone(), after: snapshot, ..RunWorkspace::default() })
    }

    pub(super) fn failed(snapshot: SnapshotId, not_saved: NotSaved) -> Self {
        let NotSaved { code, cause, largest } = not_saved;
        let mut report = Self::unchanged(snapshot);
        report.status.not_saved = Some(code.to_string());
        report.status.largest = largest;
        report.failure = Some(format!("the run's changes were not saved, and its workspace is as it was: {cause}"));
        report
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// Code that never started made no changes, so none were lost.
    pub fn clear_failure(&mut self) {
        self.failure = None;
        self.status.not_saved = None;
    }

    /// The variables that the next cell will find, given those that this cell's pod reported.
    pub fn variables(&self, reported: Option<&Variables>) -> Variables {
        match reported {
            Some(reported) if self.failure.is_none() => reported.clone(),
            _ => Variables { from_earlier_cell: true, ..Variables::default() },
        }
    }

    /// `reported` holds the variables that the pod of a notebook cell reported.
    pub fn add_to(&self, status: &mut RunStatus, is_cell: bool, reported: Option<&Variables>) {
        status.workspace = Some(self.status.clone());
        status.variables = is_cell.then(|| self.variables(reported));

        let Some(failure) = &self.failure else { return };
        let condition = Condition {
            kind: "FilesTransferred".into(),
            status: "False".into(),
            reason: "WorkspaceNotSaved".into(),
            message: Outcome::fit(failure),
            last_transition_time: Time(Timestamp::now()),
            observed_generation: None,
        };
        status.conditions.retain(|other| other.kind != condition.kind);
        status.conditions.push(condition);
    }
}
