//! Lets whoever has a role on runs read the policies, as the command line, the SDK and the MCP server must.
//!
//! Policies are cluster-scoped, so the RoleBinding that makes someone an agent cannot grant that. The controller
//! therefore copies the subjects of such bindings into one ClusterRoleBinding of the chart.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject};
use kube::api::{Patch, PatchParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::Notify;

use crate::kube::watch::{Cache, Watchable};
use crate::kube::{Clients, Tasks};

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

struct Rbac {
    roles: Cache<Role>,
    cluster_roles: Cache<ClusterRole>,
    bindings: Cache<RoleBinding>,
    cluster_bindings: Cache<ClusterRoleBinding>,
}

pub fn start(clients: &Clients, tasks: &Tasks) {
    let changed = Arc::new(Notify::new());
    let streams = &clients.streams;
    let client = clients.waiting.clone();
    let rbac = Rbac {
        roles: cache(streams, tasks, &changed, |role| role.rules = role.rules.take().filter(|rules| is_on_runs(rules))),
        cluster_roles: cache(streams, tasks, &changed, |role| {
            role.rules = role.rules.take().filter(|rules| is_on_runs(rules));
        }),
        bindings: cache(streams, tasks, &changed, |binding| binding.metadata.annotations = None),
        cluster_bindings: cache(streams, tasks, &changed, |binding| binding.metadata.annotations = None),
    };
    tasks.spawn_endless("policy readers", async move {
        loop {
            changed.notified().await;
            if let Some(readers) = rbac.change()
                && let Err(error) = write(&client, readers).await
            {
                tracing::warn!(%error, "cannot let agents read the policies");
                tokio::time::sleep(Duration::from_secs(2)).await;
                changed.notify_one();
            }
        }
    });
}

fn cache<K: Watchable>(client: &Client, tasks: &Tasks, changed: &Arc<Notify>, trim: fn(&mut K)) -> Cache<K> {
    let changed = changed.clone();
    Cache::start(tasks, Api::all(client.clone()), Config::default(), trim, move |_, _| changed.notify_one())
}

impl Rbac {
    /// The subjects that the chart's binding should have, if it has others.
    fn change(&self) -> Option<BTreeSet<Reader>> {
        // Nothing is written until all four kinds have been listed.
        self.roles.all()?;
        self.cluster_roles.all()?;
        let bindings = self.bindings.all()?;
        let cluster_bindings = self.cluster_bindings.all()?;

        let namespaced =
            bindings.iter().map(|bound| (bound.metadata.namespace.as_deref(), &bound.role_ref, &bound.subjects));
        let cluster_wide = cluster_bindings.iter().map(|bound| (None, &bound.role_ref, &bound.subjects));
        let mut by_namespace = BTreeMap::<String, BTreeSet<Reader>>::new();
        for (namespace, role, subjects) in namespaced.chain(cluster_wide) {
            if self.needs_binding(namespace, role) {
                let known = by_namespace.entry(namespace.unwrap_or_default().to_owned()).or_default();
                known.extend(readers(namespace, subjects.as_deref()));
            }
        }

        let wanted = share_out(by_namespace);
        let own = self.cluster_bindings.get(None, BINDING)?;
        (readers(None, own.subjects.as_deref()) != wanted).then_some(wanted)
    }

    /// Whether the role, bound there, is on runs and does not let its subjects read policies already.
    fn needs_binding(&self, namespace: Option<&str>, role: &RoleRef) -> bool {
        // The caches keep only the rules of roles on runs.
        if role.kind == "Role" {
            return self.roles.get(namespace, &role.name).is_some_and(|role| role.rules.is_some());
        }
        let role = self.cluster_roles.get(None, &role.name);
        let rules = role.as_ref().and_then(|role| role.rules.as_ref());
        rules.is_some_and(|rules| namespace.is_some() || !allows(rules, "get", "sandboxpolicies"))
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

/// The subjects of a binding in `namespace`.
fn readers(namespace: Option<&str>, subjects: Option<&[Subject]>) -> BTreeSet<Reader> {
    let reader = |subject: &Subject| {
        // The API server does not check a subject's namespace, so its length is unbounded too.
        let home = subject.namespace.as_deref().filter(|home| !home.is_empty()).or(namespace);
        let home = home.filter(|_| subject.kind == "ServiceAccount");
        let valid = home.is_none_or(|home| home.len() <= 63 && sandboxrun_api::is_name(home));
        valid.then(|| Reader {
            kind: subject.kind.clone(),
            namespace: home.map(str::to_owned),
            name: subject.name.clone(),
        })
    };
    subjects.into_iter().flatten().filter_map(reader).collect()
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
