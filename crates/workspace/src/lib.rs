//! Workspaces as the bucket holds them. [`snapshot`] is the stored format, and [`files`] reads and changes the files in one.

pub mod files;
pub mod snapshot;
