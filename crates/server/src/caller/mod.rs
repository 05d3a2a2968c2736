//! One caller's runs, files and workspaces. Every route and every MCP tool goes through here.
//!
//! The requests themselves are those of the client crate's `Cluster`. This module adds the caller's tag to each name,
//! checks that each object is the caller's, and reserves memory for what comes back.

mod backend;
pub mod create;
mod files;
pub mod following;
pub mod mcp_calls;
mod metered;
pub mod naming;
mod retry;
mod runs;
mod workspaces;
