//! `sandboxrun run`: submits one run, shows its output and exits with its status.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use sandboxrun_api::MAX_SPEC_BYTES;
use sandboxrun_client::{Client, Folder, RunDraft, Target, new_name, read_bounded};

use super::format::{Format, print_json};
use super::options::RunOptions;
use super::outcome;
use super::progress::Progress;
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

    let client = args.target.client().await?;
    args.options.complete(&client, &mut draft).await?;
    if args.options.runtime.is_none()
        && let Some(extension) = args.script.as_deref().and_then(Path::extension)
    {
        draft.spec.runtime = runtime_for(&extension.to_string_lossy(), &client, draft.spec.policy()).await?;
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

/// Chooses the runtime for a script. If several have its extension, the one with the usual name is preferred. That name
/// is also used if the policy cannot be read.
async fn runtime_for(extension: &str, client: &Client, policy: &str) -> Result<String> {
    let extension = extension.to_ascii_lowercase();
    // Node tells a module from a script by its content, so a runtime for .js can run both.
    let base_extension = if matches!(&*extension, "mjs" | "cjs") { "js" } else { &extension };
    let usual_name = usual_runtime(base_extension);

    let runtimes = match (client.policy_summary(policy).await, usual_name) {
        (Ok(summary), _) => summary.runtimes,
        (Err(_), Some(name)) => return Ok(name.to_owned()),
        (Err(error), None) => {
            return Err(error.context(format!("no runtime is known for .{extension}; give --runtime")));
        }
    };

    let by_extension = |wanted| runtimes.iter().find(|runtime| runtime.extension.eq_ignore_ascii_case(wanted));
    let for_this_variant = by_extension(&extension).filter(|_| base_extension != extension);
    let by_name = runtimes.iter().find(|runtime| Some(&*runtime.name) == usual_name);
    if let Some(runtime) = for_this_variant.or(by_name).or(by_extension(base_extension)) {
        return Ok(runtime.name.clone());
    }

    let names: Vec<_> = runtimes.iter().map(|runtime| runtime.name.as_str()).collect();
    bail!("policy {policy:?} has no runtime for .{extension}; give --runtime with one of {}", names.join(", "))
}

fn usual_runtime(extension: &str) -> Option<&'static str> {
    match extension {
        "py" => Some("python"),
        "sh" | "bash" => Some("bash"),
        "js" => Some("node"),
        "ts" => Some("typescript"),
        "c" => Some("c"),
        _ => None,
    }
}
