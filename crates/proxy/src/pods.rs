//! Learns of runs from the sandbox namespace's pods. The proxy stores nothing, so a new one knows them all again.

use std::collections::HashSet;
use std::net::IpAddr;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, ResourceExt};
use sandboxrun_api::egress::RunAccess;
use sandboxrun_api::labels;
use tokio::sync::Notify;

use super::runs::TrackedRuns;

/// This never returns. `listed` is notified whenever every pod has been seen.
pub async fn follow(pods: Api<Pod>, runs: &TrackedRuns, listed: &Notify) {
    let config = Config::default().labels(&format!("{}={}", labels::NETWORK, labels::NETWORK_PROXY)).page_size(50);
    let mut events = watcher(pods, config).default_backoff().boxed();
    let mut present = HashSet::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => present.clear(),
            Ok(Event::InitApply(pod)) => {
                present.extend(pod.uid());
                apply(runs, &pod);
            }
            Ok(Event::InitDone) => {
                runs.end_all_but(&present);
                listed.notify_one();
            }
            Ok(Event::Apply(pod)) => apply(runs, &pod),
            Ok(Event::Delete(pod)) => runs.end(&pod.uid().unwrap_or_default()),
            Err(error) => tracing::warn!(%error, "cannot watch the sandbox pods; check the chart's proxy.apiServer"),
        }
    }
}

fn apply(runs: &TrackedRuns, pod: &Pod) {
    let uid = pod.uid().unwrap_or_default();
    match live(pod) {
        Some((access, address)) => runs.begin(&uid, access, address),
        None => runs.end(&uid),
    }
}

/// Returns what the pod's run may reach and the pod's address, if it has a run that has not ended.
fn live(pod: &Pod) -> Option<(RunAccess, IpAddr)> {
    // A pod that has ended still shows its address, which may be another pod's by now.
    let status = pod.status.as_ref()?;
    if pod.metadata.deletion_timestamp.is_some() || matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
        return None;
    }

    let address =
        status.pod_ips.iter().flatten().find_map(|address| address.ip.parse().ok().filter(IpAddr::is_ipv4))?;
    let Ok(access) = serde_json::from_str(pod.annotations().get(labels::EGRESS)?) else {
        // The parser's error is not logged, because it could quote the token.
        tracing::warn!(pod = pod.name_any(), "cannot read the pod's egress annotation");
        return None;
    };
    Some((access, address))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_claimed_pod_that_has_not_ended_is_live() {
        let access = json!({"uid": "u", "namespace": "n", "name": "r", "token": "t", "issued": "2026-01-01T00:00:00Z", "grant": {}});
        let pod = json!({
            "metadata": {"annotations": {labels::EGRESS: access.to_string()}, "deletionTimestamp": null},
            "status": {"phase": "Pending", "podIPs": [{"ip": "2001:db8::5"}, {"ip": "198.18.0.5"}]},
        });
        let address = |pod| live(&serde_json::from_value(pod).unwrap()).map(|(_, address)| address.to_string());
        assert_eq!(address(pod.clone()).as_deref(), Some("198.18.0.5"));
        for (pointer, value) in [
            ("/status/phase", json!("Failed")),
            ("/status/podIPs", json!([])),
            ("/metadata/deletionTimestamp", json!("2026-01-01T00:00:00Z")),
            ("/metadata/annotations", json!({})),
        ] {
            let mut changed = pod.clone();
            *changed.pointer_mut(pointer).unwrap() = value;
            assert_eq!(address(changed), None, "{pointer}");
        }
    }
}
