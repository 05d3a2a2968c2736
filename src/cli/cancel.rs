//! `sandboxrun cancel`: ends runs, or rejects those that wait for approval.

use anyhow::{Result, ensure};
use sandboxrun_client::{Client, Target};

use crate::terminal::{note, print};

#[derive(clap::Args)]
pub struct Args {
    /// The runs' names.
    #[arg(required = true)]
    names: Vec<String>,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.target.client().await?;

    let mut failed = 0;
    for name in &args.names {
        match cancel(&client, name).await {
            Ok(line) => print(&line)?,
            Err(error) => {
                note(&format!("{error:#}"));
                failed += 1;
            }
        }
    }

    ensure!(failed == 0, "{failed} of {} runs could not be cancelled", args.names.len());
    Ok(())
}

/// Returns the line to print.
async fn cancel(client: &Client, name: &str) -> Result<String> {
    let run = client.get(name).await?;
    if let Some(status) = &run.status
        && status.phase.is_finished()
    {
        return Ok(format!("{name} had already ended as {}", status.reason));
    }

    client.cancel(&run).await?;
    Ok(format!("{name} cancelled"))
}
