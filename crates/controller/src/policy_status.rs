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

/// The pools that a policy's status has room for.
const MAX_POOLS: usize = 64;

pub struct Publisher {
    pub client: Client,
    pub state: StateWatch,
    pub pools: Arc<Pools>,
    pub activity: Arc<Activity>,
    pub events: Events,
}

impl Publisher {
    pub async fn publish(self) {
        let mut written: HashMap<String, PolicyStatus> = HashMap::new();
        loop {
            self.activity.quiet(Duration::from_secs(1)).await;
            let state = self.state.current().clone();
            let pools = self.pools.statuses();
            written.retain(|uid, _| state.policies.values().any(|policy| policy.revision.uid == *uid));

            if state.admission != Admission::Unknown {
                for policy in state.policies.values() {
                    let stored =
                        || policy.read.as_ref().ok().and_then(|policy| policy.status.clone()).unwrap_or_default();
                    let last = written.entry(policy.revision.uid.clone()).or_insert_with(stored);
                    self.publish_one(policy, &state, &pools, last).await;
                }
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// Writes the policy's status if it differs from `last`, and then updates `last`.
    async fn publish_one(
        &self,
        policy: &Policy,
        state: &ClusterState,
        all_pools: &[(PolicyRevision, PoolStatus)],
        last: &mut PolicyStatus,
    ) {
        let own_pools = all_pools.iter().filter(|(revision, _)| *revision == policy.revision);
        let pools = own_pools.map(|(_, pool)| pool.clone()).take(MAX_POOLS).collect();
        let unproven = || Some(("IsolationFailed", self.pools.unproven(&policy.revision)?));
        let status = status(policy, obstacle(policy, state).or_else(unproven), pools, last);
        if status == *last {
            return;
        }

        match self.write(&policy.revision, &status, last).await {
            Ok(()) => *last = status,
            Err(error) => tracing::warn!(policy = policy.revision.name, %error, "cannot write a policy's status"),
        }
    }

    async fn write(&self, revision: &PolicyRevision, status: &PolicyStatus, last: &PolicyStatus) -> kube::Result<()> {
        let patch = json!({
            "metadata": {"uid": revision.uid},
            "status": {"observedGeneration": status.observed_generation, "conditions": status.conditions, "pools": status.pools},
        });
        Api::<DeserializeGuard<SandboxPolicy>>::all(self.client.clone())
            .patch_status(&revision.name, &PatchParams::default(), &Patch::Merge(patch))
            .await?;
        let is_news = |ready: &&Condition| {
            ready.status == "False" && last.conditions.iter().all(|old| old.reason != ready.reason)
        };
        if let Some(ready) = status.conditions.iter().find(is_news) {
            let about = ObjectReference {
                api_version: Some(SandboxPolicy::api_version(&()).into()),
                kind: Some(SandboxPolicy::kind(&()).into()),
                name: Some(revision.name.clone()),
                uid: Some(revision.uid.clone()),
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

/// The reason and the message of a policy that is not ready.
fn obstacle(policy: &Policy, state: &ClusterState) -> Option<(&'static str, String)> {
    let policy = match &policy.read {
        Ok(policy) => policy,
        Err(why) => return Some(("Invalid", why.to_string())),
    };

    if policy.spec.suspend {
        return Some(("Suspended", "spec.suspend is set".into()));
    }
    if let Some(why) = policy.spec.guardrails.iter().find_map(|guardrail| content::compile(guardrail).err()) {
        return Some(("Invalid", why.to_string()));
    }
    if let Some(why) = state.missing_class(policy) {
        return Some(("RuntimeClassMissing", why));
    }
    state.dispatch_blocked().map(|why| ("DispatchBlocked", why))
}
