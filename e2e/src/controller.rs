//! The controller under test, from outside: its leader, logs and metrics.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, LogParams};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use crate::{SYSTEM, Undo, eventually, kubectl};

pub const SELECTOR: &str = "app.kubernetes.io/component=controller";

fn pods(client: &Client) -> Api<Pod> {
    Api::namespaced(client.clone(), SYSTEM)
}

/// Returns the name of the pod that holds the lease now.
pub async fn holder(client: &Client) -> Option<String> {
    Api::<Lease>::namespaced(client.clone(), SYSTEM).get("sandboxrun-controller").await.ok()?.spec?.holder_identity
}

/// Waits until a controller leads, and returns its pod.
pub async fn leader(client: &Client) -> Pod {
    eventually("a controller leads", async || {
        let pod = pods(client).get(&holder(client).await?).await.ok()?;
        scrape(client, &pod).await?.contains("\nsandboxrun_leader 1").then_some(pod)
    })
    .await
}

/// Waits until the leader has this flag, or no longer has it.
pub async fn leads_with(client: &Client, flag: &str, wanted: bool) {
    eventually("a controller with the new values leads", async || {
        let args = leader(client).await.spec?.containers.remove(0).args?;
        (args.iter().any(|arg| arg == flag) == wanted).then_some(())
    })
    .await;
}

async fn scrape(client: &Client, pod: &Pod) -> Option<String> {
    let path = format!("/api/v1/namespaces/{SYSTEM}/pods/{}:8080/proxy/metrics", pod.name_any());
    let request = kube::core::Request::new(&path).list(&ListParams::default()).ok()?;
    tokio::time::timeout(std::time::Duration::from_secs(3), client.request_text(request)).await.ok()?.ok()
}

/// Returns the leader's metrics as text.
pub async fn metrics(client: &Client) -> String {
    eventually("the leader serves its metrics", async || scrape(client, &leader(client).await).await).await
}

/// Adds up the samples whose line begins with `prefix`.
pub fn total(metrics: &str, prefix: &str) -> f64 {
    metrics
        .lines()
        .filter(|line| line.starts_with(prefix))
        .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
        .sum()
}

/// Returns the logs of all controllers that are running.
pub async fn logs(client: &Client) -> String {
    let mut text = String::new();
    for pod in pods(client).list(&ListParams::default().labels(SELECTOR)).await.unwrap() {
        text += &pods(client).logs(&pod.name_any(), &LogParams::default()).await.unwrap_or_default();
    }
    text
}

/// Waits until the run's end is audited, and returns the audit lines about the run.
pub async fn audit(client: &Client, namespace: &str, name: &str) -> Vec<Value> {
    eventually("the run's end is in the audit log", async || {
        let logs = logs(client).await;
        let lines =
            logs.lines().filter(|line| line.contains(name)).filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let lines: Vec<_> = lines.filter(|line| line["audit"].is_string() && line["namespace"] == namespace).collect();
        lines.iter().any(|line| line["audit"] == "end").then_some(lines)
    })
    .await
}

/// Leaves no controller running until the result is dropped.
pub async fn stop_all(client: &Client) -> Undo {
    let scale = |replicas: u8| {
        kubectl(&format!("-n {SYSTEM} scale deployment/sandboxrun-controller --replicas={replicas}"), "")
    };
    scale(0).ok();
    let running = ListParams::default().labels(SELECTOR).fields("status.phase=Running");
    eventually("no controller runs", async || pods(client).list(&running).await.ok()?.items.is_empty().then_some(()))
        .await;
    Undo::new(move || drop(scale(2)))
}

/// Waits until the chart's Deployments are whole and a controller leads.
pub async fn settled(client: &Client) {
    kubectl(&format!("-n {SYSTEM} rollout status deployment --timeout=2m"), "").ok();
    leader(client).await;
}
