//! Lets whoever has a role on runs read the policies, as the command line, the SDK and the MCP server must.
//!
//! Policies are cluster-scoped, so the RoleBinding that makes someone an agent cannot grant that. The controller
//! therefore copies the subjects of such bindings into one ClusterRoleBinding of the chart.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject};
use kube::api::{Patch, PatchParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::Notify;

use super::follow::{Index, Key};

const BINDING: &str = "sandboxrun-policy-reader-agents";
/// Limit: The users, groups and service accounts that the controller lets read policies. Bind more by `policyReaders`.
const MAX_READERS: usize = 3000;
/// With the longest names, [`MAX_READERS`] still fit in one object.
const LONGEST_NAME: usize = 253;
/// On GKE these hold every Google account, and a binding to them can be refused.
const EVERYONE: [&str; 3] = ["system:authenticated", "system:unauthenticated", "system:anonymous"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Reader {
    kind: String,
    namespace: Option<String>,
    name: String,
}

#[derive(PartialEq)]
struct Binding {
    role: Key,
    subjects: BTreeSet<Reader>,
}

#[derive(Default)]
struct Rbac {
    /// Only the roles on runs.
    roles: Index<()>,
    /// The same, and whether each reads policies already.
    cluster_roles: Index<bool>,
    bindings: Index<Binding>,
    cluster_bindings: Index<Binding>,
}

pub async fn keep_bound(client: Client) {
    let (rbac, changed) = (Rbac::default(), Notify::new());
    let notify = || changed.notify_one();
    let role = |role: Role| is_on_runs(&role.rules?).then_some(());
    let cluster_role = |role: ClusterRole| {
        role.rules.filter(|rules| is_on_runs(rules)).map(|rules| allows(&rules, "get", "sandboxpolicies"))
    };
    let binding = |bound: RoleBinding| Some(Binding::new(bound.metadata.namespace, bound.role_ref, bound.subjects));
    let cluster_binding = |bound: ClusterRoleBinding| Some(Binding::new(None, bound.role_ref, bound.subjects));
    let writing = async {
        loop {
            changed.notified().await;
            if let Some(readers) = rbac.change()
                && let Err(error) = write(&client, readers).await
            {
                tracing::warn!(%error, "cannot let agents read the policies");
                tokio::time::sleep(Duration::from_secs(2)).await;
                notify();
            }
        }
    };
    tokio::join!(
        rbac.roles.follow(Api::all(client.clone()), Config::default(), role, notify),
        rbac.cluster_roles.follow(Api::all(client.clone()), Config::default(), cluster_role, notify),
        rbac.bindings.follow(Api::all(client.clone()), Config::default(), binding, notify),
        rbac.cluster_bindings.follow(Api::all(client.clone()), Config::default(), cluster_binding, notify),
        writing,
    );
}

impl Rbac {
    /// The subjects that the chart's binding should have, if it has others.
    fn change(&self) -> Option<BTreeSet<Reader>> {
        let (roles, cluster_roles) = (self.roles.read(Clone::clone)?, self.cluster_roles.read(Clone::clone)?);
        let mut by_namespace = BTreeMap::<String, BTreeSet<Reader>>::new();
        let mut collect = |bindings: &BTreeMap<Key, Binding>| {
            for ((namespace, _), bound) in bindings {
                let lacks = |reads: &bool| !(*reads && namespace.is_empty());
                if roles.contains_key(&bound.role) || cluster_roles.get(&bound.role).is_some_and(lacks) {
                    by_namespace.entry(namespace.clone()).or_default().extend(bound.subjects.iter().cloned());
                }
            }
        };
        self.bindings.read(&mut collect)?;
        self.cluster_bindings.read(&mut collect)?;
        let wanted = share_out(by_namespace);
        let own = (String::new(), BINDING.to_owned());
        self.cluster_bindings.read(|all| all.get(&own).is_some_and(|own| own.subjects != wanted))?.then_some(wanted)
    }
}

/// Takes from each namespace in turn, so that one with very many subjects crowds out no other's.
fn share_out(by_namespace: BTreeMap<String, BTreeSet<Reader>>) -> BTreeSet<Reader> {
    let mut ranked: Vec<_> = by_namespace.into_values().flat_map(|readers| readers.into_iter().enumerate()).collect();
    ranked.sort();
    let mut chosen = BTreeSet::new();
    for (_, reader) in ranked {
        if EVERYONE.contains(&reader.name.as_str()) || reader.name.len() > LONGEST_NAME {
            continue;
        }
        if chosen.len() == MAX_READERS {
            tracing::warn!("too many subjects have a role on runs; name their groups in the chart's policyReaders");
            break;
        }
        chosen.insert(reader);
    }
    chosen
}

impl Binding {
    fn new(namespace: Option<String>, role: RoleRef, subjects: Option<Vec<Subject>>) -> Self {
        let reader = |subject: Subject| {
            // The API server does not check a subject's namespace, so its length is unbounded too.
            let home = subject.namespace.filter(|home| !home.is_empty()).or_else(|| namespace.clone());
            let namespace = home.filter(|_| subject.kind == "ServiceAccount");
            let valid = namespace.as_deref().is_none_or(|home| home.len() <= 63 && crate::api::is_name(home));
            valid.then_some(Reader { kind: subject.kind, namespace, name: subject.name })
        };
        let subjects = subjects.into_iter().flatten().filter_map(reader).collect();
        Self { role: (namespace.filter(|_| role.kind == "Role").unwrap_or_default(), role.name), subjects }
    }
}

fn is_on_runs(rules: &[PolicyRule]) -> bool {
    allows(rules, "create", "sandboxruns") || allows(rules, "get", "sandboxruns")
}

fn allows(rules: &[PolicyRule], verb: &str, resource: &str) -> bool {
    let has = |list: &[String], word: &str| list.iter().any(|item| item == word || item == "*");
    rules.iter().any(|rule| {
        has(rule.api_groups.as_deref().unwrap_or_default(), "sandboxrun.dev")
            && has(rule.resources.as_deref().unwrap_or_default(), resource)
            && has(&rule.verbs, verb)
            && rule.resource_names.as_ref().is_none_or(Vec::is_empty)
    })
}

/// Any leader would write the same, so this does not wait on the lease.
async fn write(client: &Client, readers: BTreeSet<Reader>) -> kube::Result<()> {
    let subject = |Reader { kind, namespace, name }| Subject { kind, namespace, name, api_group: None };
    let patch = Patch::Merge(json!({"subjects": readers.into_iter().map(subject).collect::<Vec<_>>()}));
    Api::<ClusterRoleBinding>::all(client.clone()).patch(BINDING, &PatchParams::default(), &patch).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(name: &str) -> Reader {
        Reader { kind: "Group".into(), namespace: None, name: name.into() }
    }

    #[test]
    fn no_tenant_can_bind_everyone_or_crowd_another_out() {
        let many = (0..2 * MAX_READERS).map(|n| format!("a{n}")).chain(EVERYONE.map(String::from));
        let greedy = many.chain(["a".repeat(9000)]).map(|name| group(&name)).collect();
        let modest = [group("system:authenticated"), group("zoe")].into();
        let chosen = share_out([("greedy".into(), greedy), ("modest".into(), modest)].into());
        assert!(chosen.len() == MAX_READERS && chosen.contains(&group("zoe")));
        assert!(chosen.iter().all(|reader| !reader.name.starts_with("system:") && reader.name.len() < 9));
    }

    #[test]
    fn a_role_counts_by_its_rules_and_not_by_its_name() {
        let counts = |group, resource, verb| {
            let rule = json!({"apiGroups": [group], "resources": [resource], "verbs": [verb]});
            is_on_runs(&[serde_json::from_value(rule).unwrap()])
        };
        assert!(counts("sandboxrun.dev", "sandboxruns", "create") && counts("*", "*", "*"));
        assert!(!counts("", "*", "*") && !counts("sandboxrun.dev", "sandboxpolicies", "use"));
    }
}
