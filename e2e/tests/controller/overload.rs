//! One tenant's backlog stops neither the leader nor another tenant. `e2e/bench` has these at full size, with times.

use sandboxrun_api::{Reason, labels};
use sandboxrun_e2e::{SYSTEM, created, eventually, sleeper};
use serde_json::json;
use sha2::{Digest, Sha256};

use sandboxrun_e2e::control_plane::{Fixture, bash};

#[tokio::test]
async fn a_suspension_stops_running_code_first_and_neither_it_nor_a_lower_ttl_floods_the_api_server() {
    let mut test = Fixture::start(&[]).await;
    let policy = test.ns.policy(json!({"maxConcurrentRuns": 1})).await;
    let running = test.ns.submit(sleeper(&policy)).await;
    test.ns.reaches(&running, Reason::Running).await;
    test.submit_many(300, &bash(&policy, "", json!({}))).await;
    test.metric_reaches("queued_runs", 300).await;

    let suspend = async {
        test.ns.edit_policy(&policy, json!({"suspend": true})).await;
        assert_eq!(test.ns.finished(&running).await.reason, "Revoked");
        assert!(test.metric("runs_total").await < 200.0, "the running code waited for the backlog");
        test.metric_reaches("runs_total", 301).await;
    };
    let sockets = test.process().most_sockets_during(suspend).await;
    assert!(sockets <= 100, "{sockets}");
    assert!(test.statuses().await.iter().all(|status| status.reason == "Revoked"));
    assert_eq!((test.audited("dispatch").len(), test.audited("end").len()), (1, 301));

    let lower_ttl = async {
        test.ns.edit_policy(&policy, json!({"ttl": {"defaultSeconds": 0}})).await;
        eventually("the runs are deleted", async || test.statuses().await.is_empty().then_some(())).await;
    };
    let sockets = test.process().most_sockets_during(lower_ttl).await;
    assert!(sockets <= 100, "{sockets}");
    assert_eq!(test.exit_status(), None);
}

#[tokio::test]
async fn large_runs_wait_for_etcd_before_they_take_a_pod_and_a_small_run_does_not_wait() {
    let test = Fixture::start(&["--status-bytes-per-minute=100Ki"]).await;
    let policy = test.pool_of(2).await;
    let large = bash(&policy, "", json!({"stdin": "x".repeat(400_000)}));
    // This run's one write uses up four minutes of the controller's allowance for etcd.
    test.ns.reaches(&test.ns.submit(large.clone()).await, Reason::Running).await;
    let waiting = test.ns.submit(sandboxrun_e2e::merged(large, &json!({"startDeadlineSeconds": 100}))).await;
    test.metric_reaches("active_runs", 2).await;
    assert_eq!(test.bystander.run(bash("default", "", json!({}))).await.reason, "Completed");
    let pods = test.ns.pods_of(&policy).await;
    let claims = pods.iter().filter_map(|pod| pod.metadata.annotations.as_ref()?.get(labels::CLAIM));
    assert_eq!(claims.map(|claim| claim.contains(&waiting)).collect::<Vec<_>>(), [false]);
}

#[tokio::test]
async fn a_ledger_counts_against_the_bytes_written_to_etcd() {
    let test = Fixture::start(&["--status-bytes-per-minute=20Ki"]).await;
    let policy = test.ns.policy(json!({"budget": {"total": {"maxRuns": 10_000}}})).await;
    let charge = json!([{"at": jiff::Timestamp::now().as_second(), "cost": 0, "runs": 1}]);
    let settled: serde_json::Map<_, _> = (0..2000).map(|number| (format!("user-{number}"), charge.clone())).collect();
    let name = format!("sandboxrun-ledger-{}", hex::encode(&Sha256::digest(&policy)[..10]));
    let _ledger = created(&json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": SYSTEM},
        "data": {"ledger.json": json!({"format": 1, "reserved": {}, "settled": settled}).to_string()},
    }));
    let spec = bash(&policy, "sleep 20", json!({"requester": "admin", "startDeadlineSeconds": 2}));
    // This run's reservation uses up five minutes of the controller's allowance for etcd.
    test.ns.reaches(&test.ns.submit(spec.clone()).await, Reason::Running).await;
    assert_eq!(test.ns.run(spec).await.reason, "StartFailed");
}

#[tokio::test]
async fn a_namespace_at_its_share_leaves_slots_to_others_and_its_runs_say_why_they_wait() {
    let test = Fixture::start(&[]).await;
    let policy = test.ns.policy(json!({"maxConcurrentRuns": 3, "maxConcurrentRunsPerNamespace": 2})).await;
    test.submit_many(2, &sleeper(&policy)).await;
    test.metric_reaches("starts_total", 2).await;
    let queued = test.ns.reaches(&test.ns.submit(sleeper(&policy)).await, Reason::Queued).await;
    assert!(
        queued.message.contains("waits for a slot") && queued.message.contains("maxConcurrentRunsPerNamespace"),
        "{queued:#?}"
    );
    assert_eq!(test.bystander.run(bash(&policy, "", json!({}))).await.reason, "Completed");

    test.bystander.reaches(&test.bystander.submit(sleeper(&policy)).await, Reason::Running).await;
    let late = test.bystander.run(bash(&policy, "", json!({"startDeadlineSeconds": 1}))).await;
    assert!(late.reason == "StartFailed" && late.message.contains("waits for a slot: the policy's limit"), "{late:#?}");
}
