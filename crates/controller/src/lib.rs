//! The controller. Each run has a task that observes, decides and applies; start reading at `run/worker.rs`.
//!
//! The modules are listed from the lowest layer up, and each uses only those before it. `tests/layers.rs` checks that.

mod config;

mod outcome;

pub mod metrics;

mod audit;

mod kube;

mod state;

mod buckets;

mod sandbox;

mod workspace;

mod pool;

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
pub use run::{egress, stored, wheels};
pub use sandbox::{LinkError, Transport};
