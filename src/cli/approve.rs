//! `sandboxrun approve`: shows a waiting run to a person, and approves exactly that run.

use std::io::{BufWriter, Write};

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use sandboxrun_api::Reason;
use sandboxrun_client::Target;

use super::review::{self, Readability};
use crate::terminal::print;

#[derive(clap::Args)]
pub struct Args {
    /// The run's name.
    name: String,
    /// Approves without asking.
    #[arg(short, long)]
    yes: bool,
    /// Approves even a run whose code cannot be shown as it will run. Read it by other means first.
    #[arg(long)]
    allow_unreadable: bool,
    /// Refuses unless the run has this UID, as when it was read earlier or elsewhere.
    #[arg(long)]
    uid: Option<String>,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.target.connect().await?;
    let name = &args.name;
    let run = client.get(name).await?;

    ensure!(
        args.uid.is_none() || args.uid == run.uid(),
        "run {name:?} has another UID, so it is not the one that was read"
    );
    if let Some(approver) = &run.spec.approved_by {
        bail!("run {name:?} was already approved by {approver:?}");
    }
    if let Some(status) = run.status.as_ref().filter(|status| status.known_reason() != Some(Reason::AwaitingApproval)) {
        bail!("run {name:?} is {}, not AwaitingApproval", status.reason);
    }

    let readability = review::show(&client, &run, BufWriter::new(std::io::stdout())).await.context("not approved")?;
    ensure!(
        readability == Readability::Readable || args.allow_unreadable,
        "not approved: the run can do what is not shown, as the lines with UNREADABLE say; `sandboxrun cancel {name}` \
         rejects it, and --allow-unreadable approves it all the same"
    );
    ensure!(args.yes || ask()?, "not approved; `sandboxrun cancel {name}` rejects the run");

    client.approve(&run).await?;
    Ok(print(&format!("{name} approved"))?)
}

fn ask() -> std::io::Result<bool> {
    write!(std::io::stderr(), "Run this? [y/N] ")?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes"))
}
