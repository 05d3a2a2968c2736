//! Which warm pods must go so that a run's pod fits. This file does no I/O.
//!
//! The controller sees the nodes, but only the pods of the sandbox namespace, so a node's free room is known only to be
//! at most its allocatable amount less those pods.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Container, Node, Pod, ResourceRequirements, Taint, Toleration};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as KubeQuantity;
use kube::ResourceExt;
use sandboxrun_api::Quantity;

use crate::sandbox::{QuotaRefusal, Shortage};

#[derive(Debug, PartialEq)]
pub struct Choice {
    pub node: String,
    pub pods: Vec<String>,
    /// The pods free all that the run needs. Otherwise it fits only if the node has some room already.
    pub is_sure: bool,
}

/// Returns a sure choice if there is one, and else the choice for the first node on which the pod could fit at all.
pub fn on_a_node(
    pod: &Pod,
    shortage: Shortage,
    nodes: &[Arc<Node>],
    all: &[Arc<Pod>],
    warm: &[Arc<Pod>],
) -> Option<Choice> {
    let resources = [("cpu", shortage.cpu), ("memory", shortage.memory), ("pods", shortage.pods)];
    let short = resources.iter().filter(|(_, is_short)| *is_short);
    let needed: Vec<_> = short.map(|(resource, _)| (*resource, takes(pod, resource))).collect();
    let choices = nodes.iter().filter(|node| accepts(node, pod)).filter_map(|node| {
        let name = node.name_any();
        let is_here =
            |other: &&Arc<Pod>| other.spec.as_ref().is_some_and(|spec| spec.node_name.as_ref() == Some(&name));
        let warm: Vec<_> = warm.iter().filter(is_here).cloned().collect();
        if warm.is_empty() || needed.is_empty() {
            return None;
        }

        let stays =
            |other: &&Arc<Pod>| !is_leaving(other) && warm.iter().all(|warm| warm.metadata.name != other.metadata.name);
        let staying: Vec<_> = all.iter().filter(is_here).filter(stays).collect();
        let allocatable = node.status.as_ref()?.allocatable.as_ref();
        let could_fit = resources.iter().all(|(resource, _)| {
            let taken =
                staying.iter().map(|other| takes(other, resource)).fold(takes(pod, resource), u64::saturating_add);
            taken <= amount(allocatable, resource)
        });

        let enough = enough(needed.clone(), &warm);
        let is_sure = enough.is_some();
        let pods = enough.unwrap_or_else(|| warm.iter().map(|pod| pod.name_any()).collect());
        could_fit.then_some(Choice { node: name, pods, is_sure })
    });
    choices.min_by_key(|choice| if choice.is_sure { choice.pods.len() } else { usize::MAX })
}

/// Returns `None` if all warm pods together are not enough, and an empty list if pods that are being deleted free enough.
pub fn in_quota(refusal: &QuotaRefusal, all: &[Arc<Pod>], warm: &[Arc<Pod>]) -> Option<Vec<String>> {
    let leaving = || all.iter().filter(|pod| pod.metadata.deletion_timestamp.is_some() && !has_stopped(pod));
    let after_leaving =
        |(resource, short)| (resource, leaving().map(|pod| takes(pod, resource)).fold(short, u64::saturating_sub));
    enough(refusal.shortfall().map(after_leaving).collect(), warm)
}

/// The first of `warm` that together free what is `needed`.
fn enough(mut needed: Vec<(&str, u64)>, warm: &[Arc<Pod>]) -> Option<Vec<String>> {
    let mut chosen = Vec::new();
    let mut warm = warm.iter();
    while needed.iter().any(|(_, amount)| *amount > 0) {
        let pod = warm.next()?;
        for (resource, amount) in &mut needed {
            *amount = amount.saturating_sub(takes(pod, resource));
        }
        chosen.push(pod.name_any());
    }
    Some(chosen)
}

fn is_leaving(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some() || has_stopped(pod)
}

