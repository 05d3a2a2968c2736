//! Submits runs, follows them and fetches their results, with the caller's own identity.
//!
//! A [`Client`] does that through a [`Backend`], which is the API server or the HTTP service. [`Cluster`] holds the
//! single requests to the API server, and the HTTP service makes its callers' requests with it too.

mod backend;
mod client;
mod cluster;
mod draft;
mod end_mark;
mod fetch;
mod folder;
mod git;
mod host;
mod json_error;
pub mod key;
mod labels;
mod name;
mod output;
mod pack;
mod policy_summary;
mod retry;
mod save;
mod service;
mod tail;
mod target;
pub mod ticket;
pub mod workspace;

pub use backend::{Backend, ListPage};
pub use client::Client;
pub use cluster::errors::{Forbidden, explain, found, is_transient, retried};
pub use cluster::requests::{Cluster, Creation, NotCreated};
pub use draft::{Input, RunDraft, Source};
pub use end_mark::END_MARK_HEADER;
pub use folder::Folder;
pub use host::{HostInputs, host_inputs, read_bounded};
pub use json_error::wrong_field;
pub use labels::{LabelError, LabelOption, Labels};
pub use name::new_name;
pub use output::{Stream, refused_requests};
pub use policy_summary::{LimitsSummary, PolicySummary, RuntimeSummary};
pub use retry::RETRY_WINDOW;
pub use sandboxrun_workspace::files::Content;
pub use tail::Tail;
pub use target::Target;
