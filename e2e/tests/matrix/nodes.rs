//! Three nodes, one at a time of which is faulty, drained or lost.

use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use sandboxrun_api::{Reason, SandboxPolicy};
use sandboxrun_e2e::{
    CliFixture, PODS, SYSTEM, TestNamespace, Undo, component, component_on, controller, eventually, kubectl, merged,
    sleeper,
};
use serde_json::{Value, json};

const NODES: [&str; 3] = ["node1", "node2", "node3"];

fn on(node: &str) -> Value {
    json!({"scheduling": {"nodeSelector": {"kubernetes.io/hostname": node}}})
}

fn node_of(pod: &Pod) -> &str {
    pod.spec.as_ref().unwrap().node_name.as_deref().unwrap_or_default()
}

fn uncordon(node: &'static str) -> Undo {
    Undo::new(move || drop(kubectl(&format!("uncordon {node}"), "")))
}

fn drain(node: &str) {
    kubectl(&format!("drain {node} --ignore-daemonsets --delete-emptydir-data --timeout=3m"), "").ok();
}

/// A policy whose pool has filled on `node` alone, and may now use any.
async fn pool_on(ns: &TestNamespace, base: &str, node: &str, runtime: &str) -> String {
    let others = NODES.into_iter().filter(|other| *other != node);
    let cordons: Vec<_> = others.map(|other| (kubectl(&format!("cordon {other}"), "").ok(), uncordon(other))).collect();
    let policy = ns.policy_like(base, json!({"runtimes": [ns.runtime(runtime, json!({"warmPods": 2})).await]})).await;
    ns.warmed(&policy).await;
    drop(cordons);
    assert!(ns.pods_of(&policy).await.iter().all(|pod| node_of(pod) == node));
    policy
}

