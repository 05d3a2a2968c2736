//! The API server as a backend, with the caller's own kubeconfig and S3 keys.

pub mod backend;
pub mod errors;
pub mod requests;
mod runs;
mod service_proxy;
mod streaming;
mod watch;
mod workspaces;
pub mod writes;
