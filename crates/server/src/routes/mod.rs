//! The routes. Each file lists its operations above their handlers, and `router.rs` puts them together.

mod events;
mod files;
mod info;
mod input;
mod mcp;
mod metadata;
pub mod replies;
pub mod router;
mod runs;
mod workspace_files;
mod workspaces;
