//! Talking to the API server without overwhelming it: bounded clients, the lease, watches and supervised tasks.

mod client;
mod crd;
mod events;
mod exec;
mod keyed;
mod lease;
mod limiter;
mod metadata;
mod secrets;
mod tasks;
mod throttle;
pub mod watch;

pub use client::{Clients, connect, pause_after};
pub use crd::crd_uid;
pub use events::Events;
pub use exec::{Exec, Stream};
pub use keyed::{Keyed, SingleFlight};
pub use lease::{Crashes, Lease};
pub use limiter::{Class, Limiter, Permit};
pub use metadata::Metadata;
pub use secrets::{SecretError, Secrets};
pub use tasks::Tasks;
pub use throttle::{Throttle, Urgency};
