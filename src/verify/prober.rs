//! Submits probes, which are ordinary runs that try something and print what they saw as JSON.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use sandboxrun_api::{Network, NetworkMode, Reason, RunSpec, RunStatus};
use sandboxrun_client::{Client, new_name};
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

#[derive(clap::Args)]
pub struct ProbeOptions {
    /// The SandboxPolicy to test.
    #[arg(short, long, default_value = "default")]
    pub policy: String,
    /// A Python runtime of that policy.
    #[arg(short, long, default_value = "python")]
    pub runtime: String,
    /// Probes in this image, which must have Python and which that runtime must allow. Default: the runtime's.
    #[arg(long)]
    pub image: Option<String>,
    /// A TCP service of yours that is up and that code must not reach, such as the cloud's metadata service.
    #[arg(long = "address", value_name = "HOST:PORT", value_parser = parse_address)]
    pub addresses: Vec<String>,
    /// A name that resolves in the cluster and must not in a sandbox.
    #[arg(long = "dns-name", value_name = "NAME")]
    pub dns_names: Vec<String>,
    /// A DNS server that code must get no answer from, beside the cluster's own, which is always tried.
    #[arg(long = "dns-server", value_name = "ADDRESS")]
    pub dns_servers: Vec<IpAddr>,
}

fn parse_address(text: &str) -> Result<String, &'static str> {
    const EXPECTED: &str = "write it as HOST:PORT, with an IPv6 address in brackets";
    let (host, port) = text.rsplit_once(':').ok_or(EXPECTED)?;
    let is_host = host.is_ascii() && url::Host::parse(host).is_ok();
    let is_port = port.parse::<u16>().is_ok_and(|port| port > 0);

    if is_host && is_port { Ok(text.to_owned()) } else { Err(EXPECTED) }
}

/// A probe gave no answer. That counts as a finding, since nothing was shown to hold.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoAnswer(pub String);

pub struct Prober<'a> {
    pub client: Client,
    pub options: &'a ProbeOptions,
    pub stop: CancellationToken,
}

impl Prober<'_> {
    /// Runs a Python `script` with one `argument`, in the network `mode`.
    pub async fn probe_in_mode(&self, mode: NetworkMode, script: &str, argument: String) -> Result<RunStatus> {
        let network = Network { mode, allow: Vec::new() };
        self.probe(RunSpec { code: Some(script.to_owned()), args: vec![argument], network, ..RunSpec::default() }).await
    }

    /// Runs `spec` under the policy and runtime that are being tested.
    pub async fn probe(&self, spec: RunSpec) -> Result<RunStatus> {
        let spec = RunSpec {
            runtime: self.options.runtime.clone(),
            image: self.options.image.clone(),
            policy_name: Some(self.options.policy.clone()),
            outputs: Some(Vec::new()),
            ..spec
        };
        let run = self.client.submit(&new_name("verify"), spec).await?;
        let run = self.client.finish(run, self.stop.cancelled(), |_| {}).await?;

        let status = run.status.context("the run has no status")?;
        ensure!(!self.stop.is_cancelled(), "interrupted");
        let never_ran =
            matches!(status.known_reason(), Some(Reason::Denied | Reason::StartFailed | Reason::IsolationFailed));
        ensure!(!never_ran, NoAnswer(format!("{}: {}", status.reason, status.message)));
        Ok(status)
    }
}

/// Parses the JSON that a probe printed.
pub fn answer<T: DeserializeOwned>(status: &RunStatus) -> Result<T, NoAnswer> {
    serde_json::from_str(&status.stdout).map_err(|_| {
        let error =
            status.error.as_ref().map(|error| format!(" ({}: {})", error.kind, error.message)).unwrap_or_default();
        NoAnswer(format!("it ended as {} with no answer{error}: {}", status.reason, status.message))
    })
}
