//! Times a run as its client feels it: from the create call until an open watch shows the result.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use sandboxrun_api::{RunStatus, SandboxRun};
use sandboxrun_controller::connect;
use sandboxrun_e2e::{Ends, TestNamespace, eventually, kubectl, merged};
use serde_json::{Value, json};

pub const ANSWER: &str = "print(6*7)";

pub struct Timer {
    pub ns: TestNamespace,
    pub gvisor: bool,
    /// A service account's, so that admission checks its grant as it would an agent's.
    pub agent: Client,
    ends: Ends<SandboxRun>,
}

impl Timer {
    pub async fn new(gvisor: bool) -> Self {
        let mut ns = TestNamespace::new().await;
        let mut config = sandboxrun_e2e::config().await;
        // Both sides get the controller's own client, which has Nagle's algorithm off.
        ns.client = connect(&config).unwrap();
        ns.runs = Api::namespaced(ns.client.clone(), &ns.namespace);
        ns.account("agent", "use", &["*"]).await;
        let token = kubectl(&format!("-n {} create token agent --duration 4h", ns.namespace), "").ok();
        config.auth_info = serde_json::from_value(json!({"token": token.trim()})).unwrap();
        let agent = connect(&config).unwrap();
        let finished = |run: &SandboxRun| run.status.as_ref().is_some_and(|status| status.phase.is_finished());
        Self { ends: Ends::watch(ns.runs.clone(), finished), ns, gvisor, agent }
    }

    /// A policy with one runtime, `python`: the local cluster's runtime `like`, with `change` merged in.
    pub async fn policy(&self, like: &str, change: Value) -> String {
        let runtime = self.ns.runtime(like, merged(change, &json!({"name": "python"}))).await;
        self.ns.policy_like(if self.gvisor { "gvisor" } else { "default" }, json!({"runtimes": [runtime]})).await
    }

    pub async fn run(&self, spec: Value) -> (Duration, RunStatus) {
        let began = Instant::now();
        let run = self.ends.of(async |name| self.ns.create(&self.agent, name, spec).await.unwrap()).await;
        let status = run.status.unwrap();
        assert_eq!(status.reason, "Completed", "{status:#?}");
        (began.elapsed(), status)
    }

    /// The time of a run that must print 42, on a pod that must be warm or cold if that is given.
    pub async fn answer(&self, policy: &str, code: &str, warm: Option<bool>) -> Duration {
        let (time, status) = self.run(json!({"policyName": policy, "code": code, "startDeadlineSeconds": 1200})).await;
        assert_eq!(status.stdout, "42\n", "{status:#?}");
        assert!(warm.is_none_or(|warm| status.sandbox.as_ref().unwrap().warm == warm), "{status:#?}");
        time
    }

    /// Waits until no pod is coming or going, so that one sample's aftermath is not charged to the next.
    pub async fn quiet(&self) {
        let pods = Api::<Pod>::all(self.ns.client.clone());
        let busy = |pod: &Pod| {
            pod.metadata.deletion_timestamp.is_some()
                || pod.annotations().contains_key(sandboxrun_api::labels::CLAIM)
                || pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Pending"))
        };
        eventually("the node is quiet", async || {
            (!pods.list(&ListParams::default()).await.ok()?.iter().any(busy)).then_some(())
        })
        .await;
        // The network plugin works on after the last pod event.
        tokio::time::sleep(Duration::from_secs(1)).await;
    }

    /// Waits until the policy's pool is full again and the node is quiet.
    pub async fn rested(&self, policy: &str) {
        self.quiet().await;
        self.ns.warmed(policy).await;
        self.quiet().await;
    }
}