/// Neither the scheduler nor a quota counts such a pod.
fn has_stopped(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

/// How much of `resource`, as a quota names it, the pod takes, in thousandths.
fn takes(pod: &Pod, resource: &str) -> u64 {
    if matches!(resource, "pods" | "count/pods") {
        return 1000;
    }
    let (side, name) = resource.split_once('.').unwrap_or(("requests", resource));
    let of_side = |both: &ResourceRequirements| {
        amount(if side == "limits" { &both.limits } else { &both.requests }.as_ref(), name)
    };
    let Some(spec) = &pod.spec else { return 0 };
    let of_container = |container: &Container| container.resources.as_ref().map_or(0, of_side);

    // Init containers run one at a time, before the others.
    let starting = spec.init_containers.iter().flatten().map(of_container).max().unwrap_or(0);
    let running = spec.containers.iter().map(of_container).fold(0, u64::saturating_add);
    starting.max(running).saturating_add(amount(spec.overhead.as_ref(), name))
}

fn amount(amounts: Option<&BTreeMap<String, KubeQuantity>>, resource: &str) -> u64 {
    amounts.and_then(|amounts| Quantity::parse_millis(&amounts.get(resource)?.0)).unwrap_or(0)
}

/// Whether the node's labels and taints let the pod on.
fn accepts(node: &Node, pod: &Pod) -> bool {
    let Some(spec) = &pod.spec else { return false };
    let mut taints = node.spec.iter().flat_map(|node| &node.taints).flatten();
    let is_tolerated = |taint: &Taint| spec.tolerations.iter().flatten().any(|toleration| tolerates(toleration, taint));
    spec.node_selector.iter().flatten().all(|(key, value)| node.labels().get(key) == Some(value))
        && taints.all(|taint| taint.effect == "PreferNoSchedule" || is_tolerated(taint))
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let matches = |own: &Option<String>, other: &str| own.as_deref().is_none_or(|own| own.is_empty() || own == other);
    let value = |value: &Option<String>| value.clone().unwrap_or_default();
    matches(&toleration.key, &taint.key)
        && matches(&toleration.effect, &taint.effect)
        && (toleration.operator.as_deref() == Some("Exists") || value(&toleration.value) == value(&taint.value))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const MEMORY: Shortage = Shortage { cpu: false, memory: true, pods: false };

    fn pod(name: &str, node: Option<&str>, memory: &str) -> Arc<Pod> {
        let resources = json!({"requests": {"memory": memory}, "limits": {"memory": memory}});
        let spec = json!({"nodeName": node, "containers": [{"name": "sandbox", "resources": resources}]});
        serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).map(Arc::new).unwrap()
    }

    fn node(name: &str, spec: &Value) -> Arc<Node> {
        let status = json!({"allocatable": {"cpu": "4", "memory": "8Gi", "pods": "110"}});
        serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec, "status": status}))
            .map(Arc::new)
            .unwrap()
    }

    #[test]
    fn warm_pods_go_only_from_one_node_that_could_then_take_the_run() {
        let warm = [pod("a1", Some("a"), "1Gi"), pod("b1", Some("b"), "1Gi"), pod("b2", Some("b"), "1Gi")];
        let all = [&warm[..], &[pod("running", Some("b"), "5Gi")]].concat();
        let choose = |memory, b: &Value| {
            let choice =
                on_a_node(&pod("run", None, memory), MEMORY, &[node("b", b), node("a", &json!({}))], &all, &warm)?;
            Some((choice.pods.join(" "), choice.is_sure))
        };
        let open = json!({});
        let tainted = json!({"taints": [{"key": "gpu", "effect": "NoSchedule"}]});
        assert_eq!(choose("1Gi", &open), Some(("b1".into(), true)));
        assert_eq!(choose("2Gi", &open), Some(("b1 b2".into(), true)));
        assert_eq!(choose("2Gi", &tainted), Some(("a1".into(), false)));
        assert_eq!(choose("4Gi", &open), Some(("a1".into(), false)));
        assert_eq!(choose("60Gi", &open), None);
    }

    #[test]
    fn a_pod_takes_its_overhead_and_the_larger_of_its_two_containers() {
        let taken = |init: &str| {
            let container = |memory| json!([{"name": "any", "resources": {"limits": {"memory": memory}}}]);
            let spec =
                json!({"initContainers": container(init), "containers": container("20"), "overhead": {"memory": "3"}});
            takes(&serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap(), "limits.memory")
        };
        assert_eq!([taken("10"), taken("50")], [23_000, 53_000]);
    }

    #[test]
    fn in_a_quota_just_enough_go_or_none() {
        let warm = [pod("a", None, "1Gi"), pod("b", None, "1Gi")];
        let mut leaving = Pod::clone(&pod("leaving", None, "1Gi"));
        leaving.metadata.deletion_timestamp = serde_json::from_value(json!("2026-01-01T00:00:00Z")).unwrap();
        let choose = |asked: &str, all: &[Arc<Pod>]| {
            let said = format!(
                "exceeded quota: q, requested: limits.memory={asked}, used: limits.memory=7Gi, limited: limits.memory=8Gi"
            );
            in_quota(&QuotaRefusal::parse(&said).unwrap(), all, &warm).map(|pods| pods.len())
        };
        assert_eq!([choose("2Gi", &[]), choose("3Gi", &[]), choose("4Gi", &[])], [Some(1), Some(2), None]);
        assert_eq!(choose("2Gi", &[Arc::new(leaving)]), Some(0));
    }
}
