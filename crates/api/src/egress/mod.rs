//! Traffic through the egress proxy: what a policy allows, what the proxy is told about a run, and what it reports.

mod policy;
mod protocol;
mod summary;

pub use policy::{Egress, EgressLimits, Range, Route, Rule, SecretKey, covers};
pub use protocol::{CONTROL_PORT, PROXY_PORT, ProxyReport, RunAccess};
pub use summary::{Decision, Destination, EgressSummary};
