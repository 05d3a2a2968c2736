//! Has the code itself try its node's NodePort range, in a mode that has sockets.

use anyhow::Result;
use sandboxrun_api::{Control, NetworkMode, Sandbox};

use super::prober::{Prober, answer};
use crate::checklist::Check;

/// `earlier` is a sandbox of the same mode. A run cannot choose its node, and kube-router opens only the pod's own, so
/// this tries until a run lands on the node whose listener an earlier one has named.
pub async fn check(prober: &Prober<'_>, mode: NetworkMode, earlier: &Sandbox) -> Result<Check> {
    const TRIES: usize = 4;
    let name = format!("{mode:?}: NodePort range");

    let mut earlier = earlier.clone();
    for _ in 0..TRIES {
        let Some(address) = listener(&earlier) else {
            let why = "not tried, as the chart's proof.firewall.mode is never; kube-router, and so k3s, then leaves the \
                       range open. Listen on one of its ports on a node, and name that with --address";
            return Ok(Check::note(&name, why));
        };

        let status = prober.probe_in_mode(mode, include_str!("node_ports.py"), address.clone()).await?;
        if answer(&status)? {
            let remedy = "see the log of the DaemonSet sandboxrun-firewall on that node";
            return Ok(Check::fail(&name, format!("connected to {address}; {remedy}")));
        }
        match status.sandbox {
            Some(sandbox) if sandbox.node != earlier.node => earlier = sandbox,
            _ => return Ok(Check::pass(&name, format!("no connection to {address}"))),
        }
    }
    Ok(Check::note(&name, format!("each pod's proof found it closed, but {TRIES} runs each had another node")))
}

/// The proof lists the firewall's listener as the last of its TCP targets.
fn listener(sandbox: &Sandbox) -> Option<String> {
    let was_tried = sandbox.controls.iter().any(|control| control == Control::NodePortsUnreachable.as_str());
    let last = sandbox.probed.iter().rev().find_map(|target| target.strip_prefix("tcp://"));
    last.filter(|_| was_tried).map(str::to_owned)
}
