//! `sandboxrun run`: submits one run, shows its output and exits with its status.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use sandboxrun_api::MAX_SPEC_BYTES;
use sandboxrun_client::{Folder, RunDraft, Target, new_name, read_bounded};

use super::format::{Format, print_json};
use super::options::RunOptions;
use super::progress::Progress;
use super::{default_runtime, outcome};
use crate::interrupt;

#[derive(clap::Args)]
#[command(after_help = outcome::EXIT_STATUSES)]
pub struct Args {
    /// The script. Without it, or as -, the script is read from standard input.
    #[arg(group = "source")]
    script: Option<PathBuf>,
    /// The script, as text.
    #[arg(short, long, group = "source", allow_hyphen_values = true)]
    code: Option<String>,
    /// Runs what follows -- as a program and its arguments, with no script.
    #[arg(long, group = "source", requires = "arguments")]
    command: bool,
    /// Arguments for the script.
    #[arg(last = true)]
    arguments: Vec<String>,
    /// A file for the code's standard input; - passes on your own.
    #[arg(long, value_name = "FILE")]
    stdin: Option<PathBuf>,
    /// Saves the files that the code wrote in this folder, replacing any of the same name.
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// json prints the finished SandboxRun in place of its output.
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// Names the run. While it exists, the same command gives its result again and runs nothing.
    #[arg(long)]
    name: Option<String>,
    /// Prints the run's name and leaves it running.
    #[arg(short, long, conflicts_with_all = ["out", "output"])]
    detach: bool,
    #[command(flatten)]
    options: RunOptions,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let mut draft = args.draft()?;
    let folder = args.out.as_deref().map(Folder::create).transpose()?;

    let client = args.options.client(&args.target).await?;
    let workspace = args.options.complete(&client, &mut draft).await?;
    if draft.spec.runtime.is_empty() {
        let extension = args.script.as_deref().and_then(Path::extension).map(|extension| extension.to_string_lossy());
        draft.spec.runtime =
            default_runtime::choose(&client, &draft.spec, workspace.as_ref(), extension.as_deref()).await?;
    }
    let spec = client.pack(draft).await?;
    client.user().await?;

    // Until now Ctrl-C could simply end the process. From now on there is a run, which it must cancel.
    let stop = interrupt::listen()?;
    let name = args.name.unwrap_or_else(|| new_name("run"));
    let run = client.submit(&name, spec).await?;
    if args.detach && !stop.is_cancelled() {
        crate::terminal::print(&name)?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut progress =
        if args.output == Format::Json { Progress::without_output() } else { Progress::live_on_terminals() };
    let run = client.finish(run, stop.cancelled(), |run| progress.show(run)).await?;

    match args.output {
        Format::Json => {
            print_json(&run)?;
            outcome::note_if_unsaved(&run);
        }
        Format::Text => outcome::explain(&run, folder.is_some())?,
    }
    if let Some(folder) = &folder {
        client.save(&run, folder).await?;
    }
    progress.close()?;
    Ok(outcome::exit_status(&run).into())
}

impl Args {
    fn draft(&self) -> Result<RunDraft> {
        let mut draft = self.options.draft()?;
        if self.command {
            draft.spec.command = Some(self.arguments.clone());
        } else {
            draft.code = Some(self.read_code()?);
            draft.spec.args.clone_from(&self.arguments);
        }

        if let Some(path) = &self.stdin {
            draft.stdin = Some(read_bounded(path, MAX_SPEC_BYTES, "pass it with --file")?);
        }
        Ok(draft)
    }

    fn read_code(&self) -> Result<Vec<u8>> {
        const NO_CODE: &str = "give a script, -c CODE, or code on a pipe";
        if let Some(code) = &self.code {
            return Ok(code.clone().into_bytes());
        }
        ensure!(self.script.is_some() || !std::io::stdin().is_terminal(), NO_CODE);

        let own_stdin = Path::new("-");
        let script = self.script.as_deref().unwrap_or(own_stdin);
        ensure!(
            script != own_stdin || self.stdin.as_deref() != Some(own_stdin),
            "standard input cannot be both the script and its input; give the script as a file or with -c"
        );

        let code = read_bounded(script, MAX_SPEC_BYTES, "pass data with --file")?;
        ensure!(self.script.is_some() || !code.is_empty(), NO_CODE);
        Ok(code)
    }
}
