//! Claiming a pod for one run. The claim is all that a new leader needs, beside the run, to carry on.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use sandboxrun_api::egress::RunAccess;
use sandboxrun_api::plan::{Plan, ResolvedLimits};
use sandboxrun_api::storage::Storage;
use sandboxrun_api::{self as api, Control, Kernel, NetworkMode, labels};
use sandboxrun_protocol::Reach;
use sandboxrun_workspace::snapshot::SnapshotId;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::diagnose::image_id;
use super::link::Targets;
use super::{Launcher, Link, PodGuard, Sandbox, StartError, admitted, ended, manifest};
use crate::audit::Subject;

/// Limit: How long a pod outlives its run's timeout, for a new leader to fetch the result.
const GRACE: Duration = Duration::from_secs(30);
/// Limit: How much longer the pod of a run that writes a workspace waits for a controller, as it holds the only copy.
const UNSAVED_GRACE: Duration = Duration::from_mins(10);
/// Limit: The time for moving a run's inputs, or its outputs, beyond its timeout. `storage.transferSeconds` replaces both.
const TRANSFER: Duration = Duration::from_mins(2);
/// Limit: The bytes of scratch for which a run in a workspace gets one more second of that time.
const SCRATCH_IN_A_SECOND: u64 = 4 << 20;
/// How long a warm pod's last probe waits for a reply. It runs beside the claim, which takes about as long.
const RECHECK_MILLIS: u64 = 8;
/// Limit: How long a warm pod may take to answer before a run gives it up for another.
const RECHECK_TIMEOUT: Duration = Duration::from_secs(3);

/// The kubelet's writes of the pod's status can conflict with the claim.
const MAX_CLAIM_TRIES: usize = 5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub run: Subject,
    pub plan: Plan,
    /// Whether the run may move files to or from a bucket, a mirror or another run.
    pub transfers: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<ClaimedWorkspace>,
    /// This is stored in an annotation of its own, which is all that the proxy reads.
    #[serde(skip)]
    pub pass: Option<RunAccess>,
}

/// The workspace that the run found, and the snapshot that it starts from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClaimedWorkspace {
    pub uid: String,
    /// Who made it through the HTTP service.
    pub caller: Option<String>,
    pub snapshot: SnapshotId,
}

impl Claim {
    pub fn read(pod: &Pod) -> Option<Self> {
        let claim = serde_json::from_str(pod.annotations().get(labels::CLAIM)?).ok()?;
        let pass = pod.annotations().get(labels::EGRESS).and_then(|pass| serde_json::from_str(pass).ok());
        Some(Self { pass, ..claim })
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.plan.limits.timeout_seconds)
    }

    /// The time for the inputs, and then again for the outputs.
    pub fn transfer_time(&self) -> Option<Duration> {
        let workspace_bytes = match &self.plan.workspace {
            Some(workspace) if workspace.rules.volume.is_some() => workspace.rules.max_bytes(),
            Some(_) => self.plan.limits.scratch_bytes,
            None => 0,
        };
        self.transfers.then(|| transfer_time(self.timeout(), self.plan.storage.as_ref(), workspace_bytes))
    }

    /// The time from the claim until the kubelet ends the pod.
    pub fn pod_deadline(&self) -> Duration {
        let for_changes = if self.plan.writes_workspace() { UNSAVED_GRACE } else { Duration::ZERO };
        self.timeout() + self.transfer_time().unwrap_or_default() * 2 + GRACE + for_changes
    }

    /// The least time that a pod must have left when its run is bound.
    pub fn least_time_left(&self) -> Duration {
        self.pod_deadline().saturating_sub(GRACE / 2)
    }

    /// The longest [`Self::pod_deadline`] of any run within these limits.
    pub fn longest_pod_deadline(highest: &ResolvedLimits, storage: Option<&Storage>) -> Duration {
        let timeout = Duration::from_secs(highest.timeout_seconds);
        match storage {
            Some(_) => timeout + transfer_time(timeout, storage, highest.scratch_bytes) * 2 + GRACE + UNSAVED_GRACE,
            None => timeout + transfer_time(timeout, None, 0) * 2 + GRACE,
        }
    }
}

fn transfer_time(timeout: Duration, storage: Option<&Storage>, workspace_bytes: u64) -> Duration {
    match storage.and_then(|storage| storage.transfer_seconds) {
        Some(seconds) => Duration::from_secs(seconds.into()),
        None => timeout + TRANSFER + Duration::from_secs(workspace_bytes / SCRATCH_IN_A_SECOND),
    }
}

impl Launcher {
    /// Makes the pod one run's, and gives the record for that run's status. After [`StartError::Api`] the call can be
    /// repeated for the same pod.
    pub async fn claim(&self, sandbox: &mut Sandbox, claim: &Claim) -> Result<api::Sandbox, StartError> {
        let Sandbox { pod, link, node, warm, network, scheduled_at, .. } = sandbox;
        let targets = if claim.plan.mode == NetworkMode::None { &Targets::default() } else { &network.closed };
        let rechecked = async { if *warm { self.recheck(link, node, targets).await } else { Ok(()) } };
        // This is not `try_join`, because a probe that is cut short would leave its answer on the stream.
        let (claimed, rechecked) = tokio::join!(self.write_claim(pod, claim, *scheduled_at), rechecked);
        let claimed = rechecked.and(claimed)?;

        admitted::compare(&sandbox.asked, &claimed).map_err(StartError::isolation_failed)?;
        let record = sandbox.record(&claimed, &claim.plan);
        sandbox.pod.update(claimed);
        Ok(record)
    }

