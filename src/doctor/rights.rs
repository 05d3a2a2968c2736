//! Whether the controller has the rights that it needs, agents have no more than theirs, and each has a quota.

use std::collections::BTreeSet;

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use k8s_openapi::api::core::v1::ResourceQuota;
use k8s_openapi::api::rbac::v1::{RoleBinding, Subject};
use kube::api::{ListParams, PostParams};
use kube::{Api, ResourceExt};
use sandboxrun_api::SandboxRun;

use super::Cluster;
use super::install::REINSTALL;
use crate::checklist::Check;

const AGENT_ROLE: &str = "sandboxrun-agent";
const QUOTA: &str = "count/sandboxruns.sandboxrun.dev";

/// A verb, a resource such as `pods/exec`, and a namespace, which is empty for all of them.
type Right<'a> = (&'a str, &'a str, &'a str);

impl Cluster<'_> {
    pub async fn rights(&self) -> kube::Result<Vec<Check>> {
        let mut checks = Vec::new();
        let account = self.deployment().await?.and_then(|found| found.spec?.template.spec?.service_account_name);
        if let Some(name) = account {
            let namespace = Some(self.system.to_owned());
            let controller = Subject { kind: "ServiceAccount".to_owned(), name, namespace, api_group: None };
            let needed = [
                ("watch", "sandboxruns", ""),
                ("delete", "sandboxruns", ""),
                ("patch", "sandboxruns/status", ""),
                ("watch", "sandboxpolicies", ""),
                ("patch", "sandboxpolicies/status", ""),
                ("create", "pods", self.pods),
                ("watch", "pods", self.pods),
                ("patch", "pods", self.pods),
                ("delete", "pods", self.pods),
                ("create", "pods/exec", self.pods),
                ("get", "pods/exec", self.pods),
                ("watch", "nodes", ""),
            ];
            let mut faults = self.differences(&controller, &needed, true).await?;
            let beyond = [("create", "pods", ""), ("create", "pods/exec", ""), ("get", "secrets", "")];
            faults.extend(self.differences(&controller, &beyond, false).await?);
            let remedy = format!("remove any binding of your own; for a missing right, {REINSTALL}");
            checks.push(Check::unless(
                "RBAC: controller",
                &faults,
                "has its rights, and none on others' pods or Secrets",
                &remedy,
            ));
        }

        let (mut faults, mut count) = (Vec::new(), 0);
        for binding in self.agent_bindings().await? {
            let home = binding.namespace().unwrap_or_default();
            let beyond = [
                ("patch", "sandboxruns/status", home.as_str()),
                ("patch", "sandboxpolicies", ""),
                ("create", "pods/exec", self.pods),
                ("get", "secrets", self.system),
            ];
            for mut agent in binding.subjects.unwrap_or_default() {
                agent.namespace.get_or_insert_with(|| home.clone());
                faults.extend(self.differences(&agent, &beyond, false).await?);
                count += 1;
            }
        }
        let held =
            format!("none of the {count} bound to {AGENT_ROLE} can write a status or a policy, or enter a sandbox");
        checks.push(Check::unless("RBAC: agents", &faults, held, "remove the binding that grants it"));
        Ok(checks)
    }

    /// Each of `rights` that `who` lacks, if they are `expected`, or has, if they are not.
    async fn differences(&self, who: &Subject, rights: &[Right<'_>], expected: bool) -> kube::Result<Vec<String>> {
        let (name, home) = (&who.name, who.namespace.as_deref().unwrap_or_default());
        let (user, mut groups) = match who.kind.as_str() {
            "ServiceAccount" => (
                Some(format!("system:serviceaccount:{home}:{name}")),
                vec!["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{home}")],
            ),
            "Group" => (None, vec![name.clone()]),
            _ => (Some(name.clone()), Vec::new()),
        };
        groups.push("system:authenticated".to_owned());
        let mut found = Vec::new();
        for &(verb, what, namespace) in rights {
            let (resource, subresource) = what.split_once('/').unwrap_or((what, ""));
            let group = if resource.starts_with("sandbox") { "sandboxrun.dev" } else { "" };
            let [group, verb_, resource, subresource, namespace_] =
                [group, verb, resource, subresource, namespace].map(|text| Some(text.to_owned()));
            let asked = ResourceAttributes {
                group,
                verb: verb_,
                resource,
                subresource,
                namespace: namespace_,
                ..Default::default()
            };
            let (user, groups) = (user.clone(), Some(groups.clone()));
            let subject = user.clone().unwrap_or_else(|| format!("group {name}"));
            let spec = SubjectAccessReviewSpec { user, groups, resource_attributes: Some(asked), ..Default::default() };
            let review = SubjectAccessReview { spec, ..Default::default() };
            let answer = Api::all(self.client.clone()).create(&PostParams::default(), &review).await?;
            if answer.status.is_some_and(|status| status.allowed) != expected {
                let place = if namespace.is_empty() { "the whole cluster" } else { namespace };
                found.push(format!("{subject} {} {verb} {what} in {place}", if expected { "cannot" } else { "can" }));
            }
        }
        Ok(found)
    }

    async fn agent_bindings(&self) -> kube::Result<Vec<RoleBinding>> {
        let mut bindings = Api::<RoleBinding>::all(self.client.clone()).list(&ListParams::default()).await?.items;
        bindings.retain(|binding| binding.role_ref.kind == "ClusterRole" && binding.role_ref.name == AGENT_ROLE);
        Ok(bindings)
    }

    /// Without a quota, one agent in a loop can fill etcd. That stops no run today, so it is a note.
    pub async fn quotas(&self) -> kube::Result<Vec<Check>> {
        let runs = Api::<SandboxRun>::all(self.client.clone()).list_metadata(&ListParams::default()).await?;
        let mut namespaces: BTreeSet<_> = runs.iter().filter_map(ResourceExt::namespace).collect();
        namespaces.extend(self.agent_bindings().await?.iter().filter_map(ResourceExt::namespace));
        // Only `helm test` submits runs there.
        namespaces.remove(self.system);
        let count = namespaces.len();
        for quota in Api::<ResourceQuota>::all(self.client.clone()).list(&ListParams::default()).await? {
            if quota.spec.iter().flat_map(|spec| &spec.hard).any(|hard| hard.contains_key(QUOTA)) {
                namespaces.remove(&quota.namespace().unwrap_or_default());
            }
        }
        let unbounded = namespaces.iter().map(|namespace| {
            let mend = format!("kubectl -n {namespace} create quota sandboxruns --hard={QUOTA}=500");
            Check::note(
                &format!("quota: {namespace}"),
                format!("nothing bounds its runs, which could fill etcd; `{mend}`"),
            )
        });
        let bounded = namespaces
            .is_empty()
            .then(|| Check::pass("quotas", format!("all {count} agent namespaces bound their runs")));
        Ok(unbounded.chain(bounded).collect())
    }
}
