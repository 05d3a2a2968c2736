//! Deletes idle workspaces, and reports every deletion.

use std::time::Duration;

use jiff::Timestamp;
use kube::Resource;
use kube::api::{DeleteParams, Preconditions};
use kube::runtime::events::EventType;
use sandboxrun_api::SandboxPolicy;
use sandboxrun_api::workspace::USE_PRECISION;
use serde_json::json;

use super::failure::Failure;
use super::object::Workspace;
use super::objects::is_outdated;
use super::worker::Workers;
use crate::audit;
use crate::kube::Events;
use crate::state::ClusterState;

#[derive(Clone, Copy)]
pub enum Deletion {
    /// The controller deleted the workspace.
    Idle,
    /// Someone else deleted the workspace.
    Requested,
}

impl Deletion {
    pub fn report(self, events: &Events, workspace: &Workspace) {
        let (reason, what) = match self {
            Self::Idle => ("Expired", "was deleted, because it had been idle for its ttlSecondsAfterIdle"),
            Self::Requested => ("Deleted", "was deleted"),
        };
        let snapshot = &workspace.status.snapshot;
        audit::write("delete", &workspace.audit_subject(), json!({"reason": reason, "snapshotBefore": snapshot}));

        let message = match snapshot {
            Some(id) => format!("the workspace {what}; for the policy's historySeconds, one can be made from {id}"),
            None => format!("the workspace {what}"),
        };
        events.publish(workspace.object_ref(&()), EventType::Normal, reason, &message);
    }
}

/// Returns `None` if the workspace does not expire, because its policy is missing or has no rules for it.
fn time_to_expiry(workspace: &Workspace, state: &ClusterState, now: Timestamp) -> Option<Duration> {
    let policy: &SandboxPolicy = state.policy(workspace.spec.policy()).ok()?;
    let most = policy.spec.workspaces.as_ref()?.max_idle();
    let seconds = workspace.spec.ttl_seconds_after_idle.map_or(most, |asked| asked.min(most));

    // Nobody could use the workspace before its policy was there.
    let policy_created_at = policy.metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default();
    let idle_since = workspace.last_used_at(now).max(policy_created_at);
    let expiry = idle_since + Duration::from_secs(seconds.into()) + USE_PRECISION;
    Some(expiry.duration_since(now).try_into().unwrap_or_default())
}

fn has_expired(workspace: &Workspace, state: &ClusterState) -> bool {
    time_to_expiry(workspace, state, Timestamp::now()) == Some(Duration::ZERO)
}

impl Workers {
    pub fn pause_before_expiry(&self, workspace: &Workspace) -> Duration {
        let left = time_to_expiry(workspace, &self.state.current(), Timestamp::now());
        left.unwrap_or(Duration::MAX).clamp(Duration::from_secs(2), Duration::from_hours(1))
    }

    pub async fn delete_if_idle(&self, workspace: &Workspace) -> Result<Option<Deletion>, Failure> {
        if !has_expired(workspace, &self.state.current()) {
            return Ok(None);
        }
        // The cached policy may be stale, and a deletion is final.
        let live = self.live_state(workspace).await?;
        if !has_expired(workspace, &live) || self.locks.is_in_use(workspace.namespace(), workspace.name()) {
            return Ok(None);
        }

        let metadata = workspace.metadata.clone();
        let unchanged = Preconditions { uid: metadata.uid, resource_version: metadata.resource_version };
        let api = self.objects.api(workspace.namespace());
        match api.delete(workspace.name(), &DeleteParams::default().preconditions(unchanged)).await {
            Ok(_) => Ok(Some(Deletion::Idle)),
            Err(error) if is_outdated(&error) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::core::DeserializeGuard;
    use serde_json::{Value, from_value};

    use super::*;

    const DAY: Duration = Duration::from_hours(24);

    /// The days that are left on 9 January to a workspace that was last written on the first.
    fn days_left(annotations: &Value, policy: Option<(&str, Value)>) -> Option<u64> {
        let workspace =
            json!({"metadata": {"annotations": annotations}, "status": {"lastUsedAt": "2030-01-01T00:00:00Z"}});
        let mut state = ClusterState::default();
        if let Some((made_at, rules)) = policy {
            let mut policy = SandboxPolicy::new("default", sandboxrun_api::PolicySpec::default());
            policy.metadata.creation_timestamp = from_value(json!(made_at)).unwrap();
            policy.spec.workspaces = from_value(rules).unwrap();
            state.policies.insert("default".into(), (&DeserializeGuard(Ok(policy))).into());
        }
        let left = time_to_expiry(&from_value(workspace).unwrap(), &state, "2030-01-09T00:00:00Z".parse().unwrap());
        left.map(|left| left.as_secs() / DAY.as_secs())
    }

    #[test]
    fn a_workspace_is_idle_only_while_its_policy_is_there_and_nobody_reads_it() {
        let old_policy = || Some(("2029-01-01T00:00:00Z", json!({})));
        let read_at = |time: &str| json!({"sandboxrun.dev/used-at": time});
        assert_eq!(days_left(&json!({}), old_policy()), Some(0));
        assert_eq!(days_left(&json!({}), None), None);
        assert_eq!(days_left(&json!({}), Some(("2029-01-01T00:00:00Z", Value::Null))), None);
        assert_eq!(days_left(&json!({}), Some(("2030-01-08T00:00:00Z", json!({})))), Some(6));
        assert_eq!(days_left(&read_at("2030-01-07T00:00:00Z"), old_policy()), Some(5));
        assert_eq!(days_left(&read_at("2999-01-01T00:00:00Z"), old_policy()), Some(0));
    }
}
