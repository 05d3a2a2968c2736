//! The sandbox namespace's ResourceQuota is full.

use sandboxrun_api::Reason;
use sandboxrun_e2e::{PODS, TestNamespace, patched, sleeper};
use serde_json::json;

#[tokio::test]
async fn warm_pods_give_way_to_a_run_and_the_next_run_is_queued_until_there_is_room() {
    let ns = TestNamespace::new().await;
    ns.warmed("default").await;
    // The warm pods already exceed it, and the control pod does not count.
    let _quota = patched(&format!("-n {PODS} resourcequota sandboxes"), &json!({"hard": {"pods": "1"}}));
    let enforced = format!("-n {PODS} wait --for=jsonpath={{.status.hard.pods}}=1 resourcequota/sandboxes");
    sandboxrun_e2e::kubectl(&enforced, "").ok();
    let first = ns.submit(sleeper("default")).await;
    ns.reaches(&first, Reason::Running).await;
    let second = ns.submit(json!({"code": "print('next')"})).await;
    assert!(ns.reaches(&second, Reason::Queued).await.message.contains("ResourceQuota is full"));
    ns.edit(&ns.client, &first, json!({"cancel": true})).await.unwrap();
    assert_eq!(ns.finished(&second).await.stdout, "next\n");
}
