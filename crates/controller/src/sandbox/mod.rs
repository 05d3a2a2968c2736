//! One pod: its manifest, its start, its network proof, its claim by a run, and the stream to its supervisor.

mod admitted;
mod claim;
mod control_pod;
mod controls;
mod diagnose;
mod error;
mod guest;
mod launch;
mod launcher;
mod link;
mod link_error;
mod manifest;
mod pods;
mod proof;
mod quota;
mod ready;
mod request;
mod resize;
mod targets;
mod transport;
mod warnings;

pub use claim::{Claim, ClaimedWorkspace};
pub use diagnose::{PodEnd, Shortage, ended};
pub use error::StartError;
pub use launcher::Launcher;
pub use link::Link;
pub use link_error::LinkError;
pub use manifest::interpreter;
pub use pods::{PodGuard, Pods};
pub use proof::{ProofScope, Prover};
pub use quota::QuotaRefusal;
pub use ready::Sandbox;
pub use request::{PodRequest, Progress, Purpose};
pub use resize::can_resize;
pub use transport::Transport;
pub use warnings::Warnings;
