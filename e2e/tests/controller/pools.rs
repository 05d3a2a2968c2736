//! Warm pods are given up only for a reason. The scheduler here is the real one.

use kube::Api;
use kube::api::{Patch, PatchParams};
use sandboxrun_api::SandboxPolicy;
use sandboxrun_e2e::{PODS, created, eventually};
use serde_json::json;

use sandboxrun_e2e::control_plane::{Fixture, bash};

#[tokio::test]
async fn a_run_that_no_node_fits_says_so_and_costs_no_warm_pod() {
    let test = Fixture::start(&[]).await;
    let policy = test.pool_of(3).await;
    let warm = test.pods(&policy).await;
    let status =
        test.bystander.run(bash("default", "", json!({"limits": {"memory": "60Gi"}, "startDeadlineSeconds": 3}))).await;
    assert!(status.reason == "StartFailed" && status.message.contains("no node fits"), "{status:#?}");
    assert_eq!(test.pods(&policy).await, warm);
}

#[tokio::test]
async fn warm_pods_give_way_until_they_have_freed_what_the_run_asks_for() {
    let test = Fixture::start(&[]).await;
    let large = json!({"limits": {"default": {"memory": "1Gi"}}});
    let policy = test.ns.policy(sandboxrun_e2e::merged(test.warm_pods(4).await, &large)).await;
    test.ns.warmed(&policy).await;
    let warm = test.pods(&policy).await;
    let status = test.bystander.run(bash("default", "", json!({"limits": {"memory": "1500Mi"}}))).await;
    assert_eq!(status.reason, "Completed", "{status:#?}");
    assert_eq!(test.pods(&policy).await.intersection(&warm).count(), 2);
}

#[tokio::test]
async fn a_pool_that_cannot_fill_says_why() {
    let test = Fixture::start(&[]).await;
    let too_large = json!({"limits": {"default": {"memory": "60Gi"}}});
    let policy = test.ns.policy(sandboxrun_e2e::merged(test.warm_pods(1).await, &too_large)).await;
    let policies = Api::<SandboxPolicy>::all(test.ns.client.clone());
    eventually("the pool says that no node fits", async || {
        policies.get(&policy).await.ok()?.status?.pools.pop().filter(|pool| pool.message.contains("no node fits"))
    })
    .await;
}

#[tokio::test]
async fn an_edit_of_warm_pods_resizes_the_pool() {
    let test = Fixture::start(&[]).await;
    let policy = test.pool_of(2).await;
    let two = test.pods(&policy).await;
    test.ns.edit_policy(&policy, test.warm_pods(3).await).await;
    test.ns.warmed(&policy).await;
    let three = test.pods(&policy).await;
    assert!(three.len() == 3 && three.is_superset(&two), "{two:?} {three:?}");
    test.ns.edit_policy(&policy, test.warm_pods(1).await).await;
    let one =
        eventually("one pod is left", async || Some(test.pods(&policy).await).filter(|pods| pods.len() == 1)).await;
    let status = test.ns.run(bash(&policy, "", json!({}))).await;
    assert!(one.is_subset(&three) && one.contains(&status.sandbox.unwrap().pod));
}

#[tokio::test]
async fn while_pod_updates_are_refused_a_run_keeps_trying_one_warm_pod() {
    let test = Fixture::start(&[]).await;
    let policy = test.pool_of(4).await;
    let warm = test.pods(&policy).await;
    let object = |kind: &str, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "refuse"}, "spec": spec});
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]});
    let rules = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]});
    let _rules = created(&object("ValidatingAdmissionPolicy", rules));
    let refusing = created(&object(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": "refuse", "validationActions": ["Deny"]}),
    ));
    eventually(&format!("updates in {PODS} are refused"), async || {
        let nothing = Patch::Merge(json!({"metadata": {"labels": {"a": "b"}}}));
        test.ns.pod_api().patch(warm.first()?, &PatchParams::default().dry_run(), &nothing).await.err()
    })
    .await;

    let name = test.ns.submit(bash(&policy, "", json!({}))).await;
    let tries =
        || test.lines("log").iter().filter(|line| line["span"]["run"] == name && line["level"] == "WARN").count();
    eventually("the run has tried three times", async || (tries() >= 3).then_some(())).await;
    drop(refusing);
    let status = test.ns.finished(&name).await;
    let kept = test.pods(&policy).await;
    let used = status.sandbox.unwrap().pod;
    assert!(status.reason == "Completed" && warm.contains(&used));
    assert!(warm.iter().all(|pod| kept.contains(pod) || *pod == used), "{warm:?} {kept:?}");
}

