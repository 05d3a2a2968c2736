//! `e2e/bench`: each figure beside a baseline from the same run. docs/performance.md gives the methods.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a wrong result ends the benchmark")]
#![allow(clippy::cast_precision_loss, reason = "counts here are far below 2^52")]

mod backlog;
mod baseline;
mod batch;
mod calls;
mod demand;
mod latency;
mod overload;
mod project;
mod reaction;
mod service;
mod steps;
mod throughput;
mod timer;
mod transfer;
mod volumes;
mod workspaces;

use clap::{Parser, ValueEnum};
use volumes::Tree;

/// Measures sandboxrun on the running local cluster. It checks every result, and fails only on a wrong one.
#[derive(Parser)]
#[command(name = "e2e/bench")]
struct Options {
    /// Run sandboxes and baselines under gVisor.
    #[arg(long)]
    gvisor: bool,
    /// Divide the number of samples by this.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=10))]
    shorten: u8,
    /// Divide the number of files in the parts about volumes by this.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=25))]
    shrink: u8,
    #[command(flatten)]
    project: project::Project,
    /// Default: all, or under gVisor those up to sustained. The part project is among them only with --project.
    #[arg(requires_if("project", "folder"))]
    parts: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, ValueEnum)]
enum Part {
    Warm,
    Pandas,
    Cold,
    Burst,
    Workspace,
    Cells,
    VolumeSmall,
    VolumeLarge,
    VolumeFrame,
    VolumeTen,
    VolumeLargest,
    Project,
    Calls,
    Sustained,
    Demand,
    Egress,
    Storage,
    Reaction,
    Backlog,
    Overload,
    Batch,
    Service,
}

#[tokio::main]
async fn main() {
    sandboxrun::tls::install_provider();
    let Options { gvisor, shorten, shrink, project, mut parts } = Options::parse();
    if parts.is_empty() {
        parts.extend(Part::value_variants().iter().filter(|part| !gvisor || **part <= Part::Sustained));
        parts.retain(|part| *part != Part::Project || project.folder.is_some());
    }
    let samples = |full: usize| full / usize::from(shorten);
    let tree = |files: usize, bytes_each| Tree { files: files / usize::from(shrink), bytes_each };
    sandboxrun_e2e::report::header();
    for part in parts {
        let timer = timer::Timer::new(gvisor).await;
        match part {
            Part::Warm => latency::warm(&timer, samples(200)).await,
            Part::Pandas => latency::pandas(&timer, samples(20)).await,
            Part::Cold => latency::cold(&timer, samples(15)).await,
            Part::Burst => throughput::burst(&timer, samples(40)).await,
            Part::Sustained => throughput::sustained(&timer, samples(200)).await,
            Part::Workspace => Box::pin(workspaces::workspace(&timer, samples(20))).await,
            Part::Cells => Box::pin(workspaces::cells(&timer, samples(20))).await,
            Part::VolumeSmall => Box::pin(volumes::small(&timer, tree(10_000, 10_000), samples(10))).await,
            Part::VolumeLarge => Box::pin(volumes::large(&timer, tree(100_000, 10_000), samples(10))).await,
            Part::VolumeFrame => Box::pin(volumes::frame(&timer, samples(10))).await,
            Part::VolumeTen => Box::pin(volumes::ten(&timer, tree(100_000, 10_000), samples(10))).await,
            Part::VolumeLargest => Box::pin(volumes::largest(&timer, tree(500_000, 8_000), samples(10))).await,
            Part::Project => Box::pin(project::project(&timer, &project, samples(10))).await,
            Part::Calls => Box::pin(calls::calls(&timer, 1000)).await,
            Part::Demand => Box::pin(demand::demand(&timer)).await,
            Part::Egress => transfer::egress(&timer).await,
            Part::Storage => transfer::storage(&timer).await,
            Part::Reaction => reaction::reaction(&timer).await,
            Part::Backlog => backlog::backlog(&timer, samples(2000)).await,
            Part::Overload => Box::pin(overload::overload(&timer, samples)).await,
            Part::Service => Box::pin(service::service(&timer, samples)).await,
            Part::Batch => batch::batch(&timer).await,
        }
    }
}
