//! `sandboxrun run`: submits one run, shows its output and exits with its status.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use sandboxrun_api::MAX_SPEC_BYTES;
use sandboxrun_client::{Client, Draft, Folder, Target, new_name, read_bounded};

use super::options::{Format, RunOptions};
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
    let session = args.target.client().await?;
    args.options.complete(&session, &mut draft).await?;
    if let (None, Some(extension)) = (&args.options.runtime, args.script.as_deref().and_then(Path::extension)) {
        draft.spec.runtime = runtime_for(&extension.to_string_lossy(), &session, draft.spec.policy()).await?;
    }
    let spec = session.pack(draft).await?;
    session.user().await?;

    // Up to here Ctrl-C may simply end the process. From here there is a run to cancel.
    let stop = interrupt::listen()?;
    let name = args.name.unwrap_or_else(|| new_name("run"));
    let run = session.submit(&name, spec).await?;
    if args.detach && !stop.is_cancelled() {
        crate::terminal::print(&name)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut progress =
        if args.output == Format::Json { Progress::without_output() } else { Progress::live_on_terminals() };
    let run = session.finish(run, stop.cancelled(), |run| progress.show(run)).await?;
    match args.output {
        Format::Json => {
            outcome::print_json(&run)?;
            outcome::unsaved(&run).into_iter().for_each(crate::terminal::note);
        }
        Format::Text => outcome::explain(&run, folder.is_some())?,
    }
    if let Some(folder) = &folder {
        session.save(&run, folder).await?;
    }
    progress.close()?;
    Ok(outcome::exit_status(&run).into())
}

impl Args {
    fn draft(&self) -> Result<Draft> {
        let mut draft = self.options.draft()?;
        let own_stdin = Path::new("-");
        if self.command {
            draft.spec.command = Some(self.arguments.clone());
        } else if let Some(code) = &self.code {
            (draft.code, draft.spec.args) = (Some(code.clone().into_bytes()), self.arguments.clone());
        } else {
            ensure!(
                self.script.is_some() || !std::io::stdin().is_terminal(),
                "give a script, -c CODE, or code on a pipe"
            );
            let script = self.script.as_deref().unwrap_or(own_stdin);
            let both = script == own_stdin && self.stdin.as_deref() == Some(own_stdin);
            ensure!(
                !both,
                "standard input cannot be both the script and its input; give the script as a file or with -c"
            );
            let code = read_bounded(script, MAX_SPEC_BYTES, "pass data with --file")?;
            ensure!(self.script.is_some() || !code.is_empty(), "give a script, -c CODE, or code on a pipe");
            (draft.code, draft.spec.args) = (Some(code), self.arguments.clone());
        }
        let stdin = self.stdin.as_deref().map(|path| read_bounded(path, MAX_SPEC_BYTES, "pass it with --file"));
        draft.stdin = stdin.transpose()?;
        Ok(draft)
    }
}

/// The chart's own name for the extension wins, if the policy has it or cannot be read.
async fn runtime_for(extension: &str, session: &Client, policy: &str) -> Result<String> {
    let extension = extension.to_ascii_lowercase();
    // Node tells a module from a script by its content.
    let family = if matches!(&*extension, "mjs" | "cjs") { "js" } else { &extension };
    let usual = [("py", "python"), ("sh", "bash"), ("bash", "bash"), ("js", "node"), ("ts", "typescript"), ("c", "c")];
    let usual = usual.into_iter().find(|(known, _)| *known == family).map(|(_, name)| name);
    let offered = match (session.policy_summary(policy).await, usual) {
        (Ok(offer), _) => offer,
        (Err(_), Some(name)) => return Ok(name.to_owned()),
        (Err(error), None) => {
            return Err(error.context(format!("no runtime is known for .{extension}; give --runtime")));
        }
    };
    let with = |extension| offered.runtimes.iter().find(|runtime| runtime.extension.eq_ignore_ascii_case(extension));
    let made_for_it = with(&extension).filter(|_| family != extension);
    let found = made_for_it
        .or_else(|| offered.runtimes.iter().find(|runtime| Some(&*runtime.name) == usual))
        .or_else(|| with(family));
    found.map(|runtime| runtime.name.clone()).with_context(|| {
        let names: Vec<_> = offered.runtimes.iter().map(|runtime| runtime.name.as_str()).collect();
        format!("policy {policy:?} has no runtime for .{extension}; give --runtime with one of {}", names.join(", "))
    })
}
