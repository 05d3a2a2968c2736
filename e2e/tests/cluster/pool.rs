//! Warm pods, and the fair queue.

use std::collections::BTreeSet;

use futures::future::join_all;
use kube::{Api, ResourceExt};
use sandboxrun_api::{Kernel, Reason, RunStatus, SandboxPolicy};
use sandboxrun_e2e::{TestNamespace, delete_runs, eventually, sleeper};
use serde_json::json;

fn warm(status: &RunStatus) -> bool {
    status.sandbox.as_ref().unwrap_or_else(|| panic!("{status:#?}")).warm
}

#[tokio::test]
async fn only_another_size_costs_a_run_its_warm_pod() {
    let ns = TestNamespace::new().await;
    let policy = ns.policy(json!({"runtimes": [ns.runtime("python", json!({"warmPods": 1})).await]})).await;
    ns.warmed(&policy).await;
    let pooled = ns.pods_of(&policy).await.remove(0).name_any();
    let cold = ns.run(json!({"policyName": policy, "code": "", "limits": {"memory": "512Mi"}})).await;
    let everything_else = json!({
        "policyName": policy, "code": "print(input())", "stdin": "in", "env": {"A": "b"}, "files": [{"path": "a", "text": ""}],
        "network": {"mode": "Loopback"}, "limits": {"timeoutSeconds": 500, "processes": 9, "outputSize": "1Ki"},
    });
    let status = ns.run(everything_else).await;
    assert_eq!((warm(&cold), warm(&status), &*status.stdout), (false, true, "in\n"));
    assert_eq!(status.sandbox.unwrap().pod, pooled);
}

#[tokio::test]
async fn twenty_runs_on_a_pool_of_two_get_twenty_pods_and_share_no_file() {
    let ns = TestNamespace::new().await;
    let policy = ns.policy(json!({"runtimes": [ns.runtime("bash", json!({"warmPods": 2})).await]})).await;
    ns.warmed(&policy).await;
    let code = "echo $1 >>/tmp/executions; cat /tmp/executions";
    let ends = join_all(
        (0..20)
            .map(|n| ns.run(json!({"policyName": policy, "runtime": "bash", "code": code, "args": [n.to_string()]}))),
    )
    .await;
    for (n, status) in ends.iter().enumerate() {
        assert_eq!(status.stdout, format!("{n}\n"), "{status:#?}");
    }
    assert_eq!(ends.iter().map(|status| &status.sandbox.as_ref().unwrap().pod_uid).collect::<BTreeSet<_>>().len(), 20);
    assert!(ends.iter().filter(|status| warm(status)).count() >= 2);
}

#[tokio::test]
async fn once_the_image_changes_no_run_gets_the_old_one() {
    let ns = TestNamespace::new().await;
    let old = ns.runtime("bash", json!({"warmPods": 2})).await;
    let image = ns.runtime("python", json!({})).await["image"].clone();
    let policy = ns.policy(json!({"runtimes": [old]})).await;
    ns.warmed(&policy).await;
    ns.edit_policy(&policy, json!({"runtimes": [ns.runtime("bash", json!({"warmPods": 1, "image": image})).await]}))
        .await;
    let status = ns.run(json!({"policyName": policy, "runtime": "bash", "code": "command -v python3"})).await;
    assert_eq!((&*status.reason, json!(status.sandbox.unwrap().image)), ("Completed", image.clone()));
    eventually("the old warm pods are retired", async || {
        ns.pods_of(&policy).await.iter().all(|pod| json!(pod)["spec"]["containers"][0]["image"] == image).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_pool_with_a_broken_image_says_so_in_the_policys_status_until_it_is_mended() {
    let ns = TestNamespace::new().await;
    let runtime = async |change| json!({"runtimes": [ns.runtime("bash", change).await]});
    let policy = ns.policy(runtime(json!({"warmPods": 1, "image": "localhost/absent:dev"})).await).await;
    let policies = Api::<SandboxPolicy>::all(ns.client.clone());
    eventually("the pool says why it is empty", async || {
        policies
            .get(&policy)
            .await
            .ok()?
            .status?
            .pools
            .pop()
            .filter(|pool| pool.ready == 0 && pool.message.contains("cannot be pulled"))
    })
    .await;
    ns.edit_policy(&policy, runtime(json!({"warmPods": 1})).await).await;
    ns.warmed(&policy).await;
    let ready = policies.get(&policy).await.unwrap().status.unwrap().conditions.remove(0);
    assert_eq!((&*ready.kind, &*ready.status, ready.observed_generation), ("Ready", "True", Some(2)));
}

#[tokio::test]
async fn behind_a_batch_of_1000_another_namespaces_run_takes_the_next_free_slot() {
    let batch = TestNamespace::new().await;
    let single = TestNamespace::new().await;
    let policy = batch.policy(json!({"maxConcurrentRuns": 1})).await;
    let first = batch.submit(sleeper(&policy)).await;
    batch.reaches(&first, Reason::Running).await;
    for _ in 0..100 {
        join_all((0..10).map(|_| batch.submit(sleeper(&policy)))).await;
    }
    let name = single.submit(sleeper(&policy)).await;
    single.reaches(&name, Reason::Queued).await;
    batch.edit(&batch.client, &first, json!({"cancel": true})).await.unwrap();
    // Any run of the batch would keep the only slot for ten minutes.
    single.until(&name, |status| status.stdout == "started\n").await;
    // The batch is deleted while that run holds the slot, so that no pod is started for each run that is about to go.
    delete_runs(&batch.runs, &kube::api::ListParams::default()).await;
}

#[tokio::test]
async fn on_a_shared_kernel_a_warm_pod_grows_to_a_runs_limits_and_no_further() {
    let ns = TestNamespace::new().await;
    let runtime = ns.runtime("python", json!({"warmPods": 2, "maxWarmPods": 2})).await;
    let limits = json!({"default": {"cpu": "500m", "memory": "128Mi", "scratchSize": "64Mi"}});
    let policy = ns.policy(json!({"runtimes": [runtime], "limits": limits})).await;
    ns.warmed(&policy).await;
    let code = "kept = b'x' * (180 << 20)\nprint('fits')\nmore = b'x' * (100 << 20)";
    let status = ns.run(json!({"policyName": policy, "code": code, "limits": {"cpu": "1", "memory": "256Mi"}})).await;
    assert_eq!((&*status.reason, &*status.stdout), ("OutOfMemory", "fits\n"), "{status:#?}");
    assert_eq!(warm(&status), status.sandbox.as_ref().unwrap().kernel == Kernel::Shared, "{status:#?}");
}
