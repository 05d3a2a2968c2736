//! One test's namespace, with the policies that it makes.

use std::sync::Mutex;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::api::{DynamicObject, ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::core::ApiResource;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use sandboxrun_api::{Reason, RunStatus, SandboxPolicy, SandboxRun, labels};
use serde_json::{Value, json};

use crate::{PATIENCE, PODS, SYSTEM, eventually, kubectl, slowness};

/// Dropping it removes all that it made, after printing what explains a failure.
pub struct TestNamespace {
    /// It has the administrator's rights.
    pub client: Client,
    pub namespace: String,
    pub runs: Api<SandboxRun>,
    policies: Mutex<Vec<String>>,
}

/// Returns `base` with `change` merged in as by a merge patch: null removes a field.
pub fn merged(mut base: Value, change: &Value) -> Value {
    let Some((fields, changes)) = base.as_object_mut().zip(change.as_object()) else { return change.clone() };
    for (name, change) in changes {
        let old = fields.remove(name).unwrap_or_default();
        if !change.is_null() {
            fields.insert(name.clone(), merged(old, change));
        }
    }
    base
}

/// A run that prints `started` and then waits for ten minutes.
pub fn sleeper(policy: &str) -> Value {
    json!({"policyName": policy, "runtime": "bash", "code": "echo started; sleep 600", "limits": {"timeoutSeconds": 600}})
}

impl TestNamespace {
    pub async fn new() -> Self {
        let client = crate::client().await;
        let namespace = format!("test-{:08x}", rand::random::<u32>());
        let object = Namespace {
            metadata: ObjectMeta { name: Some(namespace.clone()), ..ObjectMeta::default() },
            ..Namespace::default()
        };
        Api::all(client.clone()).create(&PostParams::default(), &object).await.unwrap();
        Self { runs: Api::namespaced(client.clone(), &namespace), client, namespace, policies: Mutex::default() }
    }

    /// The policies to try a control under: the local cluster's runc and gVisor, or those that the environment names.
    pub fn kernels() -> Vec<String> {
        std::env::var("SANDBOXRUN_E2E_POLICIES")
            .unwrap_or_else(|_| "default,gvisor".into())
            .split(',')
            .map(String::from)
            .collect()
    }

    /// The spec of an installed policy, with no warm pods and no bucket.
    pub async fn spec_of(&self, policy: &str) -> Value {
        let mut spec = Api::<SandboxPolicy>::all(self.client.clone()).get(policy).await.unwrap().spec;
        spec.storage = None;
        for runtime in &mut spec.runtimes {
            *runtime = runtime.without_pools();
        }
        json!(spec)
    }

    /// A runtime of the policy `default`, with no warm pods and with `change` merged in.
    pub async fn runtime(&self, name: &str, change: Value) -> Value {
        let spec = self.spec_of("default").await;
        let runtimes = spec["runtimes"].as_array().unwrap();
        let runtime = runtimes.iter().find(|runtime| runtime["name"] == name).unwrap();
        merged(runtime.clone(), &change)
    }

    /// Makes a policy like `default`, with no warm pods and with `change` merged in, and gives its name.
    pub async fn policy(&self, change: Value) -> String {
        self.policy_like("default", change).await
    }

    pub async fn policy_like(&self, base: &str, change: Value) -> String {
        self.try_policy(merged(self.spec_of(base).await, &change)).await.unwrap()
    }

    /// Makes a policy. Returns its name, or the API server's refusal.
    pub async fn try_policy(&self, spec: Value) -> Result<String, String> {
        let name = format!("{}-{:04x}", self.namespace, rand::random::<u16>());
        let kind = ApiResource::erase::<SandboxPolicy>(&());
        let policy = DynamicObject::new(&name, &kind).data(json!({"spec": spec}));
        Api::all_with(self.client.clone(), &kind).create(&PostParams::default(), &policy).await.map_err(message_of)?;
        self.policies.lock().unwrap().push(name.clone());
        Ok(name)
    }

    pub async fn edit_policy(&self, name: &str, change: Value) {
        let patch = Patch::Merge(json!({"spec": change}));
        Api::<SandboxPolicy>::all(self.client.clone()).patch(name, &PatchParams::default(), &patch).await.unwrap();
    }

    /// Waits until the policy's condition `Ready` has this reason.
    pub async fn policy_is(&self, policy: &str, reason: &str) {
        let policies = Api::<SandboxPolicy>::all(self.client.clone());
        eventually(&format!("the policy {policy} is {reason}"), async || {
            policies.get(policy).await.ok()?.status?.conditions.pop().filter(|ready| ready.reason == reason)
        })
        .await;
    }

    /// Waits until each pool of the policy, as it now stands, is full.
    pub async fn warmed(&self, policy: &str) {
        let policies = Api::<SandboxPolicy>::all(self.client.clone());
        eventually(&format!("the pools of {policy} are full"), async || {
            // The status lags a pod's claim, so the pods are counted too.
            let is_unused = |pod: &&Pod| {
                let running = pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running"));
                running && pod.metadata.deletion_timestamp.is_none() && !pod.annotations().contains_key(labels::CLAIM)
            };
            let unused = self.pods_of(policy).await.iter().filter(is_unused).count();

            let policy = policies.get(policy).await.ok()?;
            let pools = policy.status.filter(|status| status.observed_generation == policy.metadata.generation)?.pools;
            let wanted: usize = pools.iter().map(|pool| pool.wanted as usize).sum();
            ((1..=unused).contains(&wanted) && pools.iter().all(|pool| pool.ready == pool.wanted)).then_some(())
        })
        .await;
    }

    /// Creates a run and gives its name. The runtime is python unless `spec` names another.
    pub async fn submit(&self, spec: Value) -> String {
        self.try_submit(&self.client, spec).await.unwrap()
    }

    /// Creates a run. Returns its name, or the API server's refusal.
    pub async fn try_submit(&self, client: &Client, spec: Value) -> Result<String, String> {
        let name = format!("run-{:012x}", rand::random::<u64>() >> 16);
        self.create(client, &name, spec).await.map(|()| name)
    }

    pub async fn create(&self, client: &Client, name: &str, spec: Value) -> Result<(), String> {
        let kind = ApiResource::erase::<SandboxRun>(&());
        let run = DynamicObject::new(name, &kind).data(json!({"spec": merged(json!({"runtime": "python"}), &spec)}));
        Api::namespaced_with(client.clone(), &self.namespace, &kind)
            .create(&PostParams::default(), &run)
            .await
            .map(drop)
            .map_err(message_of)
    }

    /// Merges `change` into a run's spec, or gives the API server's refusal.
    pub async fn edit(&self, client: &Client, name: &str, change: Value) -> Result<(), String> {
        let runs = Api::<SandboxRun>::namespaced(client.clone(), &self.namespace);
        runs.patch(name, &PatchParams::default(), &Patch::Merge(json!({"spec": change})))
            .await
            .map(drop)
            .map_err(message_of)
    }

    /// Submits a run and waits for its end.
    pub async fn run(&self, spec: Value) -> RunStatus {
        self.finished(&self.submit(spec).await).await
    }

    pub async fn finished(&self, name: &str) -> RunStatus {
        self.until(name, |status| status.phase.is_finished()).await
    }

    /// Waits until the run has this reason.
    pub async fn reaches(&self, name: &str, reason: Reason) -> RunStatus {
        self.until(name, |status| status.reason == reason.as_str()).await
    }

    /// Waits until the run's status is as wanted, and fails at once if the run ends otherwise.
    pub async fn until(&self, name: &str, wanted: impl Fn(&RunStatus) -> bool) -> RunStatus {
        let one = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let mut versions = watcher(self.runs.clone(), one).default_backoff().applied_objects().boxed();
        let mut last = RunStatus::default();
        let watch = async {
            while !wanted(&last) && !last.phase.is_finished() {
                last = versions.next().await.and_then(|run| run.ok()?.status).unwrap_or_default();
            }
        };
        let _ = tokio::time::timeout(PATIENCE * slowness(), watch).await;
        assert!(wanted(&last), "run {name} did not come to the status that was wanted: {last:#?}");
        last
    }

    pub fn pod_api(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), PODS)
    }

    /// The sandbox pods that were made from this policy.
    pub async fn pods_of(&self, policy: &str) -> Vec<Pod> {
        let pods = self.pod_api().list(&ListParams::default()).await.unwrap();
        pods.into_iter()
            .filter(|pod| pod.annotations().get(labels::POLICY).is_some_and(|name| name == policy))
            .collect()
    }

    /// Waits until the run's pod no longer exists.
    pub async fn pod_gone(&self, status: &RunStatus) {
        let name = &status.sandbox.as_ref().expect("the run had a pod").pod;
        eventually(&format!("the pod {name} is gone"), async || {
            self.pod_api().get_opt(name).await.ok()?.is_none().then_some(())
        })
        .await;
    }

    /// Makes a service account with an agent's role and these verbs on these policies, or on `*`. Returns its user name
    /// and a client with its token.
    pub async fn account(&self, name: &str, verbs: &str, policies: &[&str]) -> (String, Client) {
        let namespace = &self.namespace;
        let create = |what: String| kubectl(&format!("-n {namespace} create {what}"), "").ok();
        create(format!("serviceaccount {name}"));
        create(format!("rolebinding {name}-agent --clusterrole=sandboxrun-agent --serviceaccount={namespace}:{name}"));

        if !policies.is_empty() {
            let names = (policies != ["*"]).then_some(policies);
            let rule = json!({"apiGroups": ["sandboxrun.dev"], "resources": ["sandboxpolicies"], "resourceNames": names, "verbs": verbs.split(',').collect::<Vec<_>>()});
            let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": name}, "rules": [rule]});
            kubectl(&format!("-n {namespace} create -f -"), &role.to_string()).ok();
            create(format!("rolebinding {name}-policies --role={name} --serviceaccount={namespace}:{name}"));
        }

        let reads = format!("auth can-i get sandboxpolicies -A --as system:serviceaccount:{namespace}:{name}");
        eventually("the account may read policies", async || (kubectl(&reads, "").code == Some(0)).then_some(())).await;

        let mut config = crate::config().await;
        config.auth_info = serde_json::from_value(json!({"token": create(format!("token {name}")).trim()})).unwrap();
        (format!("system:serviceaccount:{namespace}:{name}"), config.try_into().unwrap())
    }
}

fn message_of(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        other => other.to_string(),
    }
}

impl Drop for TestNamespace {
    fn drop(&mut self) {
        let policies: Vec<String> =
            self.policies.lock().unwrap().iter().map(|name| format!("sandboxpolicy/{name}")).collect();
        if std::thread::panicking() {
            let views = [
                format!("get sandboxruns -n {} -o wide", self.namespace),
                "get sandboxpolicies".to_owned(),
                format!("get pods -n {PODS}"),
                format!("get events -n {PODS} --field-selector type=Warning"),
                format!("logs -n {SYSTEM} -l app.kubernetes.io/component=controller --tail=8"),
            ];
            for view in views {
                let shown = kubectl(&view, "").stdout;
                eprintln!("$ kubectl {view}\n{}", shown.lines().take(16).collect::<Vec<_>>().join("\n"));
            }
        }
        kubectl(
            &format!("delete --wait=false --ignore-not-found namespace/{} {}", self.namespace, policies.join(" ")),
            "",
        );
    }
}
