//! Each policy's status: `Ready` and `observedGeneration`, as Flux and Argo CD read them, and its pools.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use kube::core::DeserializeGuard;
use kube::runtime::events::EventType;
use kube::{Api, Client, Resource};
use sandboxrun_api::plan::{PolicyRevision, content};
use sandboxrun_api::{Condition, PolicyStatus, PoolStatus, SandboxPolicy};
use serde_json::json;

use crate::kube::Events;
use crate::outcome::Outcome;
use crate::pool::Pools;
use crate::state::{Activity, Admission, ClusterState, Policy, StateWatch};

/// What the CRD has room for.
const MAX_POOLS: usize = 64;

pub struct Publisher {
    pub client: Client,
    pub state: StateWatch,
    pub pools: Arc<Pools>,
    pub load: Arc<Activity>,
    pub events: Events,
}

impl Publisher {
    pub async fn publish(self) {
        let mut written: HashMap<String, PolicyStatus> = HashMap::new();
        loop {
            self.load.quiet(Duration::from_secs(1)).await;
            let (state, pools) = (self.state.current().clone(), self.pools.statuses());
            written.retain(|uid, _| state.policies.values().any(|policy| policy.revision.uid == *uid));
            for policy in state.policies.values().filter(|_| state.admission != Admission::Unknown) {
                let stored = || policy.read.as_ref().ok().and_then(|policy| policy.status.clone()).unwrap_or_default();
                let last = written.entry(policy.revision.uid.clone()).or_insert_with(stored);
                let pools = pools
                    .iter()
                    .filter(|(origin, _)| *origin == policy.revision)
                    .map(|(_, pool)| pool.clone())
                    .take(MAX_POOLS)
                    .collect();
                let obstacle = obstacle(policy, &state)
                    .or_else(|| Some(("IsolationFailed", self.pools.unproven(&policy.revision)?)));
                let status = status(policy, obstacle, pools, last);
                if status != *last {
                    match self.write(&policy.revision, &status, last).await {
                        Ok(()) => *last = status,
                        Err(error) => {
                            tracing::warn!(policy = policy.revision.name, %error, "cannot write a policy's status");
                        }
                    }
                }
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    async fn write(&self, origin: &PolicyRevision, status: &PolicyStatus, last: &PolicyStatus) -> kube::Result<()> {
        let patch = json!({
            "metadata": {"uid": origin.uid},
            "status": {"observedGeneration": status.observed_generation, "conditions": status.conditions, "pools": status.pools},
        });
        Api::<DeserializeGuard<SandboxPolicy>>::all(self.client.clone())
            .patch_status(&origin.name, &PatchParams::default(), &Patch::Merge(patch))
            .await?;
        let is_news = |ready: &&Condition| {
            ready.status == "False" && last.conditions.iter().all(|old| old.reason != ready.reason)
        };
        if let Some(ready) = status.conditions.iter().find(is_news) {
            let about = ObjectReference {
                api_version: Some(SandboxPolicy::api_version(&()).into()),
                kind: Some(SandboxPolicy::kind(&()).into()),
                name: Some(origin.name.clone()),
                uid: Some(origin.uid.clone()),
                ..ObjectReference::default()
            };
            self.events.publish(about, EventType::Warning, &ready.reason, &ready.message);
        }
        Ok(())
    }
}

fn status(
    policy: &Policy,
    obstacle: Option<(&str, String)>,
    pools: Vec<PoolStatus>,
    last: &PolicyStatus,
) -> PolicyStatus {
    let (status, (reason, message)) = match obstacle {
        Some(obstacle) => ("False", obstacle),
        None => ("True", ("Ready", String::new())),
    };
    let unchanged = last.conditions.iter().find(|condition| condition.status == status);
    let ready = Condition {
        kind: "Ready".into(),
        status: status.into(),
        reason: reason.into(),
        message: Outcome::fit(&message),
        last_transition_time: unchanged
            .map_or_else(|| Time(jiff::Timestamp::now()), |last| last.last_transition_time.clone()),
        observed_generation: Some(policy.revision.generation),
    };
    PolicyStatus { observed_generation: ready.observed_generation, conditions: vec![ready], pools }
}

fn obstacle(policy: &Policy, state: &ClusterState) -> Option<(&'static str, String)> {
    let policy = match &policy.read {
        Ok(policy) => policy,
        Err(why) => return Some(("Invalid", why.to_string())),
    };

    None.or_else(|| policy.spec.suspend.then(|| ("Suspended", "spec.suspend is set".into())))
        .or_else(|| {
            policy
                .spec
                .guardrails
                .iter()
                .find_map(|rail| content::compile(rail).err())
                .map(|why| ("Invalid", why.to_string()))
        })
        .or_else(|| state.missing_class(policy).map(|why| ("RuntimeClassMissing", why)))
        .or_else(|| state.dispatch_blocked().map(|why| ("DispatchBlocked", why)))
}
