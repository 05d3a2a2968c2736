//! Makes a [`Sandbox`]: a pod that is running, connected and proven, and has never seen code.

mod connect;
mod create;

use std::net::IpAddr;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use sandboxrun_api::plan::PodTemplate;
use sandboxrun_api::{CauseCode, Control, Reason};
use sandboxrun_protocol::Facts;
use tokio::time::Instant;

use self::connect::Connection;
use super::controls::check_controls;
use super::proof::{PodNode, Proof, ProofError};
use super::{Launcher, PodGuard, PodRequest, Progress, ProofScope, Sandbox, StartError, ended, image_id};
use crate::outcome::Outcome;

const DEFAULT_PROOF_SECONDS: u32 = 30;

impl Launcher {
    pub async fn launch(&self, request: &PodRequest<'_>) -> Result<Sandbox, StartError> {
        let began = Instant::now();
        let mut sandbox = self.start(request).await?;
        self.prove(&mut sandbox, request.template, request.scope, |why| request.waits_for(why)).await?;
        self.metrics.stage("pod", began.elapsed());
        Ok(sandbox)
    }

    /// Starts a pod that runs this build's supervisor. If the image carries another build, ours is copied in over it.
    async fn start_supervisor(&self, request: &PodRequest<'_>) -> Result<(PodGuard, Pod, Connection), StartError> {
        let mut template = request.template.clone();
        loop {
            // A virtual machine needs the init container anyway, so it never starts with the image's supervisor.
            if self.is_virtual_machine(&template) || self.other_builds.lock().contains(&template.runtime.image) {
                template.runtime.has_supervisor = false;
            }
            let request = PodRequest { template: &template, ..*request };

            let (mut pod, asked) = self.create(&request).await?;
            (request.progress)(Progress::Created);
            request.waits_for(connect::STARTING.into());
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

    fn is_virtual_machine(&self, template: &PodTemplate) -> bool {
        let class = template.isolation.runtime_class_name.as_ref();
        class.is_some_and(|class| self.state.current().is_virtual_machine(class))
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
        check_kept_image(&pod, request.template)?;
        Ok(Sandbox {
            inside: self.inspect(&node, &hello.facts, request.template).await?,
            pod,
            link,
            node,
            warm: false,
            scheduled_at,
            proven_at: scheduled_at,
            working_dir: hello.facts.working_dir,
            asked,
            network: Proof::default(),
        })
    }

    async fn inspect(&self, node: &str, facts: &Facts, template: &PodTemplate) -> Result<Vec<Control>, StartError> {
        if template.is_own_image && facts.is_foreign_image {
            let why =
                format!("the image's programs are for another architecture than node {node}'s; build it for that one");
            return Err(StartError::Failed(
                Outcome::new(Reason::StartFailed, why).caused_by(CauseCode::ImageArchitecture),
            ));
        }

        let mut node_boot_id = String::new();
        if template.isolation.runtime_class_name.is_some() {
            let node = Api::<Node>::all(self.client.clone()).get(node).await?;
            node_boot_id = node.status.and_then(|status| status.node_info).map(|info| info.boot_id).unwrap_or_default();
        }

        check_controls(facts, template, &node_boot_id).map_err(|cause| {
            let problems: String = facts.problems.iter().flat_map(|problem| ["; ", problem]).collect();
            let outcome = Outcome::new(Reason::IsolationFailed, format!("on node {node}, {cause}{problems}"));
            // A run's own image may be the cause, and must not be able to steer other runs away from a node.
            if !template.is_own_image {
                self.nodes.avoid(node);
            }
            let is_images_fault = template.is_own_image && cause.is_in_image();
            StartError::Failed(if is_images_fault { outcome.caused_by(CauseCode::ImageUnsafe) } else { outcome })
        })
    }

    /// Proves the network closed, for the first time or again.
    pub async fn prove(
        &self,
        sandbox: &mut Sandbox,
        template: &PodTemplate,
        scope: ProofScope,
        waits_for: impl Fn(String),
    ) -> Result<(), StartError> {
        if !template.isolation.waive_network_proof {
            let node = PodNode { name: &sandbox.node, address: reported_node_address(&sandbox.pod).await? };
            let seconds = template.isolation.proof_timeout_seconds.unwrap_or(DEFAULT_PROOF_SECONDS);
            let time_limit = Duration::from_secs(seconds.into());

            let proof = self.prover.prove(&mut sandbox.link, &node, scope, time_limit, waits_for).await;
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

/// An image that came from no registry has no digest to be started by, so its tag must still mean the same.
fn check_kept_image(pod: &PodGuard, template: &PodTemplate) -> Result<(), StartError> {
    let Some(kept) = template.kept_image.as_ref().filter(|kept| !kept.reference.contains('@')) else { return Ok(()) };
    if pod.view().is_some_and(|pod| image_id(&pod).is_some_and(|id| id != kept.image_id)) {
        return Err(StartError::start_failed(format!(
            "the image {} is no longer {}, which the run's files were made with; put that image back on the node",
            kept.reference, kept.image_id
        )));
    }
    Ok(())
}

/// Waits until the pod's status has the address.
async fn reported_node_address(pod: &PodGuard) -> Result<IpAddr, StartError> {
    let mut changes = pod.changes();
    loop {
        let view = changes.borrow_and_update().clone();
        if ended(view.as_deref()).is_some() {
            return Err(StartError::deleted());
        }
        if let Some(address) = view.as_deref().and_then(node_address) {
            return Ok(address);
        }
        changes.changed().await.map_err(|_| StartError::deleted())?;
    }
}

/// The node's IPv4 address if it has one.
fn node_address(pod: &Pod) -> Option<IpAddr> {
    let status = pod.status.as_ref()?;
    let addresses = status.host_ips.iter().flatten().map(|host| &host.ip).chain(&status.host_ip);
    addresses.filter_map(|address| address.parse().ok()).min_by_key(IpAddr::is_ipv6)
}
