//! The commands that only read: `get`, `list`, `logs` and `runtimes`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use kube::ResourceExt;
use sandboxrun_api::SandboxRun;
use sandboxrun_client::{Folder, LimitsSummary, Target};

use super::options::Format;
use super::outcome::{self, print_json};
use super::progress::Progress;
use crate::terminal::{note, one_line, print, table};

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
    let session = args.target.client().await?;
    let run = session.get(&args.name).await?;
    if let Some(folder) = &args.out {
        let finished = run.status.as_ref().is_some_and(|status| status.phase.is_finished());
        anyhow::ensure!(finished, "run {:?} has not finished; `sandboxrun logs -f` waits for it", args.name);
        session.save(&run, &Folder::create(folder)?).await?;
        if let Some(failed) = run.status.as_ref().and_then(|status| status.failed_transfer()) {
            anyhow::bail!("{}", failed.message);
        }
    }
    if args.output == Format::Json {
        return print_json(&run);
    }
    print(&table(COLUMNS, [row(&run)]))?;
    let status = run.status.unwrap_or_default();
    let lost = status.failed_transfer().map(|failed| failed.message.clone()).filter(|lost| *lost != status.message);
    let error = status.error.map(|error| format!("{}: {}", error.kind, error.message));
    let lines = [status.message].into_iter().chain(lost).chain(error).chain(status.hints);
    for line in lines.filter(|line| !line.is_empty()) {
        print(&format!("\n{}", one_line(&line)))?;
    }
    if !status.files.is_empty() {
        let files = status.files.into_iter().map(|file| {
            let kind = file.skipped.map(|why| format!("skipped: {why}"));
            let kind = kind.or(file.preview_of.map(|original| format!("preview of {original}"))).or(file.media_type);
            [file.path, file.size.to_string(), kind.unwrap_or_default()]
        });
        print(&format!("\n{}", table(["FILE", "BYTES", "TYPE"], files)))?;
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct List {
    /// json prints each SandboxRun on a line of its own.
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    target: Target,
}

pub async fn list(args: List) -> Result<()> {
    let session = args.target.client().await?;
    if args.output == Format::Json {
        return session.each_run(|run| Ok(print(&crate::terminal::json(&serde_json::to_string(&run)?))?)).await;
    }
    let mut rows = Vec::new();
    let gather = |run: SandboxRun| {
        rows.push((run.creation_timestamp(), row(&run)));
        Ok(())
    };
    session.each_run(gather).await?;
    rows.sort();
    Ok(print(&table(COLUMNS, rows.into_iter().map(|(_, row)| row)))?)
}

const COLUMNS: [&str; 7] = ["NAME", "RUNTIME", "PHASE", "REASON", "EXIT", "AGE", "REQUESTER"];

fn row(run: &SandboxRun) -> [String; 7] {
    let status = run.status.as_ref();
    let age = run.creation_timestamp().map_or(0, |created| jiff::Timestamp::now().as_second() - created.0.as_second());
    let (unit, suffix) =
        [(86400, 'd'), (3600, 'h'), (60, 'm')].into_iter().find(|(unit, _)| age >= 2 * unit).unwrap_or((1, 's'));
    [
        run.name_any(),
        run.spec.runtime.clone(),
        format!("{:?}", status.map(|status| status.phase).unwrap_or_default()),
        status.map(|status| status.reason.clone()).unwrap_or_default(),
        status.and_then(|status| status.exit_code).map(|code| code.to_string()).unwrap_or_default(),
        format!("{}{suffix}", age.max(0) / unit),
        run.spec.requester.clone().unwrap_or_default(),
    ]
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
    let session = args.target.client().await?;
    let (run, mut progress) = (session.get(&args.name).await?, Progress::live());
    let status = if args.follow {
        let run = session.follow(run, |run| progress.show(run)).await?;
        outcome::explain(&run, false)?;
        outcome::exit_status(&run)
    } else {
        progress.show(&run);
        outcome::unsaved(&run).into_iter().for_each(note);
        0
    };
    progress.close()?;
    Ok(status.into())
}

#[derive(clap::Args)]
pub struct Runtimes {
    /// The SandboxPolicy to describe.
    #[arg(short, long, default_value = "default")]
    policy: String,
    /// How to print it.
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    target: Target,
}

pub async fn runtimes(args: Runtimes) -> Result<()> {
    let offer = args.target.client().await?.policy_summary(&args.policy).await?;
    if args.output == Format::Json {
        return print_json(&offer);
    }
    let runtimes = offer.runtimes.into_iter().map(|runtime| {
        let packages: Vec<_> = runtime.packages.into_iter().map(|package| package.name).collect();
        [runtime.name, format!(".{}", runtime.extension), runtime.installed.join(", "), packages.join(", ")]
    });
    print(&table(["RUNTIME", "EXTENSION", "INSTALLED", "WITH --package"], runtimes))?;
    let limits = [("default", offer.default_limits), ("max", offer.max_limits)].map(|(which, limits)| {
        let LimitsSummary { timeout_seconds, cpu, memory, processes, scratch_size, output_size } = limits;
        [which.to_owned(), format!("{timeout_seconds}s"), cpu, memory, processes.to_string(), scratch_size, output_size]
    });
    print(&format!("\n{}", table(["LIMITS", "TIMEOUT", "CPU", "MEMORY", "PROCESSES", "SCRATCH", "OUTPUT"], limits)))?;
    if !offer.min_memory.is_empty() {
        print(&format!("\nLeast memory: {}", offer.min_memory))?;
    }
    let modes: Vec<_> = offer.network_modes.iter().map(|mode| format!("{mode:?}")).collect();
    Ok(print(&format!("\nNetwork modes: {}", modes.join(", ")))?)
}
