//! Claiming a pod for one run. The claim is all that a new leader needs, beside the run, to carry on.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::Instant;

use super::launch::{image_id, recheck};
use super::link::Targets;
use super::{Held, NoPod, Sandbox, admitted, manifest};
use crate::api::egress::Pass;
use crate::api::{self, Control, Kernel, NetworkMode, labels};
use crate::controller::Cluster;
use crate::controller::audit::Subject;
use crate::plan::Plan;

/// Limit: How long a pod outlives its run's timeout, for a new leader to fetch the result.
const GRACE: Duration = Duration::from_secs(30);
/// Limit: The time added for moving files to or from a bucket, a mirror or another run.
const TRANSFER: Duration = Duration::from_mins(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub run: Subject,
    pub plan: Plan,
    /// Whether the run gets [`TRANSFER`].
    pub transfers: bool,
    /// Stored in an annotation of its own, which is all that the proxy reads.
    #[serde(skip)]
    pub pass: Option<Pass>,
}

impl Claim {
    pub fn read(pod: &Pod) -> Option<Self> {
        let claim = serde_json::from_str(pod.annotations().get(labels::CLAIM)?).ok()?;
        let pass = pod.annotations().get(labels::EGRESS).and_then(|pass| serde_json::from_str(pass).ok());
        Some(Self { pass, ..claim })
    }

    pub fn transfer_time(&self) -> Duration {
        if self.transfers { TRANSFER } else { Duration::ZERO }
    }

    /// From the claim until the kubelet ends the pod.
    pub fn span(&self) -> Duration {
        Duration::from_secs(self.plan.ceilings.timeout_seconds) + self.transfer_time() + GRACE
    }

    /// The longest span of a run with this timeout.
    pub fn longest_span(timeout_seconds: u64) -> Duration {
        Duration::from_secs(timeout_seconds) + TRANSFER + GRACE
    }
}

impl Sandbox {
    /// Makes the pod one run's, and gives the record for that run's status.
    pub async fn claim(&mut self, cluster: &Cluster, claim: &Claim) -> Result<api::Sandbox, NoPod> {
        let targets = if claim.plan.mode == NetworkMode::None { &Targets::default() } else { &self.network.closed };
        let still_fit =
            async { if self.warm { recheck(cluster, &mut self.link, &self.node, targets).await } else { Ok(()) } };
        let (claimed, ()) = tokio::try_join!(mark(cluster, &self.pod, claim, self.scheduled_at), still_fit)?;
        admitted::compare(&self.asked, &json!(claimed)).map_err(NoPod::isolation)?;
        let record = self.record(&claimed, &claim.plan);
        self.pod.update(claimed);
        Ok(record)
    }

    fn record(&self, pod: &Pod, plan: &Plan) -> api::Sandbox {
        let controls = self.controls().chain((plan.mode == NetworkMode::None).then_some(Control::NoIpSockets));
        let Targets { tcp, dns } = &self.network.closed;
        let probed = tcp.iter().map(|target| format!("tcp://{target}"));
        api::Sandbox {
            probed: probed.chain(dns.iter().map(|server| format!("udp://{server}"))).collect(),
            pod: pod.name_any(),
            pod_uid: pod.uid().unwrap_or_default(),
            node: self.node.clone(),
            warm: self.warm,
            image: plan.shape.runtime.image.clone(),
            image_id: image_id(pod).unwrap_or_default().to_owned(),
            kernel: if self.controls().any(|control| control == Control::SeparateKernel) {
                Kernel::Separate
            } else {
                Kernel::Shared
            },
            controls: controls.map(|control| control.to_string()).collect(),
        }
    }
}

/// Writes the claim, keeps autoscalers off the pod, and lowers its deadline so that the kubelet ends the run if nothing
/// else does.
async fn mark(cluster: &Cluster, pod: &Held, claim: &Claim, scheduled_at: Instant) -> Result<Pod, NoPod> {
    let lost = || NoPod::Lost("the pod went before it was claimed".into());
    let annotations = json!({
        labels::CLAIM: json!(claim).to_string(),
        labels::EGRESS: claim.pass.as_ref().map(|pass| json!(pass).to_string()),
        manifest::SAFE_TO_EVICT: "false",
        "karpenter.sh/do-not-disrupt": "true",
    });
    let is_free =
        |seen: &Arc<Pod>| super::ended(Some(seen)).is_none() && !seen.annotations().contains_key(labels::CLAIM);
    for _ in 0..5 {
        let seen = pod.view().filter(is_free).ok_or_else(lost)?;
        let standing = seen.spec.as_ref().and_then(|spec| u64::try_from(spec.active_deadline_seconds?).ok());
        let patch = json!({
            "metadata": {"resourceVersion": seen.metadata.resource_version, "annotations": annotations},
            // It counts from the pod's start, and can only be lowered.
            "spec": {"activeDeadlineSeconds": (scheduled_at.elapsed() + claim.span()).as_secs().min(standing.unwrap_or(u64::MAX))},
        });
        cluster.lease.exit_unless_held();
        match cluster.pod_api.patch(&pod.name, &PatchParams::default(), &Patch::Merge(&patch)).await {
            Ok(claimed) => return Ok(claimed),
            Err(kube::Error::Api(status)) if status.is_conflict() => drop(pod.refresh().await?),
            Err(error) => return Err(error.into()),
        }
    }
    Err(lost())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::compatibility::{lost, released};

    #[test]
    fn a_released_claim_opens_whole_so_that_an_upgrade_loses_no_run() {
        for stored in released("claim.json") {
            assert_eq!(lost(&stored, &json!(serde_json::from_value::<Claim>(stored.clone()).unwrap())), [""; 0]);
        }
    }
}
