//! The parts of a status that follow from its reason.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use sandboxrun_api::{Condition, RunStatus};

use super::object::Run;
use crate::outcome::Outcome;

/// The run's status with another reason, and the phase and the condition that go with it.
pub fn restate(run: &Run, outcome: &Outcome, now: Timestamp) -> RunStatus {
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
        finished_at: phase.is_finished().then_some(Time(now)),
        conditions: vec![finished],
        ..run.status.clone()
    }
}

/// The condition of a run whose inputs or outputs passed their deadline.
pub fn transfer_timed_out(message: &str, now: Timestamp) -> Condition {
    Condition {
        kind: "FilesTransferred".into(),
        status: "False".into(),
        reason: "TransferTimedOut".into(),
        message: Outcome::fit(message),
        last_transition_time: Time(now),
        observed_generation: None,
    }
}
