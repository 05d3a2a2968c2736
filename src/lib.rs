//! sandboxrun runs an AI agent's code once, in a pod of its own. `docs/architecture.md` is the map.
//!
//! This crate is the command line. Programs use [`api`] and [`client`], which are crates of their own too.

pub mod catalogue;
mod checklist;
pub mod cli;
mod doctor;
mod interrupt;
#[cfg(feature = "operator")]
mod operator;
mod released;
mod terminal;
pub mod tls;
mod verify;

#[cfg(feature = "operator")]
pub use operator::{generate, proxy};
#[cfg(feature = "operator")]
pub use released::controller;
pub use released::{bucket, plan};
pub use sandboxrun_api as api;
pub use sandboxrun_client as client;
