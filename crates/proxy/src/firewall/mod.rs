//! The node firewall: keeps sandboxes from their own node's NodePort range, to which kube-router applies no policy.
//!
//! It has to act on the node. Inside a pod, seccomp cannot read an address, and gVisor has no Landlock.

mod nftables;

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::runtime::{WatchStreamExt, reflector};
use sandboxrun_api::labels;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

/// The rules are written this often even if nothing has changed, in case something on the node has flushed them.
const REWRITE_INTERVAL: Duration = Duration::from_secs(10);
/// An address stays closed this long after its pod's deadline, in case the kubelet is late in ending the pod.
const DEADLINE_MARGIN: Duration = Duration::from_mins(10);

#[derive(clap::Args)]
pub struct Args {
    /// The namespace of the sandbox pods.
    #[arg(long, default_value = "sandboxrun-pods")]
    sandbox_namespace: String,
    /// The name of this node.
    #[arg(long, env = "NODE_NAME")]
    node: String,
    /// The ports of the node to close.
    #[arg(long, value_name = "FIRST-LAST", default_value = "30000-32767", value_parser = port_range)]
    ports: RangeInclusive<u16>,
    /// One of those ports, on which it accepts and hangs up, so that the proof can show them to be closed.
    #[arg(long, default_value_t = 30063)]
    port: u16,
}

fn port_range(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let parse = || {
        let (first, last) = text.split_once('-')?;
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    parse().filter(|ports| !ports.is_empty()).ok_or("write it as FIRST-LAST, such as 30000-32767")
}

/// The rules stay when this process ends, so that running code gains nothing from an upgrade or a crash. The port is
/// open only while the rules are kept up to date, so no new pod can be proven while they are not.
pub async fn run(args: Args, listen: impl AsyncFn(u16) -> io::Result<TcpListener>) -> anyhow::Result<()> {
    ensure!(args.ports.contains(&args.port), "--port {} must be one of --ports {:?}", args.port, args.ports);
    let mut terminate = signal(SignalKind::terminate())?;
    let client = kube::Client::try_default().await.context("the firewall needs a cluster to watch")?;

    let sandboxes = Config::default()
        .labels(&format!("{}={}", labels::ROLE, labels::ROLE_SANDBOX))
        .fields(&format!("spec.nodeName={}", args.node));
    let (pods, writer) = reflector::store();
    let events = watcher(Api::<Pod>::namespaced(client, &args.sandbox_namespace), sandboxes);
    let mut events = events.default_backoff().reflect(writer).boxed();

    let mut rewrite = tokio::time::interval(REWRITE_INTERVAL);
    let mut written = None;
    let mut listener = None;
    loop {
        let is_rewrite_due = tokio::select! {
            event = events.next() => match event.context("the watch of the sandbox pods ended")? {
                Ok(Event::Init | Event::InitApply(_)) => continue,
                Ok(_) => false,
                Err(error) => {
                    tracing::warn!(%error, "cannot watch the sandbox pods");
                    continue;
                }
            },
            _ = rewrite.tick(), if written.is_some() => true,
            () = accept_and_close(listener.as_ref()) => continue,
            _ = terminate.recv() => return Ok(()),
        };

        let mut wanted = BTreeMap::new();
        for (address, time) in pods.state().iter().filter_map(|pod| closed_for(pod)) {
            let longest = wanted.entry(address).or_insert(time);
            *longest = time.max(*longest);
        }
        if is_rewrite_due || written.as_ref() != Some(&wanted) {
            nftables::close(&wanted, &args.ports)
                .context("cannot write the rules; the pod needs NET_ADMIN, and the node's kernel needs nftables")?;
            written = Some(wanted);
        }

        if listener.is_none() {
            listener = Some(listen(args.port).await.context("cannot listen on --port; choose a free one")?);
            tracing::info!("ready");
        }
    }
}

/// Never returns while there is no listener.
async fn accept_and_close(listener: Option<&TcpListener>) {
    match listener {
        Some(listener) => drop(listener.accept().await),
        None => std::future::pending().await,
    }
}

/// Returns the pod's IPv4 address, and the longest that the pod can still hold it.
fn closed_for(pod: &Pod) -> Option<(Ipv4Addr, Duration)> {
    // A pod that has ended still shows its address, which may be another pod's by now. A pod that is only being deleted
    // may still run code, so its address stays closed.
    let status = pod.status.as_ref()?;
    if matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
        return None;
    }

    let address = status.pod_ips.iter().flatten().find_map(|address| address.ip.parse().ok())?;
    let deadline = pod.spec.as_ref().and_then(|spec| spec.active_deadline_seconds?.try_into().ok());
    Some((address, Duration::from_secs(deadline.unwrap_or(0)) + DEADLINE_MARGIN))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_address_is_closed_until_its_pod_has_ended() {
        let closed = |phase: &str| {
            let pod = json!({
                "metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"},
                "spec": {"containers": [], "activeDeadlineSeconds": 60},
                "status": {"phase": phase, "podIPs": [{"ip": "2001:db8::5"}, {"ip": "198.18.0.5"}]},
            });
            closed_for(&serde_json::from_value(pod).unwrap())
        };
        let expected = Some((Ipv4Addr::new(198, 18, 0, 5), Duration::from_mins(11)));
        assert_eq!(["Pending", "Running", "Failed", "Succeeded"].map(closed), [expected, expected, None, None]);
    }

    #[test]
    fn a_range_has_two_ports_in_order() {
        assert_eq!(port_range("30000-32767"), Ok(30000..=32767));
        for bad in ["", "30000", "2-1", "1-65536", "1-2-3", "-5"] {
            assert!(port_range(bad).is_err(), "{bad}");
        }
    }
}
