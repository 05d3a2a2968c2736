//! What the controller and the proxy tell each other about a run.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

use super::policy::Egress;
use super::summary::EgressSummary;

/// Sandboxes send their requests to this port of the proxy.
pub const PROXY_PORT: u16 = 3128;
/// The controller uses this port to end a run's access and to get its [`ProxyReport`].
pub const CONTROL_PORT: u16 = 3129;

/// A run's identity and what it may reach. The controller stores this in an annotation of the run's pod, where the
/// proxy reads it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunAccess {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub requester: Option<String>,
    /// The proxy accepts this token only from the address of the annotated pod.
    pub token: String,
    pub issued: Time,
    #[serde(rename = "grant")]
    pub egress: Egress,
}

/// The traffic that one replica of the proxy saw from a run that has ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProxyReport {
    pub summary: EgressSummary,
    /// If the replica started after the run did, it may have replaced one that saw more of the run's requests.
    pub uptime_millis: u64,
}
