//! The parts of a status that follow from its reason.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use sandboxrun_api::{Condition, RunStatus};

use super::object::Run;
use super::result::FailedTransfer;
use crate::outcome::Outcome;

/// The run's status with another reason, and the phase and the condition that go with it.
pub fn status_with(run: &Run, outcome: &Outcome, now: Timestamp) -> RunStatus {
    let phase = outcome.reason.phase();
    let finished = Condition {
        kind: "Finished".into(),
        status: if phase.is_finished() { "True" } else { "False" }.into(),
        reason: outcome.reason.to_string(),
        message: outcome.message.clone(),
        last_transition_time: Time(if phase.is_finished() { now } else { run.created_at() }),
        observed_generation: None,
    };
    RunStatus {
        phase,
        reason: finished.reason.clone(),
        message: finished.message.clone(),
        cause: outcome.cause.clone(),
        finished_at: phase.is_finished().then_some(Time(now)),
        conditions: vec![finished],
        // No tool may be run for code that has ended.
        calls: if phase.is_finished() { Vec::new() } else { run.status.calls.clone() },
        ..run.status.clone()
    }
}

pub fn failed_transfer(failed: &FailedTransfer, now: Timestamp) -> Condition {
    Condition {
        kind: "FilesTransferred".into(),
        status: "False".into(),
        reason: if failed.timed_out { "TransferTimedOut" } else { "TransferFailed" }.into(),
        message: Outcome::fit(&failed.message),
        last_transition_time: Time(now),
        observed_generation: None,
    }
}
