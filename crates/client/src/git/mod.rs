//! Asks the user's own git about the user's own folders. It is never run on a workspace's files.

mod clone;
mod command;
mod origin;
mod paths;
mod repository;
mod shared;

pub use origin::folded_hooks;
pub use paths::{is_git_dir, resolved};
pub use repository::Repository;
pub use shared::{Shared, Walk};
