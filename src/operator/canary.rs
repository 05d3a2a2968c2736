//! `sandboxrun canary`: a port that a sandbox must not be able to reach. It accepts, and hangs up.

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The TCP port to listen on.
    #[arg(long, default_value_t = 8080)]
    port: u16,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let listener = super::listen::on_port(args.port).await.context("cannot listen on --port")?;
    let mut terminate = signal(SignalKind::terminate())?;
    loop {
        tokio::select! {
            _ = listener.accept() => {}
            _ = terminate.recv() => return Ok(()),
        }
    }
}
