//! Decides what a run needs next. This file does no I/O, and is given the time.

#[cfg(test)]
pub mod tests;

use jiff::{SignedDuration, Timestamp};
use sandboxrun_api::plan::{self, Plan};
use sandboxrun_api::{BudgetLimits, NetworkMode, Reason, SandboxPolicy};

use super::object::Run;
use crate::admission::Caps;
use crate::outcome::Outcome;
use crate::state::{Admission, ClusterState};

const DEFAULT_START_DEADLINE_SECONDS: u32 = 300;
const DEFAULT_APPROVAL_SECONDS: u32 = 3600;

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Wait until something changes, and show `note` in the status meanwhile.
    Wait { note: Outcome, until: Timestamp },
    /// Record the time of the approval, from which the start deadline counts.
    Approve,
    /// Get a slot and a pod, bind the run to it, and send the code.
    Start(Box<StartStep>),
    /// The run is bound: follow it to its end, or stop it with this outcome.
    Monitor(Option<Outcome>),
    /// End a run that has no pod.
    Finish(Outcome),
    /// The run has finished, and only `expiry.rs` has more to do with it.
    Forget,
}

#[derive(Debug, PartialEq)]
pub struct StartStep {
    pub plan: Plan,
    pub caps: Caps,
    pub deadline: Timestamp,
}

impl Step {
    /// When the step would change by time alone.
    pub fn until(&self) -> Option<Timestamp> {
        match self {
            Self::Wait { until, .. } => Some(*until),
            Self::Start(start) => Some(start.deadline),
            _ => None,
        }
    }

    /// Whether the step ends the run because of something other than the run itself.
    pub fn needs_live_read(&self) -> bool {
        let (Self::Monitor(Some(outcome)) | Self::Finish(outcome)) = self else { return false };
        matches!(outcome.reason, Reason::Denied | Reason::Revoked | Reason::IsolationFailed)
    }
}

/// `note` is what the run was last found to wait for, which its status may not say yet.
pub fn decide(run: &Run, note: Option<&Outcome>, state: &ClusterState, now: Timestamp) -> Step {
    if run.is_finished() {
        Step::Forget
    } else if run.is_bound() {
        Step::Monitor(cancellation(run).or_else(|| revocation(run, state)))
    } else {
        pending(run, note, state, now).unwrap_or_else(Step::Finish)
    }
}

fn cancellation(run: &Run) -> Option<Outcome> {
    if run.gone || run.meta.deletion_timestamp.is_some() {
        return Some(Outcome::new(Reason::Cancelled, "the run was deleted"));
    }
    run.spec.cancel.then(|| Outcome::new(Reason::Cancelled, "spec.cancel was set"))
}

fn revocation(run: &Run, state: &ClusterState) -> Option<Outcome> {
    if let Err(why) = state.policy_for(&run.spec) {
        return Some(Outcome::new(Reason::Revoked, why));
    }
    // In mode None, seccomp keeps the network closed even without the NetworkPolicy.
    if run.spec.network.mode == NetworkMode::None {
        return None;
    }
    state.network_policies.as_ref().err().map(|why| Outcome::new(Reason::Revoked, why))
}

fn pending(run: &Run, note: Option<&Outcome>, state: &ClusterState, now: Timestamp) -> Result<Step, Outcome> {
    if let Some(outcome) = cancellation(run) {
        return Err(outcome);
    }
    if let Some(why) = &run.malformed {
        return Err(Outcome::new(
            Reason::Denied,
            format!("the run cannot be read; mend it and create it again: {why}"),
        ));
    }

    // A run that was accepted and has been waiting is revoked; a new one is denied.
    let refusal = if run.status.reason.is_empty() && note.is_none() { Reason::Denied } else { Reason::Revoked };
    let policy = state.policy_for(&run.spec).map_err(|why| Outcome::new(refusal, why))?;
    let plan = plan::plan(&run.spec, policy)?;
    if let Some(why) = state.missing_class(policy).or_else(|| state.dispatch_blocked()) {
        return Err(Outcome::new(Reason::IsolationFailed, why));
    }
    if policy.spec.approval.required && run.status.approved_at.is_none() {
        return approval(run, policy, now);
    }

    let seconds = run.spec.start_deadline_seconds.unwrap_or(DEFAULT_START_DEADLINE_SECONDS);
    let may_start_since = run.status.approved_at.as_ref().map_or(run.created_at(), |time| time.0);
    let deadline = after(may_start_since, seconds);
    if now >= deadline {
        let cause = note.map_or(&run.status.message, |note| &note.message);
        let cause = if cause.is_empty() { "no controller took it up in time" } else { cause };
        let message = format!("the run did not start within its startDeadlineSeconds of {seconds}: {cause}");
        let code = note.and_then(|note| note.cause.clone());
        return Err(Outcome { cause: code, ..Outcome::new(Reason::StartFailed, message) });
    }

    if state.admission == Admission::Unknown {
        let note = Outcome::new(Reason::Queued, "the controller has not yet seen admission refuse a forged run");
        return Ok(Step::Wait { note, until: deadline });
    }
    Ok(Step::Start(Box::new(StartStep { caps: caps(&plan, policy), plan, deadline })))
}

fn caps(plan: &Plan, policy: &SandboxPolicy) -> Caps {
    let most = |limits: Option<&BudgetLimits>| limits.and_then(|limits| limits.max_concurrent).unwrap_or(u32::MAX);
    let budget = plan.budget.as_ref();
    Caps {
        policy: plan.max_concurrent.min(most(budget.map(|budget| &budget.total))) as usize,
        namespace: policy.spec.max_concurrent_runs_per_namespace.unwrap_or(u32::MAX) as usize,
        requester: most(budget.map(|budget| &budget.per_requester)) as usize,
    }
}

fn approval(run: &Run, policy: &SandboxPolicy, now: Timestamp) -> Result<Step, Outcome> {
    let seconds = policy.spec.approval.expires_after_seconds.unwrap_or(DEFAULT_APPROVAL_SECONDS);
    let until = after(run.created_at(), seconds);
    if now >= until {
        return Err(Outcome::new(
            Reason::Denied,
            format!("the run was not approved within {seconds} s; create it again"),
        ));
    }
    if run.spec.approved_by.is_some() && run.spec.approved_by != run.spec.requester {
        return Ok(Step::Approve);
    }
    let how = format!(
        "someone with the verb approve on policy {:?} must run `sandboxrun approve -n {} {}` before {until}",
        run.spec.policy(),
        run.namespace(),
        run.name()
    );
    Ok(Step::Wait { note: Outcome::new(Reason::AwaitingApproval, how), until })
}

/// Stored times are cut to the second, so this adds one more, and nothing expires early.
pub fn after(stored: Timestamp, seconds: u32) -> Timestamp {
    stored.checked_add(SignedDuration::from_secs(i64::from(seconds) + 1)).unwrap_or(Timestamp::MAX)
}
