//! sandboxrun runs an AI agent's code once, in a pod of its own. `docs/architecture.md` says where each job lives.
//!
//! This crate is the command line.

mod catalogue;
mod checklist;
pub mod cli;
mod doctor;
mod interrupt;
#[cfg(feature = "operator")]
mod operator;
mod terminal;
pub mod tls;
mod verify;
