//! Makes a volume with its agent, and proves both.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::api::node::v1::RuntimeClass;
use kube::Api;
use sandboxrun_api::plan::{PodTemplate, SharedVolume, WorkspacePlan};
use sandboxrun_api::{Isolation, Quantity, Reason, Runtime, Toleration};
use sandboxrun_protocol::volume::VolumeReport;
use sandboxrun_protocol::{Report, Request};

use super::Agent;
use super::requests::ANSWER_TIMEOUT;
use crate::outcome::Outcome;
use crate::sandbox::{Claim, Launcher, NewVolume, PodRequest, Progress, ProofScope, Purpose, StartError, claim_name};
use crate::workspace::volume::Volumes;

/// Limit: The memory of a volume's agent, beside what it gets for each file and each GiB that its policy allows.
const AGENT_BYTES: u64 = 128 << 20;
/// Limit: An agent's memory for each file. Most of it is the kernel's cache of the inode, without which a step is slow.
const AGENT_BYTES_PER_FILE: u64 = 2560;

impl Agent {
    pub async fn start(
        volumes: &Arc<Volumes>,
        run: &Claim,
        on_wait: impl Fn(String) + Sync,
    ) -> Result<Self, StartError> {
        let planned =
            run.plan.workspace.as_ref().ok_or_else(|| StartError::start_failed("the run has no workspace"))?;
        let new_volume = NewVolume {
            class: planned.rules.volume.clone().unwrap_or_default().storage_class_name,
            bytes: planned.rules.volume_bytes(),
            made_for: format!("{}/{}", run.run.namespace, planned.asked.name),
        };
        let class = &new_volume.class;

        let progress = |progress: Progress<'_>| {
            if let Progress::Waiting(why) | Progress::Pulling(why) | Progress::Unschedulable { why, .. } = progress {
                on_wait(format!("the run waits for a volume of the StorageClass {class:?}, and for its agent: {why}"));
            }
        };
        let request = PodRequest {
            template: &agent_template(&volumes.launcher, &run.plan.template, planned).await?,
            lifetime: Duration::MAX,
            scope: ProofScope::NoSockets,
            purpose: Purpose::Run,
            new_volume: Some(&new_volume),
            progress: &progress,
        };
        let mut sandbox = volumes.launcher.launch(&request).await.map_err(|error| match error {
            StartError::Failed(outcome) => {
                let message =
                    format!("the volume's agent, which runs on the node's kernel, failed: {}", outcome.message);
                StartError::Failed(Outcome::new(outcome.reason, message))
            }
            other => other,
        })?;

        let kept = &run.plan.template;
        let keep = Request::KeepVolume { folders: kept.kept_folders().to_vec(), working_dir: kept.kept_working_dir() };
        let Ok(Report::Volume(VolumeReport::Checked(checked))) = sandbox.link.ask(keep, ANSWER_TIMEOUT).await else {
            return Err(StartError::Lost("the volume's agent did not answer".into()));
        };
        let capacity = claimed_bytes(&volumes.launcher, &sandbox.pod.name).await?;
        if let Err(why) = checked.and_then(|bytes| check_bound(bytes, capacity.unwrap_or(new_volume.bytes))) {
            let message = format!("a volume of the StorageClass {class:?} cannot hold a workspace: {why}");
            return Err(StartError::Failed(Outcome::new(Reason::IsolationFailed, message)));
        }

        let volume = SharedVolume { agent: sandbox.pod.name.clone(), node: sandbox.node };
        Ok(Self {
            volumes: volumes.clone(),
            volume,
            pod: sandbox.pod,
            link: Some(sandbox.link),
            loaded: None,
            scanned: None,
        })
    }
}

/// The agent runs on the node's own kernel, where a walk is fast and inodes keep their numbers. It must go to a node that
/// can run the policy's RuntimeClass, because every pod of the workspace follows it there.
async fn agent_template(
    launcher: &Launcher,
    of_run: &PodTemplate,
    planned: &WorkspacePlan,
) -> Result<PodTemplate, StartError> {
    let mut scheduling = of_run.scheduling.clone();
    if let Some(name) = &of_run.isolation.runtime_class_name {
        let class = Api::<RuntimeClass>::all(launcher.client.clone()).get(name).await?;
        let of_class = class.scheduling.unwrap_or_default();
        scheduling.node_selector.extend(of_class.node_selector.unwrap_or_default());
        let tolerations = of_class.tolerations.into_iter().flatten();
        scheduling.tolerations.extend(tolerations.map(|own| Toleration {
            key: own.key,
            operator: own.operator,
            value: own.value,
            effect: own.effect,
        }));
    }

    // The agent keeps a hash for each 64 KiB, and a scan that finds all changed has them three times.
    let for_content = planned.rules.max_bytes() / 512;
    let image = launcher.config.supervisor_image.clone();
    Ok(PodTemplate {
        policy: of_run.policy.clone(),
        runtime: Runtime { image, has_supervisor: true, ..Runtime::default() },
        isolation: Isolation { runtime_class_name: None, shared_kernel: true, ..of_run.isolation.clone() },
        scheduling,
        cpu_millis: 2000,
        memory_bytes: (AGENT_BYTES + planned.rules.max_entries() * AGENT_BYTES_PER_FILE + for_content)
            .next_multiple_of(1 << 20),
        scratch_bytes: 1 << 20,
        proxy: false,
        is_own_image: false,
        kept_image: None,
        volume: None,
    })
}

/// A provisioner may round a claim up, so the bound is the capacity that the claim was given.
async fn claimed_bytes(launcher: &Launcher, agent: &str) -> Result<Option<u64>, StartError> {
    let claims = Api::<PersistentVolumeClaim>::namespaced(launcher.client.clone(), &launcher.config.sandbox_namespace);
    let capacity = claims.get(&claim_name(agent)).await?.status.and_then(|status| status.capacity?.remove("storage"));
    Ok(capacity.and_then(|capacity| Quantity::parse_millis(&capacity.0)).map(|millis| millis / 1000))
}

/// Some provisioners hand out a folder of the node's disk, which code could fill whatever its claim says.
fn check_bound(file_system_bytes: u64, claimed_bytes: u64) -> Result<(), String> {
    if file_system_bytes <= claimed_bytes {
        return Ok(());
    }
    Err(format!(
        "its size is not bounded, since its file system has {} MiB and its claim {}; use a class that gives each volume a \
         file system of its own",
        file_system_bytes >> 20,
        claimed_bytes >> 20
    ))
}
