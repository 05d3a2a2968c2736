//! Workspaces as the bucket holds them.
//!
//! [`snapshot`] stores, loads and collects snapshots. [`files`] builds on it to list, search, compare and change the
//! files in one.

pub mod files;
pub mod snapshot;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