async fn pool_is_off(ns: &TestNamespace, policy: &str, node: &str) {
    eventually(&format!("the pool is full and off {node}"), async || {
        ns.warmed(policy).await;
        let pods = ns.pods_of(policy).await;
        pods.iter().all(|pod| node_of(pod) != node || pod.metadata.deletion_timestamp.is_some()).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_node_with_neither_engine_nor_kube_proxy_fails_its_own_runs_alone_and_doctor_names_it() {
    let ns = TestNamespace::new().await;
    let _agents = (component_on("node2", "kube-router"), component_on("node2", "kube-proxy"));
    let clear = "nft flush ruleset; iptables -F; ip route add unreachable 198.19.0.0/24";
    sandboxrun_e2e::shell(&["e2e/cluster", "exec-on", "node2", "sh", "-ec", clear], "").ok();
    let unroute = ["e2e/cluster", "exec-on", "node2", "ip", "route", "del", "198.19.0.0/24"];
    let _route = Undo::new(move || drop(sandboxrun_e2e::shell(&unroute, "")));
    let base = json!({"runtimes": [ns.runtime("python", json!({})).await], "isolation": {"proofTimeoutSeconds": 12}});
    for kernel in TestNamespace::kernels() {
        let ends = NODES.map(async |node| {
            let policy = ns.policy_like(&kernel, merged(base.clone(), &on(node))).await;
            ns.run(json!({"policyName": policy, "code": "", "network": {"mode": "Loopback"}})).await
        });
        let ends = join_all(ends).await;
        assert_eq!(
            ends.iter().map(|end| &end.reason).collect::<Vec<_>>(),
            ["Completed", "IsolationFailed", "Completed"]
        );
        assert!(ends[1].message.contains("on node node2, the pod can still reach the canary"), "{:#?}", ends[1]);
    }

    let policy =
        ns.policy(merged(base, &json!({"runtimes": [ns.runtime("python", json!({"warmPods": 4})).await]}))).await;
    pool_is_off(&ns, &policy, "node2").await;
    ns.policy_is(&policy, "Ready").await;
    let doctor = CliFixture::of_administrator(&ns).sh(&format!("sandboxrun doctor -p {policy} -o json"));
    doctor.has_check("fail", &format!("{policy}: node node2: IsolationFailed"));
    doctor.has_check("pass", "proven on 2 of 3");
    assert!(!kubectl("get sandboxpolicies -o name", "").ok().contains("doctor"));
}

#[tokio::test]
async fn a_node_that_cannot_reach_the_canary_proves_nothing_although_other_nodes_can() {
    let ns = TestNamespace::new().await;
    let nft = |line: &'static str| sandboxrun_e2e::shell(&["e2e/cluster", "exec-on", "node3", "nft", line], "");
    let _engine = component_on("node3", "kube-router");
    nft("table ip cut { chain cut { type filter hook forward priority -5; tcp dport 8080 reject; }; }").ok();
    let _cut = Undo::new(move || drop(nft("delete table ip cut")));
    let policy = ns.policy(merged(on("node3"), &json!({"isolation": {"proofTimeoutSeconds": 4}}))).await;
    let status = ns.run(json!({"policyName": policy, "code": ""})).await;
    assert!(
        status.reason == "IsolationFailed" && status.message.contains("control pod cannot reach the canary"),
        "{status:#?}"
    );
}

#[tokio::test]
async fn a_drain_under_load_passes_moves_the_pool_and_leaves_only_daemonset_pods() {
    let ns = TestNamespace::new().await;
    let policy = pool_on(&ns, "default", "node3", "bash").await;
    let _node = uncordon("node3");
    let load = (0..30).map(async |n| {
        tokio::time::sleep(Duration::from_millis(400 * n)).await;
        ns.run(json!({"policyName": policy, "runtime": "bash", "code": "echo once; sleep 1"})).await
    });
    let (ends, drained) = tokio::join!(join_all(load), tokio::task::spawn_blocking(|| drain("node3")));
    drained.unwrap();
    for end in &ends {
        // A drain evicts running code too, which is then not run again.
        let evicted = end.reason == "SandboxLost" && end.sandbox.as_ref().unwrap().node == "node3";
        assert!(
            (evicted && "once\n".starts_with(&end.stdout)) || (end.reason == "Completed" && end.stdout == "once\n"),
            "{end:#?}"
        );
    }
    assert!(ends.iter().filter(|end| end.reason == "Completed").count() >= 26);
    pool_is_off(&ns, &policy, "node3").await;
    let owners =
        "get pods -A --field-selector spec.nodeName=node3 -o jsonpath={.items[*].metadata.ownerReferences[0].kind}";
    assert_eq!(kubectl(owners, "").ok(), "DaemonSet");
}

#[tokio::test]
async fn a_cordon_moves_the_pool_and_lets_running_code_finish() {
    let ns = TestNamespace::new().await;
    let policy = pool_on(&ns, "default", "node2", "bash").await;
    let _node = uncordon("node2");
    let code = "until [ -e /tmp/go ]; do sleep 0.2; done";
    let name = ns.submit(merged(sleeper(&policy), &json!({"code": code}))).await;
    let running = ns.reaches(&name, Reason::Running).await.sandbox.unwrap();
    kubectl("cordon node2", "").ok();
    eventually("only the run's pod is left there", async || {
        let pods = ns.pods_of(&policy).await;
        (pods.iter().filter(|pod| node_of(pod) == "node2").count() == 1).then_some(())
    })
    .await;
    kubectl(&format!("-n {PODS} exec {} -- touch /tmp/go", running.pod), "").ok();
    assert_eq!(ns.reaches(&name, Reason::Completed).await.sandbox.unwrap().node, "node2");
}

#[tokio::test]
async fn a_lost_node_ends_its_run_without_a_rerun_and_its_warm_pods_cost_no_other_run() {
    let ns = TestNamespace::new().await;
    // The loss of the leader has tests of its own.
    drain("node3");
    drop(uncordon("node3"));
    controller::settled(&ns.client).await;
    let policy = pool_on(&ns, "default", "node3", "bash").await;
    let name = ns.submit(sleeper(&policy)).await;
    assert_eq!(ns.until(&name, |status| !status.stdout.is_empty()).await.sandbox.unwrap().node, "node3");

    let lost = component("node3");
    let next = ns.run(json!({"policyName": policy, "runtime": "bash", "code": "echo fine"})).await;
    assert_eq!(next.stdout, "fine\n", "{next:#?}");
    let ended = ns.reaches(&name, Reason::SandboxLost).await;
    assert!(ended.stdout == "started\n" && ended.message.contains("node3"), "{ended:#?}");
    pool_is_off(&ns, &policy, "node3").await;

    drop(lost);
    ns.pod_gone(&ended).await;
    kubectl("wait --for=condition=Ready node/node3 --timeout=2m", "").ok();
    kubectl(&format!("-n {SYSTEM} rollout status deployment --timeout=2m"), "").ok();
    let back = ns.run(json!({"policyName": ns.policy(on("node3")).await, "code": ""})).await;
    assert_eq!(back.reason, "Completed", "{back:#?}");
}

#[tokio::test]
async fn the_main_job_charts_its_csv_under_gvisor_while_a_node_is_drained() {
    let ns = TestNamespace::new().await;
    let policy = pool_on(&ns, "gvisor", "node2", "python-data").await;
    let _node = uncordon("node2");
    let cli = CliFixture::of_agent(&ns, "agent", "use", &[&policy]).await;
    cli.sh("python $EXAMPLES/chart/generate.py 10000 > orders.csv").ok();
    kubectl("cordon node2", "").ok();
    let job = cli.start(&format!("$EXAMPLES/chart/job orders.csv charts --timeout 120 --policy {policy}"));
    drain("node2");
    assert!(CliFixture::wait(job).ok().starts_with("kept "));
    let picture = cli.read(&format!("charts/{}", cli.sh("ls charts").ok().trim()));
    assert!(picture.starts_with(b"\x89PNG") && picture.len() > 10_000);
}

#[tokio::test]
async fn a_node_that_is_lost_with_a_volume_leaves_the_next_run_the_committed_snapshot() {
    let ns = TestNamespace::new().await;
    drain("node3");
    drop(uncordon("node3"));
    controller::settled(&ns.client).await;
    let rules = json!({"maxSize": "1Mi", "maxFiles": 1000, "volume": {"storageClassName": "workspaces"}});
    let storage = Api::<SandboxPolicy>::all(ns.client.clone()).get("volumes").await.unwrap().spec.storage;
    let policy = ns.policy_like("volumes", json!({"storage": storage, "workspaces": rules})).await;
    CliFixture::of_administrator(&ns).sh(&format!("sandboxrun workspace create w --policy {policy}")).ok();
    let step = |code| json!({"policyName": policy, "runtime": "bash", "code": code, "workspace": {"name": "w"}});

    let cordons = ["node1", "node2"].map(|other| (kubectl(&format!("cordon {other}"), "").ok(), uncordon(other)));
    assert_eq!(ns.run(step("echo kept >log")).await.sandbox.unwrap().node, "node3");
    drop(cordons);
    let patient = json!({"limits": {"timeoutSeconds": 600}});
    let name = ns.submit(merged(step("echo lost >>log; echo started; sleep 600"), &patient)).await;
    ns.until(&name, |status| !status.stdout.is_empty()).await;

    let lost = component("node3");
    let ended = ns.reaches(&name, Reason::SandboxLost).await;
    let next = ns.run(step("cat log")).await;
    assert_eq!(next.stdout, "kept\n", "{next:#?}");

    drop(lost);
    ns.pod_gone(&ended).await;
    kubectl("wait --for=condition=Ready node/node3 --timeout=2m", "").ok();
    kubectl(&format!("-n {SYSTEM} rollout status deployment --timeout=2m"), "").ok();
}
