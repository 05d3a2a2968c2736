use std::sync::Arc;

use sandboxrun_api::plan::PolicyRevision;
use sandboxrun_fixtures::{policy, run as spec};
use serde_json::{Value, json};

use super::*;
use crate::state::{ClassKind, NetworkPolicyError, Policy};

pub const EPOCH: &str = "1970-01-01T00:00:00Z";

pub fn run(extra: &Value, status: &Value) -> Run {
    serde_json::from_value(
        json!({"metadata": {"creationTimestamp": EPOCH}, "spec": spec::<Value>(extra), "status": status}),
    )
    .unwrap()
}

pub fn state(rules: &Value) -> ClusterState {
    let policy = Policy { revision: PolicyRevision::default(), read: Ok(Arc::new(policy(rules))) };
    ClusterState {
        policies: [("default".into(), policy)].into(),
        runtime_classes: [("kata".into(), ClassKind::VirtualMachine)].into(),
        network_policies: Ok(()),
        admission: Admission::Enforced,
    }
}

fn step(run: &Run, state: &ClusterState, second: i64) -> String {
    match decide(run, None, state, Timestamp::from_second(second).unwrap()) {
        Step::Wait { note, .. } => format!("wait {}", note.reason),
        Step::Start(start) => format!("start by {}", start.deadline.as_second()),
        Step::Monitor(Some(outcome)) => format!("stop {}", outcome.reason),
        Step::Finish(outcome) => format!("finish {}", outcome.reason),
        other => format!("{other:?}"),
    }
}

#[test]
fn the_life_of_a_run() {
    let none = json!({});
    let queued = json!({"reason": "Queued"});
    let running = json!({"phase": "Running"});
    let done = json!({"phase": "Failed", "finishedAt": EPOCH});
    let gated = json!({"approval": {"required": true, "expiresAfterSeconds": 900}});
    let asked = json!({"requester": "a"});
    let approved = json!({"requester": "a", "approvedBy": "b"});
    let approved_late = json!({"approvedAt": "1970-01-01T00:10:00Z"});
    let table = [
        (&none, &none, &none, 0, "start by 301"),
        (&none, &queued, &none, 301, "finish StartFailed"),
        (&json!({"cancel": true}), &queued, &none, 0, "finish Cancelled"),
        (&json!({"policyName": "other"}), &none, &none, 0, "finish Denied"),
        (&json!({"runtime": "other"}), &none, &none, 0, "finish Denied"),
        (&none, &none, &json!({"suspend": true}), 0, "finish Denied"),
        (&none, &queued, &json!({"suspend": true}), 0, "finish Revoked"),
        (&none, &none, &json!({"isolation": {"runtimeClassName": "other"}}), 0, "finish IsolationFailed"),
        (&asked, &none, &gated, 900, "wait AwaitingApproval"),
        (&json!({"requester": "a", "approvedBy": "a"}), &none, &gated, 0, "wait AwaitingApproval"),
        (&approved, &none, &gated, 900, "Approve"),
        (&approved, &none, &gated, 901, "finish Denied"),
        (&approved, &approved_late, &gated, 700, "start by 901"),
        (&none, &running, &none, 9999, "Monitor(None)"),
        (&json!({"runtime": "since-removed"}), &running, &gated, 0, "Monitor(None)"),
        (&json!({"cancel": true}), &running, &none, 0, "stop Cancelled"),
        (&json!({"policyName": "deleted"}), &running, &none, 0, "stop Revoked"),
        (&asked, &running, &json!({"revoked": ["a"]}), 0, "stop Revoked"),
        (&asked, &running, &json!({"revoked": ["b"]}), 0, "Monitor(None)"),
        (&json!({"cancel": true}), &done, &json!({"suspend": true}), 0, "Forget"),
    ];
    for (spec, status, rules, second, expected) in table {
        assert_eq!(step(&run(spec, status), &state(rules), second), expected, "{spec} {status} {rules}");
    }
}

#[test]
fn a_missing_network_policy_stops_dispatch_and_revokes_the_runs_that_have_ip_sockets() {
    let open = ClusterState { network_policies: Err(NetworkPolicyError::NoDenyAll), ..state(&json!({})) };
    let running = json!({"phase": "Running"});
    assert_eq!(step(&run(&json!({}), &json!({})), &open, 0), "finish IsolationFailed");
    assert_eq!(step(&run(&json!({}), &running), &open, 0), "Monitor(None)");
    assert_eq!(step(&run(&json!({"network": {"mode": "Loopback"}}), &running), &open, 0), "stop Revoked");
}

#[test]
fn nothing_starts_until_admission_is_seen_to_refuse_forgeries() {
    let with = |admission| step(&run(&json!({}), &json!({})), &ClusterState { admission, ..state(&json!({})) }, 0);
    assert_eq!(with(Admission::Unknown), "wait Queued");
    assert_eq!(with(Admission::Open), "finish IsolationFailed");
}

#[test]
fn a_deleted_run_ends_as_cancelled_before_it_is_forgotten() {
    let gone = |phase| step(&Run { gone: true, ..run(&json!({}), &json!({"phase": phase})) }, &state(&json!({})), 0);
    assert_eq!([gone("Pending"), gone("Running"), gone("Failed")], ["finish Cancelled", "stop Cancelled", "Forget"]);
}

#[test]
fn a_note_counts_before_the_status_says_it() {
    let new = run(&json!({}), &json!({}));
    let note = Outcome::new(Reason::Queued, "no slot");
    let end = |rules, second| match decide(&new, Some(&note), &state(&rules), Timestamp::from_second(second).unwrap()) {
        Step::Finish(outcome) => outcome,
        other => panic!("{other:?}"),
    };
    assert_eq!(end(json!({"suspend": true}), 0).reason, Reason::Revoked);
    assert!(end(json!({}), 301).message.ends_with("300: no slot"));
}

#[test]
fn the_caps_are_the_lowest_of_the_policy_and_its_budget() {
    let rules =
        json!({"maxConcurrentRuns": 9, "maxConcurrentRunsPerNamespace": 3, "budget": {"total": {"maxConcurrent": 7}}});
    let step = decide(&run(&json!({"requester": "a"}), &json!({})), None, &state(&rules), Timestamp::UNIX_EPOCH);
    let Step::Start(start) = step else { panic!("{step:?}") };
    assert_eq!((start.caps.policy, start.caps.namespace), (7, 3));
}
