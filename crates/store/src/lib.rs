//! `sandboxrun store-gateway`: the only part of the bundled store that the network reaches.
//!
//! SeaweedFS runs beside it on loopback, because it opens an administrative port on every address where it serves S3.
//! SeaweedFS frees space by copying a volume file, so the gateway also stops writes while there is still room to copy.

mod body;
mod gateway;
mod metrics;
mod refusal;
mod request;
mod seaweed;
mod server;
mod space;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::gateway::Gateway;
use crate::server::serve;

const S3_PORT: u16 = 8333;

#[derive(clap::Args)]
pub struct Args {
    /// The folder that SeaweedFS keeps its data in.
    #[arg(long)]
    data: PathBuf,
    /// How many bytes that folder may hold, if its disk has room for them.
    #[arg(long)]
    size: u64,
    /// The key that requests must be signed with.
    #[arg(long, env = "AWS_ACCESS_KEY_ID", hide_env_values = true)]
    access_key_id: String,
    /// Serves Prometheus metrics on this port.
    #[arg(long)]
    metrics_port: Option<u16>,
}

pub async fn run(args: Args, listen: impl AsyncFn(u16) -> io::Result<TcpListener>) -> anyhow::Result<()> {
    tracing_subscriber::fmt().json().flatten_event(true).with_target(false).with_max_level(tracing::Level::INFO).init();
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        result = start(args, listen) => result,
        _ = terminate.recv() => Ok(()),
    }
}

/// The S3 port opens last, so a store that is ready has its bucket and syncs every write.
async fn start(args: Args, listen: impl AsyncFn(u16) -> io::Result<TcpListener>) -> anyhow::Result<()> {
    let listen = async |port| listen(port).await.with_context(|| format!("cannot listen on port {port}"));
    let gateway = Arc::new(Gateway::new(args.access_key_id, space::Space::new(args.data, args.size)));
    gateway.space.measure().await.context("cannot measure --data")?;

    if let Some(port) = args.metrics_port {
        tokio::spawn(serve(listen(port).await?, gateway.clone(), metrics::answer));
    }
    gateway.seaweed.prepare().await;

    let listener = listen(S3_PORT).await?;
    tracing::info!("ready");
    tokio::join!(serve(listener, gateway.clone(), Gateway::answer), gateway.reclaim_space());
    Ok(())
}