#[tokio::test]
async fn a_pool_grows_for_a_size_that_is_asked_for_within_its_maximum_and_shrinks_when_idle() {
    let test = Fixture::start(&[]).await;
    let runtime = test.ns.runtime("bash", json!({"maxWarmPods": 3, "warmIdleSeconds": 10})).await;
    let policy = test.ns.policy(json!({"runtimes": [runtime]})).await;
    let is_warm = async |memory: &str| {
        test.ns.run(bash(&policy, "", json!({"limits": {"memory": memory}}))).await.sandbox.unwrap().warm
    };
    assert!(!is_warm("200Mi").await);
    test.ns.warmed(&policy).await;
    assert!(is_warm("200Mi").await);
    assert!(!is_warm("199Mi").await, "a warm pod never gives a run more than its limits");
    let policies = Api::<SandboxPolicy>::all(test.ns.client.clone());
    let pools = eventually("both sizes have a pool", async || {
        Some(policies.get(&policy).await.ok()?.status?.pools).filter(|pools| pools.len() == 2)
    })
    .await;
    assert_eq!(pools.iter().map(|pool| pool.wanted).sum::<u32>(), 3, "{pools:?}");
    eventually("no pod is left", async || test.pods(&policy).await.is_empty().then_some(())).await;
}

/// The stand-in for the kubelet resizes nothing. The API server refuses the request too, unless the pod reports resources.
#[tokio::test]
async fn a_run_whose_warm_pod_is_not_resized_gets_a_new_one() {
    let test = Fixture::start(&[]).await;
    let runtime = test.ns.runtime("bash", json!({"warmPods": 2, "maxWarmPods": 2})).await;
    let limits = json!({"default": {"memory": "128Mi", "scratchSize": "64Mi"}});
    for reported in [json!(null), json!({"limits": {"memory": "128Mi"}})] {
        let policy = test.ns.policy(json!({"runtimes": [runtime], "limits": limits})).await;
        test.ns.warmed(&policy).await;
        let warm = test.pods(&policy).await;
        let report = json!([{"op": "add", "path": "/status/containerStatuses/0/resources", "value": reported}]);
        let report = Patch::<()>::Json(serde_json::from_value(report).unwrap());
        for pod in &warm {
            test.ns.pod_api().patch_status(pod, &PatchParams::default(), &report).await.unwrap();
        }
        let status = test.ns.run(bash(&policy, "", json!({"limits": {"memory": "256Mi"}}))).await;
        assert_eq!(status.reason, "Completed", "{status:#?}");
        let sandbox = status.sandbox.unwrap();
        assert!(!sandbox.warm && !warm.contains(&sandbox.pod), "{sandbox:#?}");
        let one_is_left = async || (test.pods(&policy).await.intersection(&warm).count() == 1).then_some(());
        eventually("the pod that was to be resized is gone", one_is_left).await;
    }
}

/// The added nodes have no kubelet, so every pod that is started there stays starting.
#[tokio::test]
async fn each_node_lets_four_more_warm_pods_start_at_once() {
    let test = Fixture::start(&[]).await;
    let node = |name: &str| {
        let room = json!({"cpu": "64", "memory": "256Gi", "pods": "110"});
        let status =
            json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
        let metadata = json!({"name": name, "labels": {"kubelet": "none"}});
        created(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}))
    };
    let _second = node("second");
    let there = json!({"scheduling": {"nodeSelector": {"kubelet": "none"}}});
    let policy = test.ns.policy(sandboxrun_e2e::merged(test.warm_pods(20).await, &there)).await;
    let on_first_node = json!({"scheduling": {"nodeSelector": {"kubernetes.io/hostname": "node"}}});
    let other_policy = test.ns.policy(on_first_node).await;
    let starts_exactly = async |count: usize| {
        eventually(&format!("{count} pods start"), async || (test.pods(&policy).await.len() >= count).then_some(()))
            .await;
        // A pool with no bound would go on creating pods while another policy's run goes through its whole life.
        assert_eq!(test.ns.run(bash(&other_policy, "", json!({}))).await.reason, "Completed");
        assert_eq!(test.pods(&policy).await.len(), count);
    };

    starts_exactly(8).await;
    let _third = node("third");
    starts_exactly(12).await;
}
