//! Makes a [`Sandbox`]: a pod that is running, connected and proven, and has never seen code.

mod create;
mod reach;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use sandboxrun_protocol::{Facts, Reach};
use tokio::time::{Instant, timeout};

use super::link::Targets;
use super::proof::{self, Place, Proof, Scope, Unproven};
use super::{Held, Link, judge, manifest};
use crate::api::{Control, Reason};
use crate::controller::{Cluster, Outcome};
use crate::plan::Shape;

const DEFAULT_PROOF_SECONDS: u32 = 30;
/// How long a warm pod's last probe waits for a reply. It runs beside the claim, which takes about as long.
const RECHECK_MILLIS: u64 = 8;
/// Limit: How long a warm pod may take to answer before a run gives it up for another.
const RECHECK_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub struct Order<'a> {
    pub shape: &'a Shape,
    /// After this long the kubelet ends the pod, whatever became of the controller.
    pub lifetime: Duration,
    pub scope: Scope,
    /// A run waits for the pod, so warm pods give way to it. A pool's pod that finds no node then gives up.
    pub for_run: bool,
    /// Is told what the pod is waiting for.
    pub progress: &'a (dyn Fn(String) + Sync),
}

pub enum NoPod {
    /// The quota is full for now.
    Quota(String),
    /// This pod went, or the API server failed. Another try may do.
    Lost(String),
    /// A container failed before it had any code. The image may be the cause, or a kubelet that restarted.
    Broken(String),
    Failed(Outcome),
}

impl NoPod {
    fn start(message: impl AsRef<str>) -> Self {
        Self::Failed(Outcome::new(Reason::StartFailed, message.as_ref()))
    }

    pub(super) fn isolation(message: impl AsRef<str>) -> Self {
        Self::Failed(Outcome::new(Reason::IsolationFailed, message.as_ref()))
    }

    pub fn into_message(self) -> String {
        match self {
            Self::Quota(message)
            | Self::Lost(message)
            | Self::Broken(message)
            | Self::Failed(Outcome { message, .. }) => message,
        }
    }
}

impl From<kube::Error> for NoPod {
    fn from(error: kube::Error) -> Self {
        Self::Lost(format!("the API server fails: {error}"))
    }
}

pub struct Sandbox {
    pub pod: Held,
    pub link: Link,
    pub node: String,
    pub warm: bool,
    /// No later than the kubelet's start of the pod, from which its deadline counts.
    pub scheduled_at: Instant,
    pub proven_at: Instant,
    pub(super) asked: serde_json::Value,
    inside: Vec<Control>,
    pub(super) network: Proof,
    queries_dns: bool,
}

pub async fn launch(cluster: &'static Cluster, order: &Order<'_>) -> Result<Sandbox, NoPod> {
    let began = Instant::now();
    let mut sandbox = start(cluster, order).await?;
    if order.scope == Scope::Sockets && !sandbox.queries_dns {
        // The image carries the supervisor of an earlier release, so this release's is copied in over it.
        drop(sandbox);
        let mut shape = order.shape.clone();
        shape.runtime.has_supervisor = false;
        sandbox = Box::pin(start(cluster, &Order { shape: &shape, ..*order })).await?;
    }
    sandbox.prove(cluster, order.shape, order.scope, order.progress).await?;
    cluster.metrics.stage("pod", began.elapsed());
    Ok(sandbox)
}

/// A pod that is running and checked from inside, and whose network is yet to be proven.
async fn start(cluster: &'static Cluster, order: &Order<'_>) -> Result<Sandbox, NoPod> {
    let (pod, asked) = create::create(cluster, order).await?;
    if order.for_run {
        cluster.queue.quota_gave();
    }
    (order.progress)("the pod is starting".into());
    let (link, hello, scheduled_at) = reach::reach(cluster, &pod, order).await?;
    if hello.has_job {
        return Err(NoPod::isolation(
            "a new pod already has a job; take pods/exec in the sandbox namespace from all but the controller",
        ));
    }
    let node = pod.view().and_then(|pod| pod.spec.as_ref()?.node_name.clone()).ok_or_else(deleted)?;
    let inside = inspect(cluster, &node, &hello.facts, order.shape).await?;
    let (network, queries_dns) = (Proof::default(), hello.facts.queries_dns);
    Ok(Sandbox {
        pod,
        link,
        node,
        warm: false,
        scheduled_at,
        proven_at: scheduled_at,
        asked,
        inside,
        network,
        queries_dns,
    })
}

