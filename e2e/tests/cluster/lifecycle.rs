//! Each way in which a run ends, and that its pod then goes.

use futures::future::join_all;
use kube::api::DeleteParams;
use sandboxrun_api::Reason;
use sandboxrun_e2e::{TestNamespace, eventually, sleeper};
use serde_json::json;

#[tokio::test]
async fn the_pod_has_every_control_and_nothing_of_the_runs() {
    let ns = TestNamespace::new().await;
    let policy = ns.policy(json!({})).await;
    let name = ns.submit(json!({"policyName": policy, "runtime": "bash", "code": "echo SECRET; sleep 600", "env": {"A": "SECRET"}, "limits": {"timeoutSeconds": 100}})).await;
    let sandbox = ns.until(&name, |status| status.stdout == "SECRET\n").await.sandbox.unwrap();
    let pod = json!(ns.pod_api().get(&sandbox.pod).await.unwrap());
    let spec = &pod["spec"];
    let container = &spec["containers"][0];
    for (found, expected) in [
        (&spec["automountServiceAccountToken"], json!(false)),
        (&spec["enableServiceLinks"], json!(false)),
        (&spec["restartPolicy"], json!("Never")),
        (&spec["dnsPolicy"], json!("None")),
        (&spec["securityContext"], json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}})),
        (&spec["volumes"], json!([{"name": "scratch", "emptyDir": {"medium": "Memory", "sizeLimit": "268435456"}}])),
        (&container["resources"]["limits"], json!({"cpu": "1", "memory": "1073741824"})),
        (&container["securityContext"]["readOnlyRootFilesystem"], json!(true)),
        (&container["securityContext"]["capabilities"], json!({"drop": ["ALL"]})),
        (&pod["metadata"]["ownerReferences"][0]["name"], json!("sandbox-owner")),
    ] {
        assert_eq!(*found, expected);
    }
    assert!((130..300).contains(&spec["activeDeadlineSeconds"].as_u64().unwrap()), "the claim lowers the deadline");
    let log = ns.pod_api().logs(&sandbox.pod, &kube::api::LogParams::default()).await.unwrap();
    assert!(!pod.to_string().contains("SECRET") && log.is_empty(), "{log}");
    assert!(sandbox.image_id.contains("sha256:"), "{sandbox:?}");
}

#[tokio::test]
async fn a_timeout_keeps_the_line_that_was_never_flushed() {
    let ns = TestNamespace::new().await;
    let status =
        ns.run(json!({"code": "import time\nprint('before')\ntime.sleep(600)", "limits": {"timeoutSeconds": 8}})).await;
    assert_eq!((&*status.reason, &*status.stdout), ("TimedOut", "before\n"));
    ns.pod_gone(&status).await;
}

#[tokio::test]
async fn cancelling_or_deleting_a_run_ends_its_pod() {
    let ns = TestNamespace::new().await;
    let names = [ns.submit(sleeper("default")).await, ns.submit(sleeper("default")).await];
    let running = join_all(names.iter().map(|name| ns.until(name, |status| !status.stdout.is_empty()))).await;
    ns.edit(&ns.client, &names[0], json!({"cancel": true})).await.unwrap();
    ns.runs.delete(&names[1], &DeleteParams::default()).await.unwrap();
    assert_eq!(ns.reaches(&names[0], Reason::Cancelled).await.stdout, "started\n");
    join_all(running.iter().map(|status| ns.pod_gone(status))).await;
    assert!(
        ns.edit(&ns.client, &names[0], json!({"cancel": false})).await.unwrap_err().contains("cancel cannot be undone")
    );
}

#[tokio::test]
async fn a_pod_lost_after_dispatch_ends_the_run_without_a_rerun() {
    let ns = TestNamespace::new().await;
    let policy = ns.policy(json!({})).await;
    let name = ns.submit(sleeper(&policy)).await;
    let pod = ns.until(&name, |status| !status.stdout.is_empty()).await.sandbox.unwrap().pod;
    ns.pod_api().delete(&pod, &DeleteParams::default()).await.unwrap();
    let status = ns.reaches(&name, Reason::SandboxLost).await;
    assert_eq!((&*status.stdout, status.truncated.len()), ("started\n", 3));
    ns.pod_gone(&status).await;
    assert_eq!(ns.pods_of(&policy).await, []);
}

#[tokio::test]
async fn an_unschedulable_pod_is_explained_replaced_if_lost_and_given_up_at_the_deadline() {
    let ns = TestNamespace::new().await;
    let policy = ns.policy(json!({"scheduling": {"nodeSelector": {"no": "such-node"}}})).await;
    let name = ns.submit(json!({"policyName": policy, "code": "", "startDeadlineSeconds": 30})).await;
    let waiting = ns.until(&name, |status| status.message.contains("no node can take the pod")).await;
    assert_eq!(waiting.reason, "Starting");
    let first = ns.pods_of(&policy).await.remove(0).metadata.name.unwrap();
    ns.pod_api().delete(&first, &DeleteParams::default()).await.unwrap();
    eventually("another pod is made", async || {
        ns.pods_of(&policy).await.into_iter().find(|pod| pod.metadata.name.as_ref() != Some(&first))
    })
    .await;
    let message = ns.reaches(&name, Reason::StartFailed).await.message;
    assert!(message.contains("startDeadlineSeconds of 30") && message.contains("selector"), "{message}");
    eventually("no pod is left", async || ns.pods_of(&policy).await.is_empty().then_some(())).await;
}

#[tokio::test]
async fn the_ttl_deletes_a_run_unless_it_is_switched_off_and_the_policy_has_no_maximum() {
    let ns = TestNamespace::new().await;
    let capped = ns.policy(json!({"ttl": {"maxSeconds": 2}})).await;
    let run = |policy: &str, ttl: i32| {
        ns.submit(json!({"policyName": policy, "code": "", "cancel": true, "ttlSecondsAfterFinished": ttl}))
    };
    let kept = run("default", -1).await;
    let gone = async |name: String| {
        eventually("the run is deleted", async || ns.runs.get_opt(&name).await.ok()?.is_none().then_some(())).await;
    };
    tokio::join!(gone(run("default", 1).await), gone(run(&capped, -1).await));
    ns.reaches(&kept, Reason::Cancelled).await;
    ns.edit(&ns.client, &kept, json!({"ttlSecondsAfterFinished": 0})).await.unwrap();
    gone(kept).await;
}

#[tokio::test]
async fn a_policy_edit_reaches_waiting_runs_and_not_bound_ones() {
    let ns = TestNamespace::new().await;
    let policy = ns.policy(json!({"maxConcurrentRuns": 1})).await;
    let bound = ns.submit(sleeper(&policy)).await;
    ns.reaches(&bound, Reason::Running).await;
    let waiting = ns.submit(sleeper(&policy)).await;
    ns.reaches(&waiting, Reason::Queued).await;
    ns.edit_policy(&policy, json!({"runtimes": [ns.runtime("python", json!({})).await]})).await;
    assert!(ns.reaches(&waiting, Reason::Denied).await.message.contains("no runtime \"bash\""));
    ns.until(&bound, |status| status.reason == "Running" && status.stdout == "started\n").await;
}
