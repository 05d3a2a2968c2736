//! `sandboxrun approve` and `sandboxrun cancel`: a person's yes and no.

use std::io::{BufWriter, Write};

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use sandboxrun_api::Reason;
use sandboxrun_client::Target;

use super::review::{self, Verdict};
use crate::terminal::{note, print};

#[derive(clap::Args)]
pub struct Approve {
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

pub async fn approve(args: Approve) -> Result<()> {
    let session = args.target.connect().await?;
    let (run, name) = (session.get(&args.name).await?, &args.name);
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
    let verdict = review::show(&session, &run, BufWriter::new(std::io::stdout())).await.context("not approved")?;
    ensure!(
        verdict == Verdict::Readable || args.allow_unreadable,
        "not approved: the run can do what is not shown, as the lines with UNREADABLE say; `sandboxrun cancel {name}` \
         rejects it, and --allow-unreadable approves it all the same"
    );
    if !args.yes {
        write!(std::io::stderr(), "Run this? [y/N] ")?;
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer)?;
        let agreed = matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes");
        ensure!(agreed, "not approved; `sandboxrun cancel {name}` rejects the run");
    }
    session.approve(&run).await?;
    Ok(print(&format!("{name} approved"))?)
}

#[derive(clap::Args)]
pub struct Cancel {
    /// The runs' names.
    #[arg(required = true)]
    names: Vec<String>,
    #[command(flatten)]
    target: Target,
}

pub async fn cancel(args: Cancel) -> Result<()> {
    let session = args.target.client().await?;
    let mut failed = 0;
    for name in &args.names {
        let cancelled = async {
            let run = session.get(name).await?;
            match run.status.as_ref().filter(|status| status.phase.is_finished()) {
                Some(status) => Ok(format!("{name} had already ended as {}", status.reason)),
                None => session.cancel(&run).await.map(|()| format!("{name} cancelled")),
            }
        };
        match cancelled.await {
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
