//! A pod that lies about its workspace's changes, with a real bucket behind the controller.

use sandboxrun_e2e::control_plane::{Fixture, bash};
use sandboxrun_e2e::{BucketServer, SYSTEM, Undo, created, kubectl};
use serde_json::json;

#[tokio::test]
async fn a_forged_list_of_changes_is_refused_and_the_last_snapshot_stays() {
    let (test, bucket) = (Fixture::start(&[]).await, BucketServer::start("127.0.0.1"));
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
