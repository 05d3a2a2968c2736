//! Leaders that crash: who leads next, and what becomes of the work that may be the cause.

use futures::{StreamExt, stream};
use sandboxrun_api::{Reason, SandboxWorkspace, WorkspaceRules};
use sandboxrun_client::workspace::{Change, Files, WriteParams};
use sandboxrun_e2e::control_plane::{Fixture, bash};
use sandboxrun_e2e::{BucketServer, SYSTEM, Undo, created, eventually, kubectl};
use serde_json::json;

#[tokio::test]
async fn a_leader_that_is_restarted_lets_the_standby_lead() {
    let mut test = Fixture::start(&[]).await;
    test.leads().await;
    let mut leader = test.start_next();
    test.has_read_the_lease().await;
    sandboxrun_e2e::kill_and_wait(&mut leader);
    let mut restarted = test.start_as(0);
    test.leads().await;
    sandboxrun_e2e::kill_and_wait(&mut restarted);
}

#[tokio::test]
async fn a_run_that_outlasts_five_crashes_in_a_row_is_ended_with_the_reason() {
    let mut test = Fixture::start(&[]).await;
    let policy = test.ns.policy(json!({})).await;
    let name = test.ns.submit(bash(&policy, "sleep 200", json!({"limits": {"timeoutSeconds": 200}}))).await;
    test.ns.reaches(&name, Reason::Running).await;
    for _ in 0..5 {
        assert!(!test.ns.runs.get(&name).await.unwrap().is_finished());
        test.crash_and_restart(|| {}).await;
    }
    let end = test.ns.finished(&name).await;
    assert!(end.reason == "SandboxLost" && end.message.contains("crashed 5 times"), "{end:#?}");
}

#[tokio::test]
async fn a_write_that_two_more_leaders_died_on_is_refused_and_another_is_applied() {
    let mut test = Fixture::start(&[]).await;
    let bucket = BucketServer::start("127.0.0.1");
    let _keys = Undo::new(|| drop(kubectl(&format!("-n {SYSTEM} delete secret sandboxrun-storage"), "")));
    let policy = test.ns.policy(json!({"storage": bucket.storage(), "workspaces": {}})).await;
    let namespace = test.ns.namespace.clone();
    let workspaces = kube::Api::<SandboxWorkspace>::namespaced(test.ns.client.clone(), &namespace);
    let user = kubectl("auth whoami -o jsonpath={.status.userInfo.username}", "").ok();
    let mut made = Vec::new();
    let mut patches = Vec::new();
    for (name, count) in [("poison", 2), ("innocent", 1)] {
        made.push(created(&json!({
            "apiVersion": "sandboxrun.dev/v1alpha1", "kind": "SandboxWorkspace",
            "metadata": {"name": name, "namespace": namespace}, "spec": {"policyName": policy},
        })));
        let is_made = |workspace: &SandboxWorkspace| workspace.status.is_some();
        let workspace = eventually("it is made", async || workspaces.get(name).await.ok().filter(is_made)).await;
        let change = Change::File(WriteParams { path: "file".into(), ..WriteParams::default() });
        let files = Files::new(bucket.open(), &workspace, &WorkspaceRules::default());
        let staged = files.stage(change, stream::iter([Ok("text".into())]).boxed()).await.unwrap().to_string();
        let patch = format!("-n {namespace} patch sandboxworkspace {name} --type=merge");
        let attempts = json!({"status": {"attempts": {"staged": staged, "count": count}}});
        patches.push(format!("{patch} --subresource=status -p {attempts}"));
        patches.push(format!("{patch} -p {}", json!({"spec": {"writes": [{"staged": staged, "requester": user}]}})));
    }
    test.crash_and_restart(|| patches.iter().for_each(|patch| drop(kubectl(patch, "").ok()))).await;

    let status_of = async |name| {
        let settled = async || workspaces.get(name).await.ok()?.status.filter(|status| !status.writes.is_empty());
        eventually("the write has an outcome", settled).await
    };
    let poison = status_of("poison").await;
    let innocent = status_of("innocent").await;
    assert!(poison.writes[0].message.contains("crashed each time") && poison.files == 0, "{poison:#?}");
    assert_eq!((innocent.files, innocent.attempts.unwrap().count), (1, 2));
}
