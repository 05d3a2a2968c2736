//! The tools for the workspace's files, which start no pod. The comments on their arguments are what the model reads.

mod content;
pub mod find;
pub mod history;
mod page;
pub mod read;
pub mod write;
