//! What the watches know: the policies, the RuntimeClasses, the NetworkPolicies, admission and the nodes.

mod activity;
mod admission_check;
mod cluster;
mod network_policy_check;
mod nodes;
mod services;
mod watch;

pub use activity::Activity;
pub use admission_check::Admission;
#[cfg(test)]
pub use cluster::ClassKind;
pub use cluster::{ClusterState, Policy, PolicyError};
#[cfg(test)]
pub use network_policy_check::NetworkPolicyError;
pub use nodes::Nodes;
pub use services::{ServiceError, Services};
pub use watch::StateWatch;
