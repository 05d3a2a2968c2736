//! Shows from inside a pod that its network is closed.
//!
//! Neither a refusal nor silence proves anything unless the target is up and can be reached from that node. So one round
//! is three probes of the same addresses: by the sandbox, by the control pod on its node, and by the sandbox again. A
//! target is closed only if the control pod alone reached it.

mod round;

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use sandboxrun_protocol::Reach;
use tokio::time::{Instant, sleep};

use super::control_pod::ControlPodError;
use super::link::Targets;
use super::{Link, LinkError};
use crate::api::Control;
use crate::controller::Cluster;
use round::{CANARY_OPEN, Round};

/// How long silence must last, where the engine drops packets. The control pod gets no longer to connect.
const PROBE_MILLIS: u64 = 250;
const RETRY: Duration = Duration::from_millis(40);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Each proof in progress holds a clone. Every probe passes through the API server and the kubelet, so they share one
/// rate: otherwise a burst of new pods starves the very work that would close their networks.
static PROVING: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

/// What a proof must show, beside that the canary is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Nothing: seccomp refuses the code IP sockets.
    NoSockets,
    /// Nothing, but the node and the DNS are tried too, so that a warm pod can also serve code with sockets.
    MaybeSockets,
    /// The node and the DNS are closed.
    Sockets,
}

/// What a proof showed.
#[derive(Debug, Default, PartialEq)]
pub struct Proof {
    pub controls: Vec<Control>,
    /// The targets that the control pod alone reached.
    pub closed: Targets,
    pub allows_sockets: bool,
}

/// Where the pod is.
pub struct Place<'a> {
    pub node: &'a str,
    /// The node's address: its IPv4 one, if it has one.
    pub address: IpAddr,
}

pub enum Unproven {
    Link(LinkError),
    Open(String),
}

enum Setback {
    Link(LinkError),
    Doubt(String),
    /// A new node's control pod may still be pulling its image, which says nothing about the network.
    NotYet(String),
}

impl From<LinkError> for Setback {
    fn from(error: LinkError) -> Self {
        Self::Link(error)
    }
}

/// Tries until all of `scope` is closed. New pods start open, so that takes a while.
pub async fn prove(
    cluster: &Cluster,
    link: &mut Link,
    place: &Place<'_>,
    scope: Scope,
    patience: Duration,
    progress: &(dyn Fn(String) + Sync),
) -> Result<Proof, Unproven> {
    let mut deadline = Instant::now() + patience;
    let (mut pause, proving) = (RETRY, PROVING.clone());
    loop {
        match try_once(cluster, link, place, scope).await {
            Ok(proof) => return Ok(proof),
            Err(Setback::Link(error)) => return Err(Unproven::Link(error)),
            Err(Setback::NotYet(why)) => {
                progress(format!("on node {}, {why}", place.node));
                deadline = Instant::now() + patience;
            }
            Err(Setback::Doubt(doubt)) if Instant::now() >= deadline => {
                return Err(Unproven::Open(format!("after {} s on node {}, {doubt}", patience.as_secs(), place.node)));
            }
            Err(Setback::Doubt(_)) => {}
        }
        let proofs = u32::try_from(Arc::strong_count(&proving) - 1).unwrap_or(u32::MAX);
        sleep(pause.saturating_mul(proofs).min(LONGEST_PAUSE)).await;
        pause = pause.mul_f32(1.05).min(LONGEST_PAUSE);
    }
}

async fn try_once(cluster: &Cluster, link: &mut Link, place: &Place<'_>, scope: Scope) -> Result<Proof, Setback> {
    let doubt = |doubt: &str| Setback::Doubt(doubt.to_owned());
    let canary = cluster.proof_targets.canary(place.address.is_ipv4()).ok_or_else(|| {
        doubt("no canary pod is ready, so nothing can be proven; check the Deployment sandboxrun-canary")
    })?;
    let dns = match scope {
        Scope::NoSockets => Vec::new(),
        _ => cluster.proof_targets.dns().ok_or_else(|| {
            doubt("the controller cannot list the EndpointSlices of the cluster's DNS; upgrade the chart to restore its role")
        })?,
    };
    let targets = round::targets(canary, SocketAddr::new(place.address, cluster.config.node_port), dns);
    let before = link.probe(&targets, PROBE_MILLIS).await?;
    if before.tcp[0] == Reach::Connected {
        return Err(doubt(CANARY_OPEN));
    }
    let control =
        cluster.control_pods.probe(cluster, place.node, &targets, PROBE_MILLIS).await.map_err(|error| match error {
            ControlPodError::Starting(_) => Setback::NotYet(error.to_string()),
            _ => Setback::Doubt(error.to_string()),
        })?;
    let after = link.probe(&targets, PROBE_MILLIS).await?;
    Round { targets, before, control, after }.verdict(scope).map_err(Setback::Doubt)
}
