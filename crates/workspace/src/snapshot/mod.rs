//! Snapshots of workspaces, in formats 1 and 2. docs/workspaces.md describes the format.
//!
//! A snapshot is named by the SHA-256 of its *root*. The root lists the *pages* of the *manifest*, and the manifest
//! lists each file's *chunks*. Pages and chunks are named by their hashes too, and lie side by side in *packs*.
//! The root's *index* says which page has a path, so work on a few paths reads and writes only a few pages.
//! Untrusted code chose the content and clients can write to the bucket, so everything that is read here is checked.

mod audit;
mod cache;
mod chunks;
mod compaction;
mod compare;
mod cutter;
mod draft;
mod entry;
mod error;
mod finish;
mod garbage;
mod header;
mod id;
mod index;
mod inventory;
mod known;
mod load;
mod manifest;
mod memory;
mod merge;
mod packer;
mod page;
mod parents;
pub mod path;
mod receipt;
mod record;
mod relocate;
mod retention;
mod root;
mod staged;
mod store;
mod survey;
#[cfg(test)]
mod tests;
mod updates;

pub use audit::ChangeCounts;
pub use cache::Cache;
pub use compare::{Comparison, Pair};
pub use cutter::Cutter;
pub use draft::{Draft, SnapshotLimits};
pub use entry::{CHUNK, Chunk, Entry, Kind, StoredFile};
pub use error::{Malformed, SnapshotError};
pub use finish::Finished;
pub use garbage::Garbage;
pub use header::{Header, Snapshot};
pub use id::{Digest, SnapshotId};
pub use inventory::{Inventory, list_snapshots};
pub use manifest::Manifest;
pub use memory::{BASE_MEMORY, Charge, Meter, NARROW_READ_MEMORY};
pub(crate) use merge::{Merge, content_digest, removal, touched_digest};
pub use page::{EntryRef, Item, Page};
pub use record::Record;
pub use retention::{Needs, Ownership, Roots};
pub(crate) use root::{Edit, Restore};
pub use sandboxrun_storage::Scope;
pub use staged::Staged;
pub use store::Store;
pub use survey::{Survey, Totals};
pub use updates::{Update, Updates};
