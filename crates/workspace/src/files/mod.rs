//! Reads and changes the files of a workspace in the bucket. That starts no pod.
//!
//! The HTTP service uses [`Files`] for its callers, and other clients go through the service.

pub mod archive;
pub mod changes;
mod content;
mod decoder;
mod diff;
pub mod differences;
mod error;
pub mod held;
mod ignored;
pub mod index;
mod json;
mod listing;
mod memory;
mod offload;
pub mod origin;
mod patterns;
mod query;
mod request;
pub mod resolve;
mod restore;
pub mod search;
mod stage;

pub use changes::{ChangedPath, Changes, HeldBack, PathState, encode};
pub use decoder::TextDecoder;
pub use error::{Code, FileError};
pub use held::{HoldReason, is_in_git_dir};
pub use listing::{FileInfo, FileType, Listing};
pub use memory::QueryMemory;
pub use offload::{Pace, offload};
pub use query::Files;
pub use request::*;
pub use search::{Found, Match, NoteReason, SearchNote};
pub use stage::Staging;

/// A file's bytes. An error is a message with the cause and the remedy.
pub type Content = sandboxrun_storage::Content<String>;
