//! Faults in a run that writes a workspace, with a real bucket behind the controller.

use std::sync::atomic::Ordering;
use std::time::Duration;

use sandboxrun_api::Reason;
use sandboxrun_e2e::control_plane::{Fixture, bash};
use sandboxrun_e2e::{BucketServer, SYSTEM, Undo, created, kubectl, merged};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

#[tokio::test]
async fn a_forged_list_of_changes_is_refused_and_the_last_snapshot_stays() {
    let test = Fixture::start(&[]).await;
    let bucket = BucketServer::start("127.0.0.1");
    let _keys = Undo::new(|| drop(kubectl(&format!("-n {SYSTEM} delete secret sandboxrun-storage"), "")));
    let policy = test.ns.policy(json!({"storage": bucket.storage(), "workspaces": {"loadedPods": 0}})).await;
    let _workspace = created(&json!({
        "apiVersion": "sandboxrun.dev/v1alpha1", "kind": "SandboxWorkspace",
        "metadata": {"name": "files", "namespace": test.ns.namespace}, "spec": {"policyName": policy},
    }));
    let run = async |code| test.ns.run(bash(&policy, code, json!({"workspace": {"name": "files"}}))).await;
    let first = run("ln -s /etc link").await.workspace.unwrap().after;
    for (forgery, cause) in [
        (["/work/abcdefgh", "/etc/abcdefghi"], "lies outside"),
        (["/work/abcdefgh", "/work/../etc/a"], "lies outside"),
        (["/work/abcdefgh", "/work/link/abc"], "not inside a folder"),
        ([r#""size":1234"#, r#""size":1235"#], "wrong size"),
        ([r#""size":1234"#, r#""size":1233"#], "wrong size"),
    ] {
        *test.streams.forgery.lock().unwrap() = Some(forgery);
        let end = run("head -c 1234 /dev/zero >abcdefgh").await;
        assert!(end.message.contains("not saved") && end.message.contains(cause), "{forgery:?}: {end:#?}");
        assert_eq!(end.workspace.unwrap().after, first);
    }
    *test.streams.forgery.lock().unwrap() = None;
    assert_eq!(run("ls").await.stdout, "link\n");
}

#[tokio::test]
async fn a_run_whose_inputs_outlast_two_leaders_gives_its_result_and_saves_its_changes() {
    let mut test = Fixture::start(&[]).await;
    let bucket = BucketServer::start("127.0.0.1");
    let _keys = Undo::new(|| drop(kubectl(&format!("-n {SYSTEM} delete secret sandboxrun-storage"), "")));
    let storage = merged(bucket.storage(), &json!({"transferSeconds": 6}));
    let policy = test.ns.policy(json!({"storage": storage, "workspaces": {"loadedPods": 0}})).await;
    let _workspace = created(&json!({
        "apiVersion": "sandboxrun.dev/v1alpha1", "kind": "SandboxWorkspace",
        "metadata": {"name": "files", "namespace": test.ns.namespace}, "spec": {"policyName": policy},
    }));
    let spec = |code| bash(&policy, code, json!({"workspace": {"name": "files"}, "limits": {"timeoutSeconds": 5}}));
    assert_eq!(test.ns.run(spec("echo first >log")).await.reason, "Completed");

    // No job gets through until the time of both the inputs and the code has passed since the binding.
    *test.streams.cut_at.lock().unwrap() = "CODE";
    test.streams.cuts_left.store(usize::MAX, Ordering::SeqCst);
    // The input is larger than the stream's buffers, so the request to start is never written.
    let input = json!({"stdin": "x".repeat(500_000)});
    let name = test.ns.submit(merged(spec("# CODE\nsleep 3; echo second >>log; echo passed"), &input)).await;
    test.ns.reaches(&name, Reason::Running).await;
    let bound_at = Instant::now();
    for _ in 0..2 {
        test.fail_over().await;
        test.leads().await;
    }
    sleep_until(bound_at + Duration::from_secs(18)).await;
    test.streams.cuts_left.store(0, Ordering::SeqCst);

    let end = test.ns.finished(&name).await;
    assert_eq!((&*end.reason, &*end.stdout), ("Completed", "passed\n"), "{end:#?}");
    assert_eq!(test.ns.run(spec("cat log")).await.stdout, "first\nsecond\n");
}
