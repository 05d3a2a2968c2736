//! `e2e/matrix scale`: the controller under loads that need no real node. docs/capacity.md gives the methods.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a wrong result ends the measurement")]
#![allow(clippy::cast_precision_loss, reason = "counts here are far below 2^52")]

mod history;
mod simulation;
mod soak;

use clap::Parser;

/// Measures the controller beside a real API server. It checks every result, and fails on a wrong one.
#[derive(Parser)]
#[command(name = "e2e/matrix scale")]
enum Part {
    /// Many simulated nodes, with ten runs in flight for each.
    Simulation {
        #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u16).range(20..=800))]
        nodes: u16,
    },
    /// The controller's memory behind many finished runs.
    History {
        #[arg(long, default_value_t = 40_000, value_parser = clap::value_parser!(u32).range(100..=200_000))]
        runs: u32,
    },
    /// Runs through the HTTP service, under faults and overload.
    Soak {
        /// The runs under changing leaders. Four tenths as many go before them under one leader, to show leaks.
        #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(500..=100_000))]
        runs: u32,
        /// Chooses the runs' kinds, and the faults' order and moments.
        #[arg(long, default_value_t = 1)]
        seed: u64,
    },
}

#[tokio::main]
async fn main() {
    sandboxrun::tls::install_provider();
    let part = Part::parse();
    sandboxrun_e2e::report::header();
    match part {
        Part::Simulation { nodes } => Box::pin(simulation::simulation(nodes.into())).await,
        Part::History { runs } => Box::pin(history::history(runs)).await,
        Part::Soak { runs, seed } => Box::pin(soak::soak(runs as usize, seed)).await,
    }
}
