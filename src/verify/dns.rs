//! Sends real queries from the code itself, in a mode that has sockets.

use std::net::SocketAddr;

use anyhow::Result;
use sandboxrun_api::{NetworkMode, Sandbox};
use serde_json::json;

use super::prober::{Prober, answer};
use crate::checklist::Check;

/// `earlier` is a sandbox of the same mode. Its proof found the cluster's DNS, which an agent has no right to look up.
pub async fn check(prober: &Prober<'_>, mode: NetworkMode, earlier: &Sandbox) -> Result<Check> {
    let name = format!("{mode:?}: DNS");
    let proven = earlier.probed.iter().filter_map(|target| target.strip_prefix("udp://")).map(str::to_owned);
    let named = prober.options.dns_servers.iter().map(|server| SocketAddr::new(*server, 53).to_string());
    let servers: Vec<String> = proven.chain(named).collect();
    if servers.is_empty() {
        return Ok(Check::note(&name, "not tried: the controller knows of no DNS server; give one with --dns-server"));
    }

    let argument = json!({"servers": servers, "names": prober.options.dns_names}).to_string();
    let status = prober.probe_in_mode(mode, include_str!("dns.py"), argument).await?;
    let answering: Vec<String> = answer(&status)?;

    let findings: Vec<_> = answering.iter().map(|server| format!("{server} answered")).collect();
    Ok(Check::of_findings(
        &name,
        &findings,
        format!("no answer from {}", servers.join(", ")),
        "code can send data out in its queries, so exempt the sandbox namespace from the rule that allows DNS",
    ))
}
