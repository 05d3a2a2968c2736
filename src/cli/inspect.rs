//! The commands that show one run: `get` and `logs`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use sandboxrun_api::{OutputFile, RunStatus};
use sandboxrun_client::{Folder, Target};

use super::format::{Format, print_json};
use super::list::{COLUMNS, row};
use super::outcome;
use super::progress::Progress;
use crate::terminal::{one_line, print, table};

#[derive(clap::Args)]
pub struct Get {
    /// The run's name.
    name: String,
    /// Saves the files that the code wrote in this folder, replacing any of the same name.
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// json prints the whole SandboxRun.
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    target: Target,
}

pub async fn get(args: Get) -> Result<()> {
    let client = args.target.client().await?;
    let run = client.get(&args.name).await?;

    if let Some(folder) = &args.out {
        anyhow::ensure!(run.is_finished(), "run {:?} has not finished; `sandboxrun logs -f` waits for it", args.name);
        client.save(&run, &Folder::create(folder)?).await?;
        if let Some(failed) = run.status.as_ref().and_then(|status| status.failed_transfer()) {
            anyhow::bail!("{}", failed.message);
        }
    }
    if args.output == Format::Json {
        return print_json(&run);
    }

    print(&table(COLUMNS, [row(&run)]))?;
    let status = run.status.unwrap_or_default();
    for message in messages(&status) {
        print(&format!("\n{}", one_line(&message)))?;
    }
    if !status.files.is_empty() {
        print(&format!("\n{}", table(["FILE", "BYTES", "TYPE"], status.files.into_iter().map(file_row))))?;
    }
    Ok(())
}

fn messages(status: &RunStatus) -> Vec<String> {
    let mut messages = vec![status.message.clone()];
    if let Some(failed) = status.failed_transfer()
        && failed.message != status.message
    {
        messages.push(failed.message.clone());
    }
    if let Some(error) = &status.error {
        messages.push(format!("{}: {}", error.kind, error.message));
    }
    messages.extend_from_slice(&status.hints);
    if let Some(first) = status.calls.first() {
        let count = status.calls.len();
        messages.push(format!("calls in status.calls: {count}; the first is {}, to {}", first.id, first.tool));
    }

    messages.retain(|message| !message.is_empty());
    messages
}

fn file_row(file: OutputFile) -> [String; 3] {
    let kind = match (file.skipped, file.preview_of) {
        (Some(why), _) => format!("skipped: {why}"),
        (None, Some(original)) => format!("preview of {original}"),
        (None, None) => file.media_type.unwrap_or_default(),
    };
    [file.path, file.size.to_string(), kind]
}

#[derive(clap::Args)]
pub struct Logs {
    /// The run's name.
    name: String,
    /// Goes on until the run ends, and exits with its status as `run` does. Ctrl-C leaves the run alone.
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn logs(args: Logs) -> Result<ExitCode> {
    let client = args.target.client().await?;
    let run = client.get(&args.name).await?;
    let mut progress = Progress::live();

    let status = if args.follow {
        let run = client.follow(run, |run| progress.show(run)).await?;
        outcome::explain(&run, false)?;
        outcome::exit_status(&run)
    } else {
        progress.show(&run);
        outcome::note_if_unsaved(&run);
        0
    };

    progress.close()?;
    Ok(status.into())
}