async fn inspect(cluster: &Cluster, node: &str, facts: &Facts, shape: &Shape) -> Result<Vec<Control>, NoPod> {
    let mut node_boot_id = String::new();
    if shape.isolation.runtime_class_name.is_some() {
        let node = Api::<Node>::all(cluster.client.clone()).get(node).await?;
        node_boot_id = node.status.and_then(|status| status.node_info).map(|info| info.boot_id).unwrap_or_default();
    }
    judge::judge(facts, shape, &node_boot_id).map_err(|cause| {
        cluster.nodes.avoid(node);
        NoPod::isolation(format!("on node {node}, {cause}"))
    })
}

/// Waits until the pod's status says something.
async fn reported(pod: &Held, says: impl Fn(&Pod) -> bool) -> Result<Arc<Pod>, NoPod> {
    let mut changes = pod.changes();
    let view =
        changes.wait_for(|view| view.as_deref().is_none_or(|pod| says(pod) || super::ended(Some(pod)).is_some())).await;
    view.ok().and_then(|view| view.clone()).filter(|pod| super::ended(Some(pod)).is_none()).ok_or_else(deleted)
}

fn deleted() -> NoPod {
    NoPod::Lost("the pod went while it was starting".into())
}

pub(super) fn image_id(pod: &Pod) -> Option<&str> {
    let container = pod
        .status
        .as_ref()?
        .container_statuses
        .iter()
        .flatten()
        .find(|container| container.name == manifest::CONTAINER)?;
    Some(container.image_id.as_str()).filter(|id| !id.is_empty())
}

/// The node's IPv4 address if it has one.
fn node_address(pod: &Pod) -> Option<std::net::IpAddr> {
    let status = pod.status.as_ref()?;
    let addresses = status.host_ips.iter().flatten().map(|host| &host.ip).chain(&status.host_ip);
    addresses.filter_map(|address| address.parse().ok()).min_by_key(std::net::IpAddr::is_ipv6)
}

impl Sandbox {
    /// Proves the network closed, for the first time or again.
    pub async fn prove(
        &mut self,
        cluster: &Cluster,
        shape: &Shape,
        scope: Scope,
        progress: &(dyn Fn(String) + Sync),
    ) -> Result<(), NoPod> {
        if !shape.isolation.waive_network_proof {
            let pod = reported(&self.pod, |pod| node_address(pod).is_some()).await?;
            let place = Place { node: &self.node, address: node_address(&pod).ok_or_else(deleted)? };
            let scope = if scope == Scope::MaybeSockets && !self.queries_dns { Scope::NoSockets } else { scope };
            let patience =
                Duration::from_secs(shape.isolation.proof_timeout_seconds.unwrap_or(DEFAULT_PROOF_SECONDS).into());
            let proof = proof::prove(cluster, &mut self.link, &place, scope, patience, progress).await;
            self.network = proof.map_err(|why| match why {
                Unproven::Link(error) => NoPod::Lost(format!("the pod failed during its proof: {error}")),
                Unproven::Open(doubt) => {
                    cluster.nodes.avoid(&self.node);
                    NoPod::isolation(doubt)
                }
            })?;
        }
        self.proven_at = Instant::now();
        Ok(())
    }

    /// Whether code with IP sockets may run here.
    pub fn allows_sockets(&self) -> bool {
        self.network.allows_sockets
    }

    pub fn controls(&self) -> impl Iterator<Item = Control> {
        self.inside.iter().chain(&self.network.controls).copied()
    }

    pub fn is_alive(&self) -> bool {
        super::ended(self.pod.view().as_deref()).is_none()
    }
}

/// Sees that a warm pod still answers, and that none of `targets` has opened since its proof.
pub(super) async fn recheck(cluster: &Cluster, link: &mut Link, node: &str, targets: &Targets) -> Result<(), NoPod> {
    match timeout(RECHECK_PATIENCE, link.probe(targets, RECHECK_MILLIS)).await {
        Ok(Ok(probed)) if probed.tcp.iter().chain(&probed.dns).any(|reach| *reach == Reach::Connected) => {
            Err(NoPod::Lost("a warm pod's network has opened since its proof".into()))
        }
        Ok(Ok(_)) => Ok(()),
        Ok(Err(error)) => Err(NoPod::Lost(format!("a warm pod failed: {error}"))),
        Err(_) => {
            cluster.nodes.avoid(node);
            Err(NoPod::Lost(format!("a warm pod on node {node} does not answer")))
        }
    }
}
