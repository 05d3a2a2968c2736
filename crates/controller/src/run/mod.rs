//! A run from its creation to its deletion. [`track`] gives each run a task, and `worker.rs` is that task's loop.
//!
//! The task decides on a step in `decide.rs`. A run that nothing stops then passes through `start.rs`, `dispatch.rs`,
//! `monitor.rs` and `finish.rs`.

mod acquire;
mod api;
mod bound;
mod collect;
mod decide;
mod dispatch;
mod egress;
mod expiry;
mod finish;
mod handle;
mod inputs;
mod monitor;
mod object;
mod observe;
pub mod result;
mod start;
mod status;
mod stored;
mod sweep;
mod track;
mod vet;
mod wheels;
mod worker;

pub use acquire::Acquirer;
pub use api::RunApi;
pub use dispatch::Dispatcher;
pub use expiry::Expiry;
pub use finish::Finisher;
pub use handle::HandleFactory;
pub use inputs::Inputs;
pub use monitor::Monitor;
pub use observe::Decider;
pub use start::Starter;
pub use stored::{FileExpiry, StoredFiles};
pub use sweep::Sweeper;
pub use track::track;
pub use vet::Vetter;
pub use wheels::Wheels;
pub use worker::Stages;
