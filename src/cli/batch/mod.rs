//! `sandboxrun batch`: many runs from JSON Lines, a few at a time, with the results in the same order.

mod file;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use indicatif::{ProgressBar, ProgressStyle};
use sandboxrun_api::{Reason, SandboxRun};
use sandboxrun_client::{Client, Input, RunDraft, Target, new_name};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use self::file::{BatchFile, BatchLine};
use super::default_runtime;
use super::options::RunOptions;
use super::outcome::{FAILED, exit_status, unsaved};
use crate::interrupt::{self, CANCELLED};
use crate::terminal;

/// Limit: The results of `batch` that wait for a slower run before them. No run starts while they take more.
const MAX_WAITING_BYTES: usize = 32 << 20;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 if every run completed, 1 if code failed or was denied, 125 if the platform \
                        or this command failed, 130 after Ctrl-C.")]
pub struct Args {
    /// One run's spec on each line, with an optional id that is given back. The options below fill in what a line
    /// leaves out. - is standard input.
    #[arg(value_name = "FILE", default_value = "-")]
    input: PathBuf,
    /// How many runs exist unfinished at once.
    #[arg(short, long, value_name = "COUNT", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: u16,
    #[command(flatten)]
    options: RunOptions,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let mut file = BatchFile::open(&args.input)?;
    let mut shared = args.options.draft()?;
    let client = args.options.client(&args.target).await?;
    args.options.complete(&client, &mut shared).await?;
    let count = file.check(&shared.spec)?;
    client.user().await?;

    let stop = interrupt::listen()?;
    let mut lines = file.lines(&shared.spec)?.enumerate();
    let mut running = FuturesUnordered::new();
    let mut output = Output::new(count)?;
    // After a failure of this command no run starts, but those that have started are still awaited.
    let mut failure = None;

    loop {
        while failure.is_none()
            && running.len() < args.jobs.into()
            && output.waiting_bytes <= MAX_WAITING_BYTES
            && let Some((index, line)) = lines.next()
        {
            match line {
                Ok(line) => {
                    running.push(run_line(&client, line, &shared.inputs, &stop).map(move |result| (index, result)));
                }
                Err(error) => failure = Some(error.context("the batch file changed while it ran")),
            }
        }

        let Some((index, result)) = running.next().await else { break };
        output.add(index, &result);
        if let Err(error) = output.print_ready() {
            stop.cancel();
            failure.get_or_insert(error.into());
        }
    }

    output.bar.finish_and_clear();
    if let Some(error) = failure {
        return Err(error);
    }
    Ok(if stop.is_cancelled() { CANCELLED } else { output.exit_status }.into())
}

/// What became of one line of the file.
struct LineResult {
    json: Value,
    /// The batch exits with the highest of these.
    exit_status: u8,
}

/// Prints results in the order of their lines. A result waits here for slower ones before it, so that one slow run
/// does not stop others from starting.
struct Output {
    bar: ProgressBar,
    waiting: BTreeMap<usize, String>,
    waiting_bytes: usize,
    next_index: usize,
    failed: u64,
    exit_status: u8,
}

impl Output {
    fn new(count: u64) -> Result<Self> {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} runs, {msg} failed, {eta} left")?;
        let bar = ProgressBar::new(count).with_style(style).with_message("0");
        Ok(Self { bar, waiting: BTreeMap::new(), waiting_bytes: 0, next_index: 0, failed: 0, exit_status: 0 })
    }

    fn add(&mut self, index: usize, result: &LineResult) {
        self.exit_status = self.exit_status.max(result.exit_status);
        if result.exit_status != 0 {
            self.failed += 1;
        }
        self.bar.set_message(self.failed.to_string());
        self.bar.inc(1);

        let text = result.json.to_string();
        self.waiting_bytes += text.len();
        self.waiting.insert(index, text);
    }

    fn print_ready(&mut self) -> std::io::Result<()> {
        while let Some(text) = self.waiting.remove(&self.next_index) {
            self.next_index += 1;
            self.waiting_bytes -= text.len();
            self.bar.suspend(|| terminal::print(&terminal::json(&text)))?;
        }
        Ok(())
    }
}

async fn run_line(client: &Client, line: BatchLine, shared_inputs: &[Input], stop: &CancellationToken) -> LineResult {
    let BatchLine { number, id, mut draft } = line;
    draft.inputs.extend_from_slice(shared_inputs);
    let mut json = json!({"line": number});
    if let Some(id) = id {
        json["id"] = id;
    }

    let finished = async {
        let name = new_name("batch");
        let run = submit(client, &name, draft, stop).await?;
        json["name"] = name.into();
        client.finish(run, stop.cancelled(), |_| {}).await
    };

    match finished.await {
        Ok(run) => {
            json["status"] = json!(run.status);
            if let Some(why) = unsaved(&run) {
                terminal::note(&format!("line {number}: {why}"));
            }
            LineResult { json, exit_status: batch_exit_status(&run) }
        }
        Err(error) => {
            json["error"] = format!("{error:#}").into();
            LineResult { json, exit_status: FAILED }
        }
    }
}

async fn submit(client: &Client, name: &str, mut draft: RunDraft, stop: &CancellationToken) -> Result<SandboxRun> {
    let pack = async {
        if draft.spec.runtime.is_empty() {
            draft.spec.runtime = default_runtime::choose(client, &draft.spec, None, None).await?;
        }
        client.pack(draft).await
    };
    let packed = stop.run_until_cancelled(Box::pin(pack)).await.context("cancelled before it was submitted")?;
    client.submit(name, packed?).await
}

/// Code can exit with [`FAILED`] itself, which must not be taken for a failure of the platform.
fn batch_exit_status(run: &SandboxRun) -> u8 {
    let is_from_code = run
        .status
        .as_ref()
        .is_some_and(|status| status.known_reason() == Some(Reason::NonZeroExit) && status.failed_transfer().is_none());
    match exit_status(run) {
        0 => 0,
        FAILED if !is_from_code => FAILED,
        _ => 1,
    }
}
