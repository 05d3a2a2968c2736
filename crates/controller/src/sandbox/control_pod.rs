//! The control pods. A DaemonSet puts one on each node and allows it out, so it shows that a target can be reached
//! from there.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use sandboxrun_api::labels;
use tokio::time::Instant;

use super::link::{Probed, Targets};
use super::{Link, LinkError, Pods, Transport};
use crate::kube::SingleFlight;

/// An open stream costs the API server memory, so that of a node without sandboxes is closed.
const IDLE: Duration = Duration::from_mins(5);

/// The stream to one node's control pod, if one is open.
type ControlPod = Arc<tokio::sync::Mutex<Option<Link>>>;

pub struct ControlPods {
    pods: Arc<Pods>,
    transport: Arc<dyn Transport>,
    /// The stream of each node, with the time of its last use.
    by_node: parking_lot::Mutex<HashMap<String, (ControlPod, Instant)>>,
    probes: SingleFlight<(String, Targets), Result<Probed, Arc<ControlPodError>>>,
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
    pub fn new(pods: Arc<Pods>, transport: Arc<dyn Transport>) -> Self {
        Self { pods, transport, by_node: parking_lot::Mutex::default(), probes: SingleFlight::default() }
    }

    /// The proofs of one node share a probe that began after each of them asked. Nodes never wait for each other.
    pub async fn probe(&self, node: &str, targets: &Targets, timeout_ms: u64) -> Result<Probed, Arc<ControlPodError>> {
        let probe = || async { self.probe_once(node, targets, timeout_ms).await.map_err(Arc::new) };
        self.probes.read((node.to_owned(), targets.clone()), probe).await
    }

    async fn probe_once(&self, node: &str, targets: &Targets, timeout_ms: u64) -> Result<Probed, ControlPodError> {
        let control_pod = self.on_node(node);
        let mut kept = control_pod.lock().await;
        // The link is taken out for the exchange, so that a caller that is cancelled does not leave its answer to the
        // next.
        let mut link = match kept.take() {
            Some(link) => link,
            None => self.connect(node).await?,
        };
        let probed = link.probe(targets, timeout_ms).await?;
        *kept = Some(link);
        Ok(probed)
    }

    fn on_node(&self, node: &str) -> ControlPod {
        let mut all = self.by_node.lock();
        all.retain(|_, (_, used_at)| used_at.elapsed() < IDLE);
        let (control_pod, used_at) =
            all.entry(node.to_owned()).or_insert_with(|| (ControlPod::default(), Instant::now()));
        *used_at = Instant::now();
        control_pod.clone()
    }

    async fn connect(&self, node: &str) -> Result<Link, ControlPodError> {
        let mut pods = self.pods.unguarded(labels::ROLE_CONTROL);
        pods.retain(|pod| is_for(pod, node));
        // During an upgrade a node has two. The older one serves only until the newer one has started.
        pods.sort_by_key(|pod| std::cmp::Reverse(pod.creation_timestamp()));

        let mut problem = ControlPodError::Missing;
        for pod in pods {
            if pod.status.as_ref().is_none_or(|status| status.phase.as_deref() == Some("Pending")) {
                problem = ControlPodError::Starting(pod.name_any());
                continue;
            }
            match Link::open(&*self.transport, &pod.name_any()).await {
                Ok((link, _)) => return Ok(link),
                Err(error) => problem = error.into(),
            }
        }
        Err(problem)
    }
}

fn is_for(pod: &Pod, node: &str) -> bool {
    pod.spec.as_ref().is_some_and(|spec| spec.node_name.as_deref() == Some(node))
}
