//! Workspaces, and moving files between them and this machine. Reading and writing those files starts no pod.
//!
//! [`Files`] works on the bucket itself. The HTTP service uses it for its callers, and other clients go through that.

mod backend;
mod client;
mod disk;
mod download;
mod hooks;
mod incoming;
mod json;
mod local_tree;
mod merged;
mod names;
mod objects;
mod plan;
mod pull;
mod push;
mod records;
#[cfg(test)]
mod tests;
mod written;

pub use backend::{Body, Workspaces};
pub use json::read_changes;
pub(crate) use json::read_json;
pub use local_tree::LocalTree;
pub use names::some_names;
pub use objects::{Objects, fork_spec, image_of};
pub use pull::{Pull, Pulled};
pub use push::{Push, Pushed};
pub use records::LocalRecords;
pub use sandboxrun_workspace::files::*;
pub use written::{Applied, Restored, Undone, WriteError, WriteFailure, Written};
