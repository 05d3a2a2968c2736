//! Snapshots of workspaces, in format 1. docs/workspaces.md describes the format.
//!
//! A snapshot is named by the SHA-256 of its *root*. The root lists the *pages* of the *manifest*, and the manifest
//! lists each file's *chunks*. Pages and chunks are named by their hashes too, and lie side by side in *packs*.
//! Everything that is read here is hostile.

mod draft;
mod edit;
mod error;
mod format;
mod garbage;
mod header;
mod manifest;
mod packer;
pub mod path;
mod receipt;
mod record;
mod store;
#[cfg(test)]
mod tests;

pub use draft::{Draft, Limits};
pub use edit::{Edit, Restore, Staged};
pub use error::{Malformed, SnapshotError};
pub use format::{CHUNK, Chunk, Digest, Entry, Kind, SnapshotId};
pub use garbage::{Garbage, Listing, Needs, Ownership, Roots, list_snapshots};
pub use header::Header;
pub use manifest::{Difference, Manifest, Totals};
pub use record::Record;
pub use sandboxrun_storage::Scope;
pub use store::{NARROW_READ_MEMORY, Snapshot, Store};
