//! Submits runs, follows them and fetches their results, with the caller's own identity.
//!
//! A [`Client`] does that through a [`Backend`]: the API server, or the HTTP service.

mod backend;
mod client;
mod cluster;
mod end_mark;
mod fetch;
mod folder;
mod git;
mod host;
mod inputs;
pub mod key;
mod policy_summary;
mod save;
mod service;
mod tail;
mod target;
pub mod workspace;

use std::time::Duration;

pub use backend::{Backend, RunPage};
pub use client::{Client, new_name};
pub use cluster::{explain, found, is_in_doubt, is_transient, retried};
pub use end_mark::END_MARK_HEADER;
pub use fetch::{Stream, refused_requests};
pub use folder::Folder;
pub use host::{HostInputs, host_inputs, read_bounded};
pub use inputs::{Draft, Input, Source};
pub use policy_summary::{LimitsSummary, PolicySummary};
pub use tail::Tail;
pub use target::Target;

/// A file's bytes. An error is a message with the cause and the remedy.
pub type Content = sandboxrun_storage::Content<String>;

/// Limit: How long a client waits for an API server or a service that is out of reach.
const PATIENCE: Duration = Duration::from_mins(2);

/// How long the service must remember a key that serves only one client's retries.
pub const RETRY_WINDOW: Duration = Duration::from_mins(15);

/// Why a field of JSON that someone wrote was refused, in JSON's words and not Rust's.
pub fn wrong_field(path: &str, error: &serde_json::Error) -> String {
    const WORDS: [(&str, &str); 5] = [
        ("expected u32", "expected a whole number of 0 or more"),
        ("expected i32", "expected a whole number"),
        ("expected a sequence", "expected an array"),
        ("expected a map", "expected an object"),
        ("expected struct", "expected an object:"),
    ];
    let cause = WORDS.iter().fold(error.to_string(), |text, (rust, json)| text.replace(rust, json));
    let cause = sandboxrun_api::text::excerpt(&cause, 512);
    if path == "." { cause } else { format!("the field {path:?} is wrong: {cause}") }
}
