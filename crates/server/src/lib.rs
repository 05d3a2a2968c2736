//! `sandboxrun serve`: the HTTP service. It keeps its state in the cluster, and makes every run as its caller.
//!
//! A request passes `gate`, which finds its caller, and then one of `routes`. The routes act through `caller`, which
//! keeps callers apart.

mod answer;
mod api_clients;
mod auth;
mod buckets;
mod caller;
mod connections;
mod gate;
mod idempotency;
mod identity;
mod labels;
mod limits;
mod listener;
mod memory;
mod metered_stream;
mod openapi;
mod problem;
mod rate;
mod routes;
mod serve;
mod state;
mod ticket;
mod watches;
mod workspace;

pub use routes::router::openapi;
pub use serve::{Args, run};
