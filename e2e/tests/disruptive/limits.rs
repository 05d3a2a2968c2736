//! The limits that the chart gives the controller, made small enough to reach.

use kube::ResourceExt;
use sandboxrun_api::Reason;
use sandboxrun_e2e::{TestNamespace, Undo, controller, eventually, helm, sleeper};
use serde_json::json;

#[tokio::test]
async fn a_full_queue_refuses_with_the_value_to_raise_and_an_old_warm_pod_is_replaced() {
    let ns = TestNamespace::new().await;
    let other = TestNamespace::new().await;
    let values = "controller.maxQueued=3,controller.maxQueuedPerNamespace=2,controller.warmMaxAgeSeconds=20";
    helm(&format!("upgrade sandboxrun charts/sandboxrun --reuse-values --force-conflicts --wait --set {values}")).ok();
    let restore = Undo::new(|| drop(helm("rollback sandboxrun --force-conflicts --wait").ok()));
    controller::leads_with(&ns.client, "--max-queued=3", true).await;

    let pooled = ns.policy(json!({"runtimes": [ns.runtime("bash", json!({"warmPods": 1})).await]})).await;
    ns.warmed(&pooled).await;
    let old: Vec<_> = ns.pods_of(&pooled).await.iter().map(ResourceExt::name_any).collect();

    let policy = ns.policy(json!({"maxConcurrentRuns": 1})).await;
    ns.reaches(&ns.submit(sleeper(&policy)).await, Reason::Running).await;
    for (ns, room, value) in [(&ns, 2, "controller.maxQueuedPerNamespace"), (&other, 1, "controller.maxQueued")] {
        for _ in 0..room {
            ns.reaches(&ns.submit(sleeper(&policy)).await, Reason::Queued).await;
        }
        let refused = ns.reaches(&ns.submit(sleeper(&policy)).await, Reason::StartFailed).await;
        assert!(refused.message.contains("the queue is full") && refused.message.ends_with(value), "{refused:#?}");
    }

    eventually("another pod takes the old one's place", async || {
        let pods = ns.pods_of(&pooled).await;
        (!pods.is_empty() && pods.iter().all(|pod| !old.contains(&pod.name_any()))).then_some(())
    })
    .await;

    drop(restore);
    controller::leads_with(&ns.client, "--max-queued=3", false).await;
}
