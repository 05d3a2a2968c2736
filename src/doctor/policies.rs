//! Each policy's classes and readiness, and the runs that try it.

use k8s_openapi::api::node::v1::RuntimeClass;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use sandboxrun_api::SandboxPolicy;
use sandboxrun_api::plan::workspace_note;

use super::cluster::Cluster;
use super::trial::Trials;
use super::{nodes, runtime_class, volumes};
use crate::checklist::{Check, Verdict};

impl Cluster<'_> {
    /// Checks the policies in `only`, or all. Without `trials` nothing is run.
    pub async fn policies(&self, only: &[String], trials: Option<&Trials<'_>>) -> kube::Result<Vec<Check>> {
        let mut policies =
            Api::<SandboxPolicy>::all(self.kube_client.clone()).list(&ListParams::default()).await?.items;

        let mut checks = Vec::new();
        for name in only {
            if !policies.iter().any(|policy| policy.name_any() == *name) {
                checks.push(Check::fail(name, "there is no such policy; `kubectl get sandboxpolicies` lists them"));
            }
        }
        if policies.is_empty() {
            checks
                .push(Check::fail("policies", "there is no SandboxPolicy; apply one, or turn on the chart's default"));
        }

        policies.retain(|policy| only.is_empty() || only.contains(&policy.name_any()));
        let classes = Api::<RuntimeClass>::all(self.kube_client.clone()).list(&ListParams::default()).await?.items;
        for policy in &policies {
            checks.extend(Box::pin(check_policy(&self.kube_client, policy, &classes, trials)).await?);
        }
        Ok(checks)
    }
}

async fn check_policy(
    kube_client: &kube::Client,
    policy: &SandboxPolicy,
    classes: &[RuntimeClass],
    trials: Option<&Trials<'_>>,
) -> kube::Result<Vec<Check>> {
    let mut checks = runtime_class::checks(policy, classes);
    let class_has_failed = has_failure(&checks);
    checks.push(readiness(policy));
    checks.extend(stuck_pools(policy));
    checks.extend(workspace_room(policy));

    let storage_class = volumes::class(kube_client.clone(), policy).await;
    let storage_class_has_failed = has_failure(storage_class.as_slice());
    checks.extend(storage_class);

    let not_tried =
        |why: &str| Check::note(&format!("{}: images, enforcement", policy.name_any()), format!("not tried: {why}"));
    if policy.spec.suspend || policy.spec.approval.required {
        checks.push(not_tried("the policy is suspended or needs approval"));
    } else if let Some(trials) = trials
        && !class_has_failed
    {
        let tried = Box::pin(trials.of_policy(policy)).await;
        // A fault of the images or of the network would be blamed on the volume.
        let can_try_volume = !storage_class_has_failed && !has_failure(&tried);
        checks.extend(tried);
        if can_try_volume {
            checks.extend(Box::pin(volumes::probe(trials, policy)).await);
        }
        checks.extend(Box::pin(nodes::checks(trials, policy, runtime_class::of(policy, classes))).await?);
    } else {
        checks.push(not_tried("mend the failures above first"));
    }
    Ok(checks)
}

fn has_failure(checks: &[Check]) -> bool {
    checks.iter().any(|check| check.verdict == Verdict::Fail)
}

fn readiness(policy: &SandboxPolicy) -> Check {
    let name = format!("{}: Ready", policy.name_any());
    let current = policy.status.as_ref().filter(|status| status.observed_generation == policy.metadata.generation);
    match current.and_then(|status| status.conditions.iter().find(|condition| condition.kind == "Ready")) {
        None => Check::fail(&name, "the controller has not judged this version of the policy; see its log"),
        Some(ready) if ready.status == "True" => Check::pass(&name, "True"),
        Some(_) if policy.spec.suspend => Check::note(&name, "suspended; unset spec.suspend to resume"),
        Some(ready) => Check::fail(&name, format!("{}: {}", ready.reason, ready.message)),
    }
}

/// A pool that cannot fill leaves its policy Ready, since other runtimes may work.
fn stuck_pools(policy: &SandboxPolicy) -> impl Iterator<Item = Check> {
    let pools = policy.status.iter().flat_map(|status| &status.pools);
    let stuck = pools.filter(|pool| pool.ready < pool.wanted && !pool.message.is_empty());
    stuck.map(|pool| Check::fail(&format!("{}: pool of {}", policy.name_any(), pool.runtime), &pool.message))
}

/// Smaller workspaces still work, so this is no failure.
fn workspace_room(policy: &SandboxPolicy) -> Option<Check> {
    let rules = policy.spec.workspaces.as_ref()?;
    let note = workspace_note(&policy.spec, rules.max_bytes(), rules.max_entries())?;
    Some(Check::note(&format!("{}: workspaces", policy.name_any()), format!("at workspaces.maxSize, {note}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_policy_whose_runs_cannot_hold_a_full_workspace_gets_a_note() {
        let has_note = |size: &str| {
            let rules = json!({"workspaces": {"maxSize": size, "maxFiles": 100}});
            workspace_room(&sandboxrun_fixtures::policy(&rules)).is_some()
        };
        assert_eq!([has_note("200Mi"), has_note("300Mi")], [false, true]);
    }

    #[test]
    fn a_policy_fails_unless_the_controller_found_this_version_ready() {
        let verdict = |observed: i64, ready: &str| {
            let mut policy: SandboxPolicy = sandboxrun_fixtures::policy(&json!({}));
            let condition = json!({"type": "Ready", "status": ready, "reason": "R", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
            policy.metadata.generation = Some(2);
            policy.status =
                serde_json::from_value(json!({"observedGeneration": observed, "conditions": [condition]})).unwrap();
            readiness(&policy).verdict
        };
        assert_eq!(
            [verdict(2, "True"), verdict(1, "True"), verdict(2, "False")],
            [Verdict::Pass, Verdict::Fail, Verdict::Fail]
        );
    }
}