    /// Writes the claim, keeps autoscalers off the pod, and lowers its deadline so that the kubelet ends the run if
    /// nothing else does.
    async fn write_claim(&self, pod: &PodGuard, claim: &Claim, scheduled_at: Instant) -> Result<Pod, StartError> {
        let lost = || StartError::Lost("the pod went before it was claimed".into());
        let serialized = json!(claim).to_string();
        let annotations = json!({
            labels::CLAIM: serialized,
            labels::EGRESS: claim.pass.as_ref().map(|pass| json!(pass).to_string()),
            manifest::SAFE_TO_EVICT: "false",
            "karpenter.sh/do-not-disrupt": "true",
        });

        // This very claim is there if the answer to an earlier try was lost.
        let is_free = |seen: &Pod| {
            ended(Some(seen)).is_none()
                && seen.annotations().get(labels::CLAIM).is_none_or(|found| *found == serialized)
        };

        let api = Api::<Pod>::namespaced(self.client.clone(), &self.config.sandbox_namespace);
        for _ in 0..MAX_CLAIM_TRIES {
            let seen = pod.view().filter(|seen| is_free(seen)).ok_or_else(lost)?;
            let current = seen.spec.as_ref().and_then(|spec| u64::try_from(spec.active_deadline_seconds?).ok());
            // The deadline counts from the pod's start, and can only be lowered.
            let wanted = scheduled_at.elapsed() + claim.pod_deadline();
            let deadline = wanted.as_secs().min(current.unwrap_or(u64::MAX));

            let patch = json!({
                "metadata": {
                    "resourceVersion": seen.metadata.resource_version,
                    "annotations": annotations,
                    // This clears the managed fields, and the API server then tracks none in this write or any later
                    // one.
                    "managedFields": [{}],
                },
                "spec": {"activeDeadlineSeconds": deadline},
            });

            match api.patch(&pod.name, &PatchParams::default(), &Patch::Merge(&patch)).await {
                Ok(claimed) => return Ok(claimed),
                Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => {
                    drop(pod.refresh().await?);
                }
                Err(error) => return Err(error.into()),
            }
        }
        Err(lost())
    }

    /// Checks that a warm pod still answers, and that none of `targets` has opened since its proof.
    async fn recheck(&self, link: &mut Link, node: &str, targets: &Targets) -> Result<(), StartError> {
        match timeout(RECHECK_TIMEOUT, link.probe(targets, RECHECK_MILLIS)).await {
            Ok(Ok(probed)) if probed.tcp.iter().chain(&probed.dns).any(|reach| *reach == Reach::Connected) => {
                Err(StartError::Lost("a warm pod's network has opened since its proof".into()))
            }
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) => Err(StartError::Lost(format!("a warm pod failed: {error}"))),
            Err(_) => {
                self.nodes.avoid(node);
                Err(StartError::Lost(format!("a warm pod on node {node} does not answer")))
            }
        }
    }
}

impl Sandbox {
    fn record(&self, pod: &Pod, plan: &Plan) -> api::Sandbox {
        let controls = self.controls().chain((plan.mode == NetworkMode::None).then_some(Control::NoIpSockets));
        let Targets { tcp, dns } = &self.network.closed;
        let tcp = tcp.iter().map(|target| format!("tcp://{target}"));
        let udp = dns.iter().map(|server| format!("udp://{server}"));
        let has_own_kernel = self.controls().any(|control| control == Control::SeparateKernel);

        api::Sandbox {
            probed: tcp.chain(udp).collect(),
            pod: pod.name_any(),
            pod_uid: pod.uid().unwrap_or_default(),
            node: self.node.clone(),
            warm: self.warm,
            image: plan.template.runtime.image.clone(),
            image_id: image_id(pod).unwrap_or_default().to_owned(),
            kernel: if has_own_kernel { Kernel::Separate } else { Kernel::Shared },
            controls: controls.map(|control| control.to_string()).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use sandboxrun_fixtures::{lost, policy, released, run};

    use super::*;

    #[test]
    fn a_larger_workspace_has_longer_to_load_and_a_warm_pod_lasts_for_the_largest() {
        let limits = json!({"max": {"scratchSize": "1536Mi"}});
        let policy: api::SandboxPolicy =
            policy(&json!({"limits": limits, "storage": {"bucket": "b"}, "workspaces": {}}));
        let claim = |spec: serde_json::Value| {
            let spec = run(&spec);
            let plan = api::plan::plan(&spec, &policy).unwrap();
            Claim { run: Subject::of(&policy.metadata, &spec), plan, transfers: true, workspace: None, pass: None }
        };
        let largest = claim(json!({"workspace": {"name": "w"}, "limits": {"scratchSize": "1536Mi"}}));
        let claims = [&claim(json!({})), &claim(json!({"workspace": {"name": "w"}})), &largest];
        assert_eq!(claims.map(|claim| claim.transfer_time().unwrap().as_secs()), [150, 214, 534]);
        let highest = ResolvedLimits::highest(&policy.spec.limits);
        assert_eq!(Claim::longest_pod_deadline(&highest, policy.spec.storage.as_ref()), largest.pod_deadline());
    }

    #[test]
    fn a_released_claim_opens_whole_so_that_an_upgrade_loses_no_run() {
        for stored in released("claim.json") {
            assert_eq!(lost(&stored, &json!(serde_json::from_value::<Claim>(stored.clone()).unwrap())), [""; 0]);
        }
    }
}
