//! The MCP tools.
//!
//! [`run`] is `sandboxrun mcp`, which serves them over standard input and output. The HTTP service makes a [`Server`]
//! for each request to `/mcp`.

mod arguments;
mod calls;
mod command;
mod edit;
mod files;
mod listing;
mod offer;
mod pictures;
mod reply;
mod runs;
mod schema;
mod server;
mod stdio;
mod tools;

pub use command::{Args, run};
pub use server::{RemoteOptions, Server};
