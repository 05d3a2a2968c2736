//! Shows from inside a pod that its network is closed.
//!
//! Neither a refusal nor silence proves anything unless the target is up and can be reached from that node. So one round
//! is three probes of the same addresses: by the sandbox, by the control pod on its node, and by the sandbox again. A
//! target is closed only if the control pod alone reached it.

mod round;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use sandboxrun_protocol::Reach;
use tokio::time::{Instant, sleep};

use self::round::{NotProven, Round};
pub use self::round::{Proof, ProofScope};
use super::control_pod::{ControlPodError, ControlPods};
use super::targets::{Firewall, ProofTargets};
use super::{Link, LinkError, Pods, Transport};
use crate::config::Config;
use crate::kube::{Keyed, Tasks};

/// How long silence must last, where the engine drops packets. The control pod gets no longer to connect.
const PROBE_MILLIS: u64 = 250;
const FIRST_PAUSE: Duration = Duration::from_millis(40);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The node that a pod is on.
pub struct PodNode<'a> {
    pub name: &'a str,
    /// The node's address: its IPv4 one, if it has one.
    pub address: IpAddr,
}

#[derive(Debug, thiserror::Error)]
pub enum ProofError {
    #[error("the pod failed during its proof: {0}")]
    Link(#[from] LinkError),
    #[error("after {seconds} s on node {node}, {cause}")]
    Unproven { seconds: u64, node: String, cause: RoundError },
}

/// Why one round proved nothing.
#[derive(Debug, thiserror::Error)]
pub enum RoundError {
    #[error("no canary pod is ready, so nothing can be proven; check the Deployment sandboxrun-canary")]
    NoCanary,
    #[error(
        "the controller cannot list the EndpointSlices of the cluster's DNS; upgrade the chart to restore its role"
    )]
    DnsUnlisted,
    #[error(transparent)]
    ControlPod(#[from] Arc<ControlPodError>),
    #[error(transparent)]
    NotProven(#[from] NotProven),
    #[error(transparent)]
    Link(#[from] LinkError),
}

pub struct Prover {
    targets: ProofTargets,
    control_pods: ControlPods,
    node_port: u16,
    /// Each proof in progress holds its node's value. Every probe passes through that node's kubelet, so they share one
    /// rate: otherwise a burst of new pods starves the very work that would close their networks.
    proving: Keyed<String, ()>,
}

impl Prover {
    pub fn start(
        client: &Client,
        config: &Config,
        pods: Arc<Pods>,
        transport: Arc<dyn Transport>,
        tasks: &Tasks,
    ) -> Self {
        Self {
            targets: ProofTargets::start(client, config, tasks),
            control_pods: ControlPods::new(pods, transport),
            node_port: config.node_port,
            proving: Keyed::default(),
        }
    }

    /// Tries until all of `scope` is closed. New pods start open, so that takes a while.
    pub(super) async fn prove(
        &self,
        link: &mut Link,
        node: &PodNode<'_>,
        scope: ProofScope,
        time_limit: Duration,
        waits_for: impl Fn(String),
    ) -> Result<Proof, ProofError> {
        let mut deadline = Instant::now() + time_limit;
        let mut pause = FIRST_PAUSE;
        let proving = self.proving.get(node.name.to_owned(), || ());

        loop {
            match self.try_once(link, node, scope).await {
                Ok(proof) => return Ok(proof),
                Err(RoundError::Link(error)) => return Err(error.into()),
                // A new node's control pod may still be pulling its image, which says nothing about the network.
                Err(RoundError::ControlPod(error)) if matches!(*error, ControlPodError::Starting(_)) => {
                    waits_for(format!("on node {}, {error}", node.name));
                    deadline = Instant::now() + time_limit;
                }
                // Only an upgrade of the chart mends a missing firewall, so waiting would be in vain.
                Err(cause)
                    if Instant::now() >= deadline || matches!(cause, RoundError::NotProven(NotProven::NoFirewall)) =>
                {
                    return Err(ProofError::Unproven {
                        seconds: time_limit.saturating_sub(deadline.duration_since(Instant::now())).as_secs(),
                        node: node.name.to_owned(),
                        cause,
                    });
                }
                Err(_) => {}
            }

            let proofs = u32::try_from(Arc::strong_count(&proving)).unwrap_or(u32::MAX);
            sleep(pause.saturating_mul(proofs).min(LONGEST_PAUSE)).await;
            pause = pause.mul_f32(1.05).min(LONGEST_PAUSE);
        }
    }

    async fn try_once(&self, link: &mut Link, node: &PodNode<'_>, scope: ProofScope) -> Result<Proof, RoundError> {
        let canary = self.targets.canary(node.address.is_ipv4()).ok_or(RoundError::NoCanary)?;
        let dns = match scope {
            ProofScope::NoSockets => Vec::new(),
            _ => self.targets.dns().ok_or(RoundError::DnsUnlisted)?,
        };
        let firewall = if scope == ProofScope::NoSockets { Firewall::NotNeeded } else { self.targets.firewall() };
        let targets = round::targets(canary, SocketAddr::new(node.address, self.node_port), dns, firewall);

        let before = link.probe(&targets, PROBE_MILLIS).await?;
        if before.tcp[0] == Reach::Connected {
            return Err(NotProven::CanaryOpen.into());
        }
        let control = self.control_pods.probe(node.name, &targets, PROBE_MILLIS).await?;
        let after = link.probe(&targets, PROBE_MILLIS).await?;
        Ok(Round { targets, firewall, before, control, after }.verdict(scope)?)
    }
}
