//! Snapshots of workspaces, in format 1. docs/workspaces.md describes the format.
//!
//! A snapshot is named by the SHA-256 of its *root*. The root lists the *pages* of the *manifest*, and the manifest
//! lists each file's *chunks*. Pages and chunks are named by their hashes too, and lie side by side in *packs*.
//! Untrusted code chose the content and clients can write to the bucket, so everything that is read here is checked.

mod chunks;
mod compaction;
mod draft;
mod entry;
mod error;
mod garbage;
mod header;
mod id;
mod inventory;
mod load;
mod manifest;
mod memory;
mod merge;
mod packer;
pub mod path;
mod receipt;
mod record;
mod retention;
mod root;
mod staged;
mod store;
#[cfg(test)]
mod tests;

pub use draft::{Draft, SnapshotLimits};
pub use entry::{CHUNK, Chunk, Entry, Kind, StoredFile};
pub use error::{Malformed, SnapshotError};
pub use garbage::Garbage;
pub use header::{Header, Snapshot};
pub use id::{Digest, SnapshotId};
pub use inventory::{Inventory, list_snapshots};
pub use manifest::{Difference, Manifest, Totals};
pub use memory::NARROW_READ_MEMORY;
pub(crate) use merge::{Merge, content_digest, removal, touched_digest};
pub use record::Record;
pub use retention::{Needs, Ownership, Roots};
pub(crate) use root::{Edit, Restore};
pub use sandboxrun_storage::Scope;
pub use staged::Staged;
pub use store::Store;
