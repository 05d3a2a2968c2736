//! Whether the controller has the rights that it needs, agents have no more than theirs, and each has a quota.

use std::collections::BTreeSet;

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use k8s_openapi::api::core::v1::ResourceQuota;
use k8s_openapi::api::rbac::v1::{RoleBinding, Subject};
use kube::api::{ListParams, PostParams};
use kube::{Api, ResourceExt};
use sandboxrun_api::SandboxRun;

use super::cluster::{Cluster, REINSTALL};
use crate::checklist::Check;

const AGENT_ROLE: &str = "sandboxrun-agent";
const QUOTA: &str = "count/sandboxruns.sandboxrun.dev";

/// A right is a verb, a resource such as `pods/exec`, and a namespace. An empty namespace means the whole cluster.
type Right<'a> = (&'a str, &'a str, &'a str);

impl Cluster<'_> {
    pub async fn rights(&self) -> kube::Result<Vec<Check>> {
        let mut checks = Vec::new();
        let deployment = self.controller_deployment().await?;
        if let Some(account) = deployment.and_then(|found| found.spec?.template.spec?.service_account_name) {
            checks.push(self.controller_rights(account).await?);
        }
        checks.push(self.agent_rights().await?);
        Ok(checks)
    }

    async fn controller_rights(&self, account: String) -> kube::Result<Check> {
        let controller = Subject {
            kind: "ServiceAccount".to_owned(),
            name: account,
            namespace: Some(self.system_namespace.to_owned()),
            api_group: None,
        };
        let needed = [
            ("watch", "sandboxruns", ""),
            ("delete", "sandboxruns", ""),
            ("patch", "sandboxruns/status", ""),
            ("watch", "sandboxpolicies", ""),
            ("patch", "sandboxpolicies/status", ""),
            ("create", "pods", self.pods_namespace),
            ("watch", "pods", self.pods_namespace),
            ("patch", "pods", self.pods_namespace),
            ("delete", "pods", self.pods_namespace),
            ("create", "pods/exec", self.pods_namespace),
            ("get", "pods/exec", self.pods_namespace),
            ("watch", "nodes", ""),
        ];
        let forbidden = [("create", "pods", ""), ("create", "pods/exec", ""), ("get", "secrets", "")];

        let faults = self.wrong_rights(&controller, &needed, &forbidden).await?;
        let remedy = format!("remove any binding of your own; for a missing right, {REINSTALL}");
        Ok(Check::of_findings(
            "RBAC: controller",
            &faults,
            "has its rights, and none on others' pods or Secrets",
            &remedy,
        ))
    }

    async fn agent_rights(&self) -> kube::Result<Check> {
        let mut faults = Vec::new();
        let mut count = 0;
        for binding in self.agent_bindings().await? {
            let namespace = binding.namespace().unwrap_or_default();
            let forbidden = [
                ("patch", "sandboxruns/status", namespace.as_str()),
                ("patch", "sandboxpolicies", ""),
                ("create", "pods/exec", self.pods_namespace),
                ("get", "secrets", self.system_namespace),
            ];
            for mut agent in binding.subjects.unwrap_or_default() {
                agent.namespace.get_or_insert_with(|| namespace.clone());
                faults.extend(self.wrong_rights(&agent, &[], &forbidden).await?);
                count += 1;
            }
        }

        let if_none =
            format!("none of the {count} bound to {AGENT_ROLE} can write a status or a policy, or enter a sandbox");
        Ok(Check::of_findings("RBAC: agents", &faults, if_none, "remove the binding that grants it"))
    }

    /// Describes each `needed` right that `subject` lacks, and each `forbidden` one that it has.
    async fn wrong_rights(
        &self,
        subject: &Subject,
        needed: &[Right<'_>],
        forbidden: &[Right<'_>],
    ) -> kube::Result<Vec<String>> {
        let identity = identity_of(subject);
        let who = identity.user.clone().unwrap_or_else(|| format!("group {}", subject.name));

        let mut faults = Vec::new();
        for right in needed {
            if !self.is_allowed(&identity, *right).await? {
                faults.push(format!("{who} cannot {}", describe(*right)));
            }
        }
        for right in forbidden {
            if self.is_allowed(&identity, *right).await? {
                faults.push(format!("{who} can {}", describe(*right)));
            }
        }
        Ok(faults)
    }

    async fn is_allowed(&self, identity: &SubjectAccessReviewSpec, right: Right<'_>) -> kube::Result<bool> {
        let (verb, path, namespace) = right;
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        let group = if resource.starts_with("sandbox") { "sandboxrun.dev" } else { "" };
        let attributes = ResourceAttributes {
            group: Some(group.to_owned()),
            verb: Some(verb.to_owned()),
            resource: Some(resource.to_owned()),
            subresource: Some(subresource.to_owned()),
            namespace: Some(namespace.to_owned()),
            ..Default::default()
        };

        let spec = SubjectAccessReviewSpec { resource_attributes: Some(attributes), ..identity.clone() };
        let review = SubjectAccessReview { spec, ..Default::default() };
        let answer = Api::all(self.kube_client.clone()).create(&PostParams::default(), &review).await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }

    async fn agent_bindings(&self) -> kube::Result<Vec<RoleBinding>> {
        let mut bindings = Api::<RoleBinding>::all(self.kube_client.clone()).list(&ListParams::default()).await?.items;
        bindings.retain(|binding| binding.role_ref.kind == "ClusterRole" && binding.role_ref.name == AGENT_ROLE);
        Ok(bindings)
    }

    /// Without a quota, one agent in a loop can fill etcd. That stops no run today, so it is a note.
    pub async fn quotas(&self) -> kube::Result<Vec<Check>> {
        let runs = Api::<SandboxRun>::all(self.kube_client.clone()).list_metadata(&ListParams::default()).await?;
        let mut namespaces: BTreeSet<_> = runs.iter().filter_map(ResourceExt::namespace).collect();
        namespaces.extend(self.agent_bindings().await?.iter().filter_map(ResourceExt::namespace));
        // Only `helm test` submits runs there.
        namespaces.remove(self.system_namespace);
        let count = namespaces.len();

        for quota in Api::<ResourceQuota>::all(self.kube_client.clone()).list(&ListParams::default()).await? {
            if quota.spec.iter().flat_map(|spec| &spec.hard).any(|hard| hard.contains_key(QUOTA)) {
                namespaces.remove(&quota.namespace().unwrap_or_default());
            }
        }
        if namespaces.is_empty() {
            return Ok(vec![Check::pass("quotas", format!("all {count} agent namespaces bound their runs"))]);
        }

        let note = |namespace: &String| {
            let remedy = format!("kubectl -n {namespace} create quota sandboxruns --hard={QUOTA}=500");
            Check::note(
                &format!("quota: {namespace}"),
                format!("nothing bounds its runs, which could fill etcd; `{remedy}`"),
            )
        };
        Ok(namespaces.iter().map(note).collect())
    }
}

/// Returns the user name and the groups that the API server would give `subject`.
fn identity_of(subject: &Subject) -> SubjectAccessReviewSpec {
    let name = &subject.name;
    let mut user = None;
    let mut groups = vec!["system:authenticated".to_owned()];
    match subject.kind.as_str() {
        "ServiceAccount" => {
            let namespace = subject.namespace.as_deref().unwrap_or_default();
            user = Some(format!("system:serviceaccount:{namespace}:{name}"));
            groups.push("system:serviceaccounts".to_owned());
            groups.push(format!("system:serviceaccounts:{namespace}"));
        }
        "Group" => groups.push(name.clone()),
        _ => user = Some(name.clone()),
    }
    SubjectAccessReviewSpec { user, groups: Some(groups), ..Default::default() }
}

fn describe((verb, resource, namespace): Right) -> String {
    let scope = if namespace.is_empty() { "the whole cluster" } else { namespace };
    format!("{verb} {resource} in {scope}")
}
