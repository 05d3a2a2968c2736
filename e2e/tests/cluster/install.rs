//! What managed clusters, autoscalers and IPv6 ask of the installed chart.

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use sandboxrun::api::Reason;
use sandboxrun_e2e::{Bed, Desk, PODS, SYSTEM, eventually, kubectl, shell, sleeper};
use serde_json::json;

#[tokio::test]
async fn whoever_has_a_role_on_runs_reads_policies_for_as_long_as_they_have_it_and_nobody_else_does() {
    let bed = Bed::new().await;
    let (desk, name) = (Desk::of_administrator(&bed), &bed.namespace);
    let reads = |who: &str| kubectl(&format!("auth can-i get sandboxpolicies -A {who}"), "").code == Some(0);
    let callers = [format!("--as {name}"), format!("--as member --as-group {name}")];
    assert!(!callers.iter().any(|who| reads(who)));

    desk.sh(&format!(
        "kubectl create role own --verb create,get --resource sandboxruns &&
        kubectl create rolebinding user --role own --user {name} --group system:authenticated &&
        kubectl create rolebinding group --clusterrole sandboxrun-agent --group {name}"
    ))
    .ok();
    eventually("both read policies", async || callers.iter().all(|who| reads(who)).then_some(())).await;
    assert!(!reads("--as stranger"), "a tenant's binding to everyone is not passed on");
    desk.sh("kubectl delete rolebinding user group").ok();
    eventually("neither reads policies", async || (!callers.iter().any(|who| reads(who))).then_some(())).await;
}

#[tokio::test]
async fn an_idle_pod_can_be_drained_and_a_claimed_one_asks_autoscalers_to_leave_it() {
    let bed = Bed::new().await;
    let policy = bed.policy(json!({"runtimes": [bed.runtime("bash", json!({"warmPods": 1})).await]})).await;
    bed.warmed(&policy).await;
    let idle = bed.pods_of(&policy).await.remove(0);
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

    let claimed = bed.reaches(&bed.submit(sleeper(&policy)).await, Reason::Running).await.sandbox.unwrap();
    assert_eq!(marks(&bed.pod_api().get(&claimed.pod).await.unwrap()), ["false", "true"]);
}

#[tokio::test]
async fn the_controller_the_proxy_and_the_canary_accept_ipv6_connections() {
    let pods = Api::<Pod>::namespaced(sandboxrun_e2e::client().await, SYSTEM);
    for (component, port) in [("controller", 8080), ("canary", 8080), ("proxy", 3128), ("proxy", 3129)] {
        let running = ListParams::default().labels(&format!("app.kubernetes.io/component={component}"));
        let pod = pods.list(&running.fields("status.phase=Running")).await.unwrap().items.remove(0);
        // The pod network here is IPv4, so this connects from inside the pod's own network namespace.
        let (task, node) = (sandboxrun_e2e::Task::of(&pod).await, std::env::var("CONTAINERD_ADDRESS").unwrap());
        let network = node.replace("run/containerd/containerd.sock", &format!("proc/{}/ns/net", task.pid));
        for address in ["::1", "127.0.0.1"] {
            let connect = format!("exec 3<>/dev/tcp/{address}/{port}");
            shell(&["nsenter", &format!("--net={network}"), "bash", "-c", &connect], "").ok();
        }
    }
}
