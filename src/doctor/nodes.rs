//! One run on each node that a policy can use, since one node's runtime or policy engine can fail alone.
//!
//! A run cannot choose its node, and must not be able to. So each goes under a copy of the policy that selects the node.

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Taint};
use k8s_openapi::api::node::v1::RuntimeClass;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use sandboxrun_api::{NetworkMode, PolicySpec, Runtime, SandboxPolicy, Toleration};
use sandboxrun_client::explain;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::trial::{self, Trials};
use crate::checklist::{Check, Verdict};

const HOSTNAME: &str = "kubernetes.io/hostname";
const NODES_AT_ONCE: usize = 8;

pub async fn checks(
    trials: &Trials<'_>,
    policy: &SandboxPolicy,
    class: Option<&RuntimeClass>,
) -> kube::Result<Vec<Check>> {
    let mut nodes = Api::<Node>::all(trials.client.kube_client()).list(&ListParams::default()).await?.items;
    nodes.retain(|node| can_take(node, policy, class));
    // If there is only one node, the runs that tried the policy's images have already tried it.
    if nodes.len() < 2 || trial::runtimes_with_image(policy).next().is_none() {
        return Ok(Vec::new());
    }

    let attempts = futures::stream::iter(&nodes).map(|node| on_node(trials, policy, node));
    let mut checks: Vec<Check> = attempts.buffered(NODES_AT_ONCE).collect().await;

    // The nodes that pass share one line.
    checks.retain(|check| check.verdict != Verdict::Pass);
    let passed = nodes.len() - checks.len();
    if passed > 0 {
        let detail = format!("a sandbox started and was proven on {passed} of {}", nodes.len());
        checks.insert(0, Check::pass(&format!("{}: nodes", policy.name_any()), detail));
    }
    Ok(checks)
}

async fn on_node(trials: &Trials<'_>, policy: &SandboxPolicy, node: &Node) -> Check {
    let check = format!("{}: node {}", policy.name_any(), node.name_any());
    let policies = Api::<SandboxPolicy>::all(trials.client.kube_client());

    let copy = copy_for(policy, node);
    let name = copy.name_any();
    if let Err(error) = policies.patch(&name, &PatchParams::apply("sandboxrun-doctor"), &Patch::Apply(&copy)).await {
        return Check::note(&check, format!("not tried, since that takes a copy of the policy: {}", explain(error)));
    }

    let mode = copy.spec.network_modes.first().copied().unwrap_or(NetworkMode::None);
    let tried = trials.run(&name, &copy.spec.runtimes[0].name, mode).await;
    let deleted = policies.delete(&name, &DeleteParams::default()).await;

    match (tried, deleted) {
        (Err(error), _) => Check::fail(&check, error.to_string()),
        (Ok(_), Err(error)) => Check::note(&check, format!("delete the SandboxPolicy {name}: {}", explain(error))),
        (Ok(_), Ok(_)) => Check::pass(&check, ""),
    }
}

/// The copy has no egress, bucket or pool. Its name is always the same, so the next doctor removes one that was left.
fn copy_for(policy: &SandboxPolicy, node: &Node) -> SandboxPolicy {
    let spec = &policy.spec;
    let mut scheduling = spec.scheduling.clone();
    scheduling.node_selector.extend(node.labels().get(HOSTNAME).map(|name| (HOSTNAME.to_owned(), name.clone())));

    let copy = PolicySpec {
        isolation: spec.isolation.clone(),
        runtimes: trial::runtimes_with_image(policy).take(1).map(Runtime::without_pools).collect(),
        limits: spec.limits.clone(),
        network_modes: trial::mode_with_sockets(policy).map(|_| NetworkMode::Loopback).into_iter().collect(),
        scheduling,
        max_concurrent_runs: Some(1),
        ..PolicySpec::default()
    };

    let hash = Sha256::digest(format!("{}/{}", policy.name_any(), node.name_any()));
    SandboxPolicy::new(&format!("sandboxrun-doctor-{}", hex::encode(&hash[..6])), copy)
}

/// Returns whether the selectors and tolerations of the policy and its class let a pod go to the node. A cordoned or
/// lost node needs no check of its own, because it has a taint.
fn can_take(node: &Node, policy: &SandboxPolicy, class: Option<&RuntimeClass>) -> bool {
    let mut selector: Vec<_> = policy.spec.scheduling.node_selector.iter().collect();
    let mut tolerations = policy.spec.scheduling.tolerations.clone();
    if let Some(of_class) = class.and_then(|class| class.scheduling.as_ref()) {
        selector.extend(of_class.node_selector.iter().flatten());
        for toleration in of_class.tolerations.iter().flatten() {
            tolerations.extend(serde_json::from_value::<Toleration>(json!(toleration)).ok());
        }
    }

    let is_selected = selector.into_iter().all(|(label, value)| node.labels().get(label) == Some(value));
    let is_linux = node.labels().get("kubernetes.io/os").is_none_or(|os| os == "linux");
    let is_tolerated = |taint: &Taint| {
        taint.effect == "PreferNoSchedule" || tolerations.iter().any(|toleration| tolerates(toleration, taint))
    };
    let mut taints = node.spec.iter().flat_map(|spec| &spec.taints).flatten();

    is_selected && is_linux && taints.all(is_tolerated)
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let wanted = toleration.value.as_deref().unwrap_or_default();
    let value = taint.value.as_deref().unwrap_or_default();

    toleration.key.as_ref().is_none_or(|key| key.is_empty() || *key == taint.key)
        && toleration.effect.as_ref().is_none_or(|effect| effect.is_empty() || *effect == taint.effect)
        && (toleration.operator.as_deref() == Some("Exists") || wanted == value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_counts_if_the_policy_and_its_class_together_select_and_tolerate_it() {
        let policy = sandboxrun_fixtures::policy(&json!({"scheduling": {"nodeSelector": {"pool": "a"}}}));
        let scheduling = json!({"nodeSelector": {"kata": "true"}, "tolerations": [{"key": "kata", "value": "true"}]});
        let class =
            serde_json::from_value(json!({"metadata": {}, "handler": "kata", "scheduling": scheduling})).unwrap();
        let takes = |labels, taint: &str, effect: &str| {
            let taints = json!([{"key": taint, "value": "true", "effect": effect}]);
            let node = json!({"metadata": {"labels": labels}, "spec": {"taints": taints}});
            can_take(&serde_json::from_value(node).unwrap(), &policy, Some(&class))
        };
        let both = || json!({"pool": "a", "kata": "true"});
        assert!(takes(both(), "kata", "NoSchedule") && takes(both(), "other", "PreferNoSchedule"));
        assert!(!takes(both(), "node.kubernetes.io/unschedulable", "NoSchedule"));
        assert!(
            !takes(json!({"pool": "a"}), "kata", "NoSchedule") && !takes(json!({"kata": "true"}), "kata", "NoSchedule")
        );
    }
}
