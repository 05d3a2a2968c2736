//! The controller. Each run has a task that observes, decides and applies; start reading at `run/worker.rs`.
//!
//! The modules are listed from the lowest layer up, and each uses only those before it. `tests/layers.rs` checks that.

mod config;

mod outcome;

mod metrics;

mod audit;

mod kube;

mod state;

mod buckets;

mod sandbox;

mod pool;

mod workspace;

mod admission;

mod run;

mod policy_status;

mod readers;

mod http;

mod leader;

pub use config::Config;
pub use kube::{Exec, Stream, connect};
pub use leader::run;
pub use run::result::schema;
pub use sandbox::{LinkError, Transport};

/// The name and the help of each metric that the controller serves.
pub fn metric_descriptions() -> impl Iterator<Item = &'static (&'static str, &'static str)> {
    metrics::METRICS.iter().chain(workspace::METRICS)
}
