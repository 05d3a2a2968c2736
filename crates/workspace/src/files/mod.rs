//! Reads and changes the files of a workspace in the bucket, which starts no pod.
//!
//! The HTTP service uses [`Files`] for its callers, and other clients go through the service. The public modules hold
//! the formats and rules that those clients share with it.

pub mod archive;
pub mod changes;
mod content;
mod decoder;
mod diff;
pub mod differences;
mod error;
mod excerpt;
mod handle;
pub mod held;
mod ignored;
mod json;
mod listing;
mod memory;
mod merge;
mod offload;
pub mod origin;
mod query;
mod request;
mod resolve;
mod restore;
mod search;
mod stage;
#[cfg(test)]
mod tests;
mod view;

pub use changes::{ChangedPath, Changes, HeldBack, PathState, encode};
pub use content::Content;
pub use decoder::TextDecoder;
pub use error::{Code, FileError};
pub use handle::Files;
pub use held::{HoldReason, is_in_git_dir};
pub use listing::{FileInfo, FileType, Listing};
pub use merge::PreambleLine;
pub use offload::{Pace, offload};
pub use request::{
    ArchiveParams, Change, ChangesParams, DiffParams, EMPTY, EntriesParams, PathParams, PushParams, Query, ReadParams,
    RestoreParams, SearchParams, WriteParams,
};
pub use search::{Found, Match, NoteReason, SearchNote};
pub use stage::Staging;
