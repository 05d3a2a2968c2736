//! The egress proxy: the only thing that a run in mode Proxy can reach. This crate also has the node firewall.

mod firewall;
// These modules decide, and do no I/O.
mod address;
mod decide;
mod headers;
mod hello;
mod path;
mod refusal;
mod target;
// These modules keep track of the runs.
mod limiter;
mod pods;
mod record;
mod run;
mod runs;
mod secrets;
// These modules use sockets.
mod connection;
mod control;
mod dial;
mod forward;
mod metered;
mod proxy;
mod relay;
mod server;
#[cfg(test)]
mod tests;
mod tls;
mod tunnel;
mod upstream;

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use ipnet::IpNet;
use kube::Api;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sandboxrun_api::egress::{CONTROL_PORT, PROXY_PORT};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio::time::timeout;

use self::proxy::Proxy;

/// Open connections may go on this long after the proxy is told to stop. The pod's grace period is longer.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The namespace of the sandbox pods.
    #[arg(long, default_value = "sandboxrun-pods")]
    sandbox_namespace: String,
    /// A pod, Service or node range. Only a rule that names it, or a part of it, reaches it. May be repeated.
    #[arg(long = "cluster-range", value_name = "CIDR", required = true)]
    cluster_ranges: Vec<IpNet>,
    /// A range that no rule can open. May be repeated.
    #[arg(long = "blocked-range", value_name = "CIDR")]
    blocked_ranges: Vec<IpNet>,
    #[command(flatten)]
    upstream: upstream::UpstreamProxy,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Runs the firewall that closes a node's NodePort range to the sandboxes on it.
    Firewall(firewall::Args),
}

/// `listen` opens a port on every address.
pub async fn run(args: Args, listen: impl AsyncFn(u16) -> io::Result<TcpListener>) -> anyhow::Result<()> {
    // The level is fixed, because at a lower one libraries log what they send, which includes credentials.
    tracing_subscriber::fmt().json().flatten_event(true).with_target(false).with_max_level(tracing::Level::INFO).init();
    if let Some(Command::Firewall(args)) = args.command {
        return firewall::run(args, listen).await;
    }

    // Some container runtimes allow only 1024 open files at first, and a busy tunnel takes six.
    let files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files })
        .context("cannot raise the limit on open files")?;

    let client = kube::Client::try_default().await.context("the proxy needs a cluster to watch")?;
    let filter = address::AddressFilter::new(&args.cluster_ranges, &args.blocked_ranges);
    let proxy = Proxy::new(client.clone(), filter, args.upstream);

    // No port opens before the watch has listed every pod, so a proxy that is ready knows every run.
    let listed = Notify::new();
    tokio::select! {
        () = pods::follow(Api::namespaced(client, &args.sandbox_namespace), &proxy.runs, &listed) => {
            anyhow::bail!("the watch of the sandbox pods ended")
        }
        served = async { listed.notified().await; serve(&proxy, listen).await } => served,
    }
}

async fn serve(proxy: &Arc<Proxy>, listen: impl AsyncFn(u16) -> io::Result<TcpListener>) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let listen = async |port| listen(port).await.with_context(|| format!("cannot listen on port {port}"));
    let sandboxes = listen(PROXY_PORT).await?;
    // The control port answers the readiness probe, so it opens last.
    tokio::spawn(control::serve(proxy.clone(), listen(CONTROL_PORT).await?));
    tracing::info!("ready");

    tokio::select! {
        () = server::serve(proxy.clone(), sandboxes) => {}
        _ = terminate.recv() => {}
    }

    if timeout(DRAIN_TIMEOUT, proxy.connections.all_closed()).await.is_err() {
        // The remaining connections are cut. The short wait lets each write its line in the log.
        proxy.runs.end_all_but(&HashSet::new());
        let _ = timeout(Duration::from_secs(2), proxy.connections.all_closed()).await;
    }
    Ok(())
}
