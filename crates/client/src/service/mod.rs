//! The HTTP service as a backend, with one URL and one token.

pub mod backend;
mod errors;
mod events;
mod runs;
mod workspaces;
