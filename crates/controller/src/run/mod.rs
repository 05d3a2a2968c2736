//! A run from its creation to its deletion. [`track`] gives each run a task, and `worker.rs` is that task's loop.

mod acquire;
mod api;
mod collect;
mod decide;
pub mod egress;
mod expiry;
mod finish;
mod handle;
mod monitor;
mod object;
mod observe;
pub mod result;
mod send;
mod start;
mod status;
pub mod stored;
mod sweep;
mod track;
mod vet;
pub mod wheels;
mod worker;
mod workspace;

pub use acquire::Acquirer;
pub use api::RunApi;
pub use expiry::Expiry;
pub use finish::Finisher;
pub use monitor::Monitor;
pub use observe::Decider;
pub use send::Sender;
pub use start::Starter;
pub use sweep::Sweeper;
pub use track::track;
pub use vet::Vetter;
pub use worker::Stages;
pub use workspace::Workspaces;
