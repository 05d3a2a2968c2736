//! The objects of the chart without which nothing runs.

use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicySpec};
use kube::Api;

use super::cluster::{CONTROLLER, Cluster, REINSTALL};
use crate::checklist::Check;

const ADMISSION: &str = "sandboxrun-admission";

impl Cluster<'_> {
    pub async fn controller(&self) -> kube::Result<Vec<Check>> {
        let namespace = self.system_namespace;
        let Some(deployment) = self.controller_deployment().await? else {
            let why = format!(
                "there is no Deployment {namespace}/{CONTROLLER}; install the chart, or give --system-namespace"
            );
            return Ok(vec![Check::fail("controller", why)]);
        };

        let ready = deployment.status.and_then(|status| status.ready_replicas).unwrap_or(0);
        if ready == 0 {
            let describe = format!("kubectl -n {namespace} describe deployment/{CONTROLLER}");
            let why = format!("no replica is ready; `{describe}` and its pods' logs say why");
            return Ok(vec![Check::fail("controller", why)]);
        }
        Ok(vec![Check::pass("controller", format!("replicas ready: {ready}"))])
    }

    pub async fn admission(&self) -> kube::Result<Vec<Check>> {
        let policy = Api::<ValidatingAdmissionPolicy>::all(self.kube_client.clone()).get_opt(ADMISSION).await?;
        let binding = Api::<ValidatingAdmissionPolicyBinding>::all(self.kube_client.clone()).get_opt(ADMISSION).await?;

        let mut faults = Vec::new();
        match policy.and_then(|policy| policy.spec) {
            None => faults.push(format!("there is no ValidatingAdmissionPolicy {ADMISSION}")),
            Some(spec) if spec.failure_policy.as_deref() == Some("Ignore") => {
                faults.push("it ignores failures".to_owned());
            }
            Some(_) => {}
        }
        match binding.and_then(|binding| binding.spec).filter(|spec| spec.policy_name.as_deref() == Some(ADMISSION)) {
            None => faults.push(format!("there is no ValidatingAdmissionPolicyBinding {ADMISSION} for it")),
            Some(spec) if !spec.validation_actions.iter().flatten().any(|action| action == "Deny") => {
                faults.push("its binding does not deny".to_owned());
            }
            Some(_) => {}
        }

        Ok(vec![Check::of_findings("admission", &faults, format!("{ADMISSION} is bound and denies"), REINSTALL)])
    }

    pub async fn deny_all(&self) -> kube::Result<Vec<Check>> {
        let found =
            Api::<NetworkPolicy>::namespaced(self.kube_client.clone(), self.pods_namespace).get_opt("deny-all").await?;
        let name = format!("NetworkPolicy {}/deny-all", self.pods_namespace);
        Ok(vec![match found.and_then(|policy| policy.spec) {
            None => Check::fail("deny-all", format!("there is no {name}; {REINSTALL}")),
            Some(spec) if denies_all(&spec) => Check::pass("deny-all", format!("{name} closes every pod both ways")),
            Some(_) => Check::fail("deny-all", format!("{name} was edited and leaves something open; {REINSTALL}")),
        }])
    }
}

fn denies_all(spec: &NetworkPolicySpec) -> bool {
    let covers = |way: &str| spec.policy_types.iter().flatten().any(|kind| kind == way);
    let narrowed = spec.pod_selector.iter().any(|selector| {
        selector.match_labels.iter().flatten().count() + selector.match_expressions.iter().flatten().count() > 0
    });
    let rules = spec.ingress.iter().flatten().count() + spec.egress.iter().flatten().count();

    covers("Ingress") && covers("Egress") && !narrowed && rules == 0
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_deny_all_with_any_opening_is_not_one() {
        let both = ["Ingress", "Egress"];
        let denies = |spec| denies_all(&serde_json::from_value(spec).unwrap());
        assert!(denies(json!({"podSelector": {}, "policyTypes": both})));
        assert!(!denies(json!({"podSelector": {}, "policyTypes": ["Ingress"]})));
        assert!(!denies(json!({"podSelector": {}, "policyTypes": both, "egress": [{}]})));
        assert!(!denies(json!({"podSelector": {"matchLabels": {"a": "b"}}, "policyTypes": both})));
    }
}
