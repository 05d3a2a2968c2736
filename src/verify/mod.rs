//! `sandboxrun verify`: ordinary runs that try what hostile code would, with no more rights than an agent has.

mod ceilings;
mod dns;
mod node_ports;
mod survey;

use std::net::IpAddr;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use sandboxrun_api::{Reason, RunSpec, RunStatus};
use sandboxrun_client::{Client, PolicySummary, Target, new_name};
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use crate::checklist::{self, Check, Layout};
use crate::interrupt;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 if nothing was found, 1 on any finding, 125 if the checks could not be made.")]
pub struct Args {
    /// The SandboxPolicy to test.
    #[arg(short, long, default_value = "default")]
    policy: String,
    /// A Python runtime of that policy.
    #[arg(short, long, default_value = "python")]
    runtime: String,
    /// A TCP service of yours that is up and that code must not reach, such as the cloud's metadata service.
    #[arg(long = "address", value_name = "HOST:PORT", value_parser = address)]
    addresses: Vec<String>,
    /// A name that resolves in the cluster and must not in a sandbox.
    #[arg(long = "dns-name", value_name = "NAME")]
    dns_names: Vec<String>,
    /// A DNS server that code must get no answer from, beside the cluster's own, which is always tried.
    #[arg(long = "dns-server", value_name = "ADDRESS")]
    dns_servers: Vec<IpAddr>,
    /// How to print the checks.
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Layout,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let session = args.target.connect().await?;
    let (policy, name) = (session.policy(&args.policy).await?.spec, &args.policy);
    let python = policy.runtime(&args.runtime).is_some_and(sandboxrun_api::Runtime::is_python);
    ensure!(python, "policy {name:?} has no Python runtime named {:?}; choose one with --runtime", args.runtime);
    ensure!(
        !policy.approval.required,
        "every probe would wait for approval; verify a copy of policy {name:?} without it"
    );
    let prober = Prober { session, args: &args, stop: interrupt::listen()? };

    let mut checks = Vec::new();
    let everything = async {
        survey::all(&prober, &PolicySummary::of(&policy).network_modes, &mut checks).await?;
        ceilings::all(&prober, &policy, &mut checks).await
    };
    match everything.await {
        Ok(()) => {}
        // The later probes would only say the same, and each might wait as long.
        Err(error) if error.is::<Unusable>() => checks.push(Check::fail("probe", format!("{error:#}"))),
        Err(error) => return Err(error),
    }
    checklist::report(&checks, args.output)
}

/// A probe that gave no answer. That is a finding, since nothing was shown to hold.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unusable(String);

struct Prober<'a> {
    session: Client,
    args: &'a Args,
    stop: CancellationToken,
}

impl Prober<'_> {
    /// Runs `spec` under the policy and runtime being tested.
    async fn probe(&self, spec: RunSpec) -> Result<RunStatus> {
        let (runtime, policy_name) = (self.args.runtime.clone(), Some(self.args.policy.clone()));
        let spec = RunSpec { runtime, policy_name, outputs: Some(Vec::new()), ..spec };
        let run = self.session.submit(&new_name("verify"), spec).await?;
        let status =
            self.session.finish(run, self.stop.cancelled(), |_| {}).await?.status.context("the run has no status")?;
        ensure!(!self.stop.is_cancelled(), "interrupted");
        let never_ran =
            matches!(status.known_reason(), Some(Reason::Denied | Reason::StartFailed | Reason::IsolationFailed));
        ensure!(!never_ran, Unusable(format!("{}: {}", status.reason, status.message)));
        Ok(status)
    }
}

/// The JSON that a probe printed.
fn answer<T: DeserializeOwned>(status: &RunStatus) -> Result<T, Unusable> {
    serde_json::from_str(&status.stdout).map_err(|_| {
        let error =
            status.error.as_ref().map(|error| format!(" ({}: {})", error.kind, error.message)).unwrap_or_default();
        Unusable(format!("it ended as {} with no answer{error}: {}", status.reason, status.message))
    })
}

fn address(text: &str) -> Result<String, &'static str> {
    let named =
        |(host, port): (&str, &str)| url::Host::parse(host).is_ok() && port.parse::<u16>().is_ok_and(|port| port > 0);
    let valid = text.is_ascii() && text.rsplit_once(':').is_some_and(named);
    valid.then(|| text.to_owned()).ok_or("write it as HOST:PORT, with an IPv6 address in brackets")
}
