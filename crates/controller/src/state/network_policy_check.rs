//! Whether the NetworkPolicies of the sandbox namespace keep it closed. They add up, so any one of them can open it.

use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicySpec};
use kube::ResourceExt;
use sandboxrun_api::egress::PROXY_PORT;
use sandboxrun_api::labels;
use serde_json::json;

const DENY_ALL: &str = "deny-all";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NetworkPolicyError {
    #[error("the NetworkPolicy {0:?} opens the sandbox namespace, so no code is sent there; delete it")]
    Opens(String),
    #[error(
        "the NetworkPolicy {DENY_ALL:?} of the sandbox namespace is missing or changed, so no code is sent there; upgrade \
         the chart to restore it"
    )]
    NoDenyAll,
}

pub fn network_policy_check<'a>(
    policies: impl Iterator<Item = &'a NetworkPolicy>,
    system_namespace: &str,
) -> Result<(), NetworkPolicyError> {
    let mut closed = false;
    for policy in policies {
        let Some(spec) = &policy.spec else { continue };
        let opens = spec.ingress.iter().flatten().next().is_some() || spec.egress.iter().flatten().next().is_some();
        if opens && !is_for_control_pod(spec) && !allows_only_the_proxy(spec, system_namespace) {
            return Err(NetworkPolicyError::Opens(policy.name_any()));
        }
        closed |= policy.name_any() == DENY_ALL && denies_all(spec);
    }
    if closed { Ok(()) } else { Err(NetworkPolicyError::NoDenyAll) }
}

fn denies_all(spec: &NetworkPolicySpec) -> bool {
    let selector = json!(spec.pod_selector);
    let covers = |direction: &str| spec.policy_types.iter().flatten().any(|kind| kind == direction);
    let selects_all = selector["matchLabels"].is_null() && selector["matchExpressions"].is_null();
    selects_all && covers("Ingress") && covers("Egress")
}

fn is_for_control_pod(spec: &NetworkPolicySpec) -> bool {
    json!(spec.pod_selector)["matchLabels"][labels::ROLE] == labels::ROLE_CONTROL
}

fn allows_only_the_proxy(spec: &NetworkPolicySpec, system_namespace: &str) -> bool {
    let proxy = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": system_namespace}},
        "podSelector": {"matchLabels": {"app.kubernetes.io/name": "sandboxrun", "app.kubernetes.io/component": "proxy"}},
    });
    json!(spec)
        == json!({
            "podSelector": {"matchLabels": {labels::NETWORK: labels::NETWORK_PROXY}},
            "policyTypes": ["Egress"],
            "egress": [{"to": [proxy], "ports": [{"protocol": "TCP", "port": PROXY_PORT}]}],
        })
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn checked(policies: &[(&str, &Value)]) -> Result<(), NetworkPolicyError> {
        let policy = |(name, spec): &(&str, &Value)| {
            serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap()
        };
        network_policy_check(policies.iter().map(policy).collect::<Vec<NetworkPolicy>>().iter(), "system")
    }

    #[test]
    fn only_a_whole_deny_all_with_nothing_that_opens_it_passes() {
        let deny = json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]});
        let control = json!({"podSelector": {"matchLabels": {labels::ROLE: "control"}}, "egress": [{}]});
        assert_eq!(checked(&[("deny-all", &deny), ("control", &control), ("more", &deny)]), Ok(()));
        let partial = [
            json!({"podSelector": {}, "policyTypes": ["Ingress"]}),
            json!({"podSelector": {"matchLabels": {"a": "b"}}, "policyTypes": ["Ingress", "Egress"]}),
        ];
        for spec in &partial {
            assert!(checked(&[("deny-all", spec)]).unwrap_err().to_string().contains("missing or changed"));
        }
        let openings = [
            json!({"podSelector": {}, "egress": [{}]}),
            json!({"podSelector": {}, "ingress": [{"ports": [{"port": 80}]}]}),
            json!({"podSelector": {"matchLabels": {labels::NETWORK: "proxy"}}, "policyTypes": ["Egress"], "egress": [{}]}),
        ];
        for spec in &openings {
            assert!(
                checked(&[("deny-all", &deny), ("extra", spec)]).unwrap_err().to_string().contains("\"extra\" opens")
            );
        }
    }
}
