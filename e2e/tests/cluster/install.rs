//! What managed clusters, autoscalers and IPv6 ask of the installed chart.

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use sandboxrun_api::Reason;
use sandboxrun_e2e::{CliFixture, PODS, SYSTEM, TestNamespace, eventually, kubectl, shell, sleeper};
use serde_json::json;

#[tokio::test]
async fn whoever_has_a_role_on_runs_reads_policies_for_as_long_as_they_have_it_and_nobody_else_does() {
    let ns = TestNamespace::new().await;
    let cli = CliFixture::of_administrator(&ns);
    let name = &ns.namespace;
    let reads = |who: &str| kubectl(&format!("auth can-i get sandboxpolicies -A {who}"), "").code == Some(0);
    let callers = [format!("--as {name}"), format!("--as member --as-group {name}")];
    assert!(!callers.iter().any(|who| reads(who)));

    cli.sh(&format!(
        "kubectl create role own --verb create,get --resource sandboxruns &&
        kubectl create rolebinding user --role own --user {name} --group system:authenticated &&
        kubectl create rolebinding group --clusterrole sandboxrun-agent --group {name}"
    ))
    .ok();
    eventually("both read policies", async || callers.iter().all(|who| reads(who)).then_some(())).await;
    assert!(!reads("--as stranger"), "a tenant's binding to everyone is not passed on");
    cli.sh("kubectl delete rolebinding user group").ok();
    eventually("neither reads policies", async || (!callers.iter().any(|who| reads(who))).then_some(())).await;
}

#[tokio::test]
async fn an_idle_pod_can_be_drained_and_a_claimed_one_asks_autoscalers_to_leave_it() {
    let ns = TestNamespace::new().await;
    let policy = ns.policy(json!({"runtimes": [ns.runtime("bash", json!({"warmPods": 1})).await]})).await;
    ns.warmed(&policy).await;
    let idle = ns.pods_of(&policy).await.remove(0);
    let marks = |pod: &Pod| {
        ["cluster-autoscaler.kubernetes.io/safe-to-evict", "karpenter.sh/do-not-disrupt"]
            .map(|name| pod.annotations().get(name).cloned().unwrap_or_default())
    };
    assert_eq!(marks(&idle), ["true", ""]);
    assert_eq!(idle.annotations()["kubernetes.azure.com/no-http-proxy-vars"], "true");
    let node = idle.spec.as_ref().unwrap().node_name.as_ref().unwrap();
    let drain =
        format!("drain {node} --dry-run=client --delete-emptydir-data --pod-selector sandboxrun.dev/role=sandbox");
    assert!(kubectl(&drain, "").ok().contains(&format!("evicting pod {PODS}/{}", idle.name_any())));

    let claimed = ns.reaches(&ns.submit(sleeper(&policy)).await, Reason::Running).await.sandbox.unwrap();
    let claimed = ns.pod_api().get(&claimed.pod).await.unwrap();
    assert_eq!(marks(&claimed), ["false", "true"]);
    assert_eq!(claimed.metadata.managed_fields, None, "tracking them would slow every later write");
}

#[tokio::test]
async fn the_controller_the_proxy_and_the_canary_accept_ipv6_connections() {
    let pods = Api::<Pod>::namespaced(sandboxrun_e2e::client().await, SYSTEM);
    for (component, port) in [("controller", 8080), ("canary", 8080), ("proxy", 3128), ("proxy", 3129)] {
        let running = ListParams::default().labels(&format!("app.kubernetes.io/component={component}"));
        let pod = pods.list(&running.fields("status.phase=Running")).await.unwrap().items.remove(0);
        // The pod network here is IPv4, so this connects from inside the pod's own network namespace.
        let task = sandboxrun_e2e::Task::of(&pod).await;
        let node = std::env::var("CONTAINERD_ADDRESS").unwrap();
        let network = node.replace("run/containerd/containerd.sock", &format!("proc/{}/ns/net", task.pid));
        for address in ["::1", "127.0.0.1"] {
            let connect = format!("exec 3<>/dev/tcp/{address}/{port}");
            shell(&["nsenter", &format!("--net={network}"), "bash", "-c", &connect], "").ok();
        }
    }
}
