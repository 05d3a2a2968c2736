//! The supervisor as an image volume. It needs a new cluster, since containerd cannot mount an image that was imported twice.

use sandboxrun_e2e::{TestNamespace, Undo, controller, helm, plain_image};
use serde_json::json;

#[tokio::test]
async fn runc_and_gvisor_mount_the_supervisor_and_the_termination_log_stays_closed() {
    let ns = TestNamespace::new().await;
    helm(
        "upgrade sandboxrun charts/sandboxrun --reuse-values --force-conflicts --wait --set sandbox.imageVolumes=true \
         --set sandbox.imageVolumeClasses[0]=gvisor",
    )
    .ok();
    let restore = Undo::new(|| drop(helm("rollback sandboxrun --force-conflicts --wait").ok()));
    controller::leads_with(&ns.client, "--image-volumes", true).await;

    let runtime = ns.runtime("bash", json!({"image": plain_image(), "hasSupervisor": false, "warmPods": 1})).await;
    let code = "echo x >/sandboxrun/closed/log || chmod 700 /sandboxrun/closed || echo x >>/sandboxrun/supervisor || echo closed";
    for base in ["default", "gvisor"] {
        let policy = ns.policy_like(base, json!({"runtimes": [runtime]})).await;
        ns.warmed(&policy).await;
        let pod = ns.pods_of(&policy).await.remove(0);
        assert_eq!(pod.spec.unwrap().init_containers, None, "{base}");
        let status = ns.run(json!({"policyName": policy, "runtime": "bash", "code": code})).await;
        assert_eq!((&*status.reason, &*status.stdout), ("Completed", "closed\n"), "{status:#?}");
    }

    drop(restore);
    controller::leads_with(&ns.client, "--image-volumes", false).await;
}
