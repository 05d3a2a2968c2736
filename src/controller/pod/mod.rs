//! A sandbox pod's life: asked for, started, proven, claimed, destroyed.

mod admitted;
mod claim;
mod control_pod;
mod diagnose;
mod held;
mod judge;
mod launch;
mod link;
mod manifest;
mod proof;
pub mod sweep;
mod targets;
mod warnings;

pub use claim::Claim;
pub use control_pod::ControlPods;
pub use diagnose::{End, ended};
pub use held::{Held, Pods};
pub use launch::{NoPod, Order, Sandbox, launch};
pub use link::{Link, LinkError};
pub use proof::Scope;
pub use targets::ProofTargets;
pub use warnings::Warnings;
