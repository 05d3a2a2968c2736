//! `sandboxrun batch`: many runs from JSON Lines, a few at a time, with the results in the same order.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use indicatif::{ProgressBar, ProgressStyle};
use sandboxrun_api::Reason;
use sandboxrun_client::{Client, Input, Target, new_name};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::batch_file::{BatchFile, Job};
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
    let session = args.target.client().await?;
    args.options.complete(&session, &mut shared).await?;
    let count = file.check(&shared.spec)?;
    session.user().await?;

    let stop = interrupt::listen()?;
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} runs, {msg} failed, {eta} left")?;
    let bar = ProgressBar::new(count).with_style(style).with_message("0");
    let (mut jobs, mut running, mut results) =
        (file.jobs(&shared.spec)?.enumerate(), FuturesUnordered::new(), InOrder::default());
    let (mut worst, mut failed, mut sound) = (0, 0_u64, Ok(()));
    loop {
        while sound.is_ok()
            && running.len() < args.jobs.into()
            && results.bytes <= MAX_WAITING_BYTES
            && let Some((at, job)) = jobs.next()
        {
            match job {
                Ok(job) => running.push(attempt(&session, job, &shared.inputs, &stop).map(move |done| (at, done))),
                Err(error) => sound = Err(error.context("the batch file changed while it ran")),
            }
        }
        let Some((at, (line, status))) = running.next().await else { break };
        worst = worst.max(status);
        failed += u64::from(status != 0);
        bar.set_message(failed.to_string());
        bar.inc(1);
        results.insert(at, line.to_string());
        while let Some(line) = results.pop() {
            if let Err(error) = bar.suspend(|| terminal::print(&terminal::json(&line))) {
                stop.cancel();
                sound = sound.and(Err(error.into()));
            }
        }
    }
    bar.finish_and_clear();
    sound?;
    Ok(if stop.is_cancelled() { CANCELLED } else { worst }.into())
}

/// Results wait here for slower ones before them, so that one slow run does not stop others from starting.
#[derive(Default)]
struct InOrder {
    waiting: BTreeMap<usize, String>,
    next: usize,
    bytes: usize,
}

impl InOrder {
    fn insert(&mut self, at: usize, line: String) {
        self.bytes += line.len();
        self.waiting.insert(at, line);
    }

    fn pop(&mut self) -> Option<String> {
        let line = self.waiting.remove(&self.next)?;
        (self.next, self.bytes) = (self.next + 1, self.bytes - line.len());
        Some(line)
    }
}

/// The job's line of output, and its share of the exit status.
async fn attempt(session: &Client, job: Job, inputs: &[Input], stop: &CancellationToken) -> (Value, u8) {
    let Job { line, id, mut draft } = job;
    let mut result = json!({"line": line});
    if let Some(id) = id {
        result["id"] = id;
    }
    draft.inputs.extend_from_slice(inputs);
    let finished = async {
        let packed = stop.run_until_cancelled(session.pack(draft)).await;
        let (name, spec) =
            (new_name("batch"), packed.ok_or_else(|| anyhow::anyhow!("cancelled before it was submitted"))??);
        let run = session.submit(&name, spec).await?;
        result["name"] = name.into();
        session.finish(run, stop.cancelled(), |_| {}).await
    };
    match finished.await {
        Ok(run) => {
            result["status"] = json!(run.status);
            if let Some(why) = unsaved(&run) {
                terminal::note(&format!("line {line}: {why}"));
            }
            let exited = run.status.as_ref().is_some_and(|status| {
                status.known_reason() == Some(Reason::NonZeroExit) && status.failed_transfer().is_none()
            });
            let status = exit_status(&run);
            (result, if status == FAILED && !exited { FAILED } else { status.min(1) })
        }
        Err(error) => {
            result["error"] = format!("{error:#}").into();
            (result, FAILED)
        }
    }
}
