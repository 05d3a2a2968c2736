//! `sandboxrun verify`: ordinary runs that try what hostile code would, with no more rights than an agent has.

mod ceilings;
mod dns;
mod node_ports;
mod prober;
mod survey;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use sandboxrun_api::Runtime;
use sandboxrun_client::{PolicySummary, Target};

use self::prober::{NoAnswer, ProbeOptions, Prober};
use crate::checklist::{self, Check, ChecklistFormat};
use crate::interrupt;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 if nothing was found, 1 on any finding, 125 if the checks could not be made.")]
pub struct Args {
    #[command(flatten)]
    options: ProbeOptions,
    /// How to print the checks.
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: ChecklistFormat,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let ProbeOptions { policy: name, runtime, image, .. } = &args.options;
    let client = args.target.connect().await?;
    let policy = client.policy(name).await?.spec;
    let is_python = policy.runtime(runtime).is_some_and(Runtime::is_python);
    ensure!(is_python, "policy {name:?} has no Python runtime named {runtime:?}; choose one with --runtime");
    let has_image = image.is_some() || policy.runtime(runtime).is_some_and(|runtime| !runtime.image.is_empty());
    ensure!(has_image, "runtime {runtime:?} has no image of its own; give --image, or choose another with --runtime");
    ensure!(
        !policy.approval.required,
        "every probe would wait for approval; verify a copy of policy {name:?} without it"
    );

    let prober = Prober { client, options: &args.options, stop: interrupt::listen()? };
    let mut checks = Vec::new();
    let everything = async {
        survey::all(&prober, &PolicySummary::of(&policy).network_modes, &mut checks).await?;
        ceilings::all(&prober, &policy, &mut checks).await
    };
    match everything.await {
        Ok(()) => {}
        // The remaining probes are skipped, because they would fail the same way, each after the same wait.
        Err(error) if error.is::<NoAnswer>() => checks.push(Check::fail("probe", format!("{error:#}"))),
        Err(error) => return Err(error),
    }
    checklist::report(&checks, args.output)
}
