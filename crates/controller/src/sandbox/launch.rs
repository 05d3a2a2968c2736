//! Makes a [`Sandbox`]: a pod that is running, connected and proven, and has never seen code.

mod connect;
mod create;

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, Client};
use sandboxrun_api::Control;
use sandboxrun_api::plan::PodTemplate;
use sandboxrun_protocol::Facts;
use tokio::time::Instant;

use self::connect::Connection;
use super::controls::check_controls;
use super::proof::{Place, Proof, ProofError};
use super::{PodGuard, Pods, Prover, Sandbox, Scope, Shortage, StartError, Transport, Warnings, ended};
use crate::config::Config;
use crate::metrics::Metrics;
use crate::state::{Nodes, StateWatch};

const DEFAULT_PROOF_SECONDS: u32 = 30;

pub struct Launcher {
    pub config: Arc<Config>,
    pub client: Client,
    pub pods: Arc<Pods>,
    pub warnings: Warnings,
    pub prover: Prover,
    pub transport: Arc<dyn Transport>,
    pub nodes: Arc<Nodes>,
    pub state: StateWatch,
    pub metrics: Arc<Metrics>,
    /// The UID of the pods' owner, and when it was read.
    pub owner: parking_lot::Mutex<Option<(String, Instant)>>,
    /// The images in which a pod has found a supervisor of another build. Only policies name images, so there are few.
    pub other_builds: parking_lot::Mutex<HashSet<String>>,
}

#[derive(Clone, Copy)]
pub struct PodRequest<'a> {
    pub template: &'a PodTemplate,
    /// After this long the kubelet ends the pod, whatever became of the controller.
    pub lifetime: Duration,
    pub scope: Scope,
    pub purpose: Purpose,
    pub progress: &'a (dyn Fn(Progress<'_>) + Sync),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A run waits for the pod.
    Run,
    Pool,
}

/// What a pod that is starting has reached, or waits for.
pub enum Progress<'a> {
    /// The API server has admitted the pod.
    Created,
    /// The scheduler has no node for the pod. This is repeated each second while it lasts.
    Unschedulable {
        why: String,
        pod: &'a Pod,
        shortage: Shortage,
    },
    Waiting(String),
}

impl Launcher {
    pub async fn launch(&self, request: &PodRequest<'_>) -> Result<Sandbox, StartError> {
        let began = Instant::now();
        let mut sandbox = self.start(request).await?;
        self.prove(&mut sandbox, request.template, request.scope, |why| (request.progress)(Progress::Waiting(why)))
            .await?;
        self.metrics.stage("pod", began.elapsed());
        Ok(sandbox)
    }

    /// Starts a pod that runs this build's supervisor. If the image carries another build, ours is copied in over it.
    async fn start_supervisor(&self, request: &PodRequest<'_>) -> Result<(PodGuard, Pod, Connection), StartError> {
        let mut template = request.template.clone();
        loop {
            if self.other_builds.lock().contains(&template.runtime.image) {
                template.runtime.has_supervisor = false;
            }
            let request = PodRequest { template: &template, ..*request };

            let (mut pod, asked) = self.create(&request).await?;
            (request.progress)(Progress::Created);
            (request.progress)(Progress::Waiting(connect::STARTING.into()));
            if let Some(connection) = self.connect(&pod, &request).await? {
                return Ok((pod, asked, connection));
            }

            // The second pod may need the room of this one.
            pod.urgent = true;
            let image = &template.runtime.image;
            if self.other_builds.lock().insert(image.clone()) {
                tracing::info!(image, "the image's supervisor is another build; copying ours into its pods");
            }
        }
    }

    /// Starts a pod and checks it from inside. Its network is yet to be proven.
    async fn start(&self, request: &PodRequest<'_>) -> Result<Sandbox, StartError> {
        let (pod, asked, Connection { link, hello, scheduled_at }) = self.start_supervisor(request).await?;
        if hello.has_job {
            return Err(StartError::isolation_failed(
                "a new pod already has a job; take pods/exec in the sandbox namespace from all but the controller",
            ));
        }
        let node = pod.view().and_then(|pod| pod.spec.as_ref()?.node_name.clone()).ok_or_else(StartError::deleted)?;
        Ok(Sandbox {
            inside: self.inspect(&node, &hello.facts, request.template).await?,
            pod,
            link,
            node,
            warm: false,
            scheduled_at,
            proven_at: scheduled_at,
            asked,
            network: Proof::default(),
        })
    }

    async fn inspect(&self, node: &str, facts: &Facts, template: &PodTemplate) -> Result<Vec<Control>, StartError> {
        let mut node_boot_id = String::new();
        if template.isolation.runtime_class_name.is_some() {
            let node = Api::<Node>::all(self.client.clone()).get(node).await?;
            node_boot_id = node.status.and_then(|status| status.node_info).map(|info| info.boot_id).unwrap_or_default();
        }
        check_controls(facts, template, &node_boot_id).map_err(|cause| {
            self.nodes.avoid(node);
            let problems = facts.problems.iter().flat_map(|problem| ["; ", problem]).collect::<String>();
            StartError::isolation_failed(format!("on node {node}, {cause}{problems}"))
        })
    }

    /// Proves the network closed, for the first time or again.
    pub async fn prove(
        &self,
        sandbox: &mut Sandbox,
        template: &PodTemplate,
        scope: Scope,
        waits_for: impl Fn(String),
    ) -> Result<(), StartError> {
        if !template.isolation.waive_network_proof {
            let place = Place { node: &sandbox.node, address: reported_node_address(&sandbox.pod).await? };
            let patience =
                Duration::from_secs(template.isolation.proof_timeout_seconds.unwrap_or(DEFAULT_PROOF_SECONDS).into());
            let proof = self.prover.prove(&mut sandbox.link, &place, scope, patience, waits_for).await;
            sandbox.network = proof.map_err(|error| match error {
                ProofError::Link(_) => StartError::Lost(error.to_string()),
                ProofError::Unproven { .. } => {
                    self.nodes.avoid(&sandbox.node);
                    StartError::isolation_failed(error)
                }
            })?;
        }
        sandbox.proven_at = Instant::now();
        Ok(())
    }
}

/// Waits until the pod's status has the address.
async fn reported_node_address(pod: &PodGuard) -> Result<IpAddr, StartError> {
    let mut changes = pod.changes();
    let view = changes
        .wait_for(|view| ended(view.as_deref()).is_some() || view.as_deref().and_then(node_address).is_some())
        .await;
    let view = view.ok().and_then(|view| view.clone()).filter(|pod| ended(Some(pod)).is_none());
    view.as_deref().and_then(node_address).ok_or_else(StartError::deleted)
}

/// The node's IPv4 address if it has one.
fn node_address(pod: &Pod) -> Option<IpAddr> {
    let status = pod.status.as_ref()?;
    let addresses = status.host_ips.iter().flatten().map(|host| &host.ip).chain(&status.host_ip);
    addresses.filter_map(|address| address.parse().ok()).min_by_key(IpAddr::is_ipv6)
}
