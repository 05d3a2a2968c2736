//! The control pods. A DaemonSet puts one on each node and allows it out, so it shows that a target can be reached
//! from there.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tokio::time::Instant;

use super::link::{Probed, Targets};
use super::{Link, LinkError};
use crate::api::labels;
use crate::controller::Cluster;

/// An open stream costs the API server memory, so that of a node without sandboxes is closed.
const IDLE: Duration = Duration::from_mins(5);

type SharedLink = Arc<tokio::sync::Mutex<Option<Link>>>;

#[derive(Default)]
pub struct ControlPods {
    /// By node, with the time of the last use.
    links: parking_lot::Mutex<HashMap<String, (SharedLink, Instant)>>,
}

#[derive(Debug, thiserror::Error)]
pub enum ControlPodError {
    #[error(
        "no control pod runs, so nothing can be proven; check the DaemonSet sandboxrun-control, and that the chart's \
         proof.nodeSelector and proof.tolerations cover this node"
    )]
    Missing,
    #[error("the control pod {0} has not started yet; if this lasts, `kubectl describe pod` says why")]
    Starting(String),
    #[error("the control pod fails, so nothing can be proven; check the DaemonSet sandboxrun-control: {0}")]
    Link(#[from] LinkError),
}

impl ControlPods {
    pub async fn probe(
        &self,
        cluster: &Cluster,
        node: &str,
        targets: &Targets,
        timeout_ms: u64,
    ) -> Result<Probed, ControlPodError> {
        let shared = self.link_to(node);
        let mut kept = shared.lock().await;
        // Taken out for the exchange: a caller that is cancelled must not leave its answer to the next.
        let mut link = match kept.take() {
            Some(link) => link,
            None => connect(cluster, node).await?,
        };
        let probed = link.probe(targets, timeout_ms).await?;
        *kept = Some(link);
        Ok(probed)
    }

    fn link_to(&self, node: &str) -> SharedLink {
        let mut links = self.links.lock();
        links.retain(|_, (_, used_at)| used_at.elapsed() < IDLE);
        let (link, used_at) = links.entry(node.to_owned()).or_insert_with(|| (SharedLink::default(), Instant::now()));
        *used_at = Instant::now();
        link.clone()
    }
}

async fn connect(cluster: &Cluster, node: &str) -> Result<Link, ControlPodError> {
    let mut problem = ControlPodError::Missing;
    for pod in cluster.pods.loose(labels::ROLE_CONTROL).iter().filter(|pod| is_for(pod, node)) {
        if pod.status.as_ref().is_none_or(|status| status.phase.as_deref() == Some("Pending")) {
            problem = ControlPodError::Starting(pod.name_any());
            continue;
        }
        match Link::open(cluster, &pod.name_any()).await {
            Ok((link, hello)) if hello.facts.queries_dns => return Ok(link),
            // One of the release before, which an upgrade is about to remove.
            Ok(_) => {}
            Err(error) => problem = error.into(),
        }
    }
    Err(problem)
}

fn is_for(pod: &Pod, node: &str) -> bool {
    pod.spec.as_ref().is_some_and(|spec| spec.node_name.as_deref() == Some(node))
}
