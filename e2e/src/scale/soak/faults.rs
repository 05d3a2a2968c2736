//! The chaos test's faults and the benchmark's overload cases, as the stand-in node can have them.

use std::collections::HashSet;
use std::time::Duration;

use kube::api::{DeleteParams, ListParams};
use kube::{Api, ResourceExt};
use sandboxrun_api::{Reason, SandboxRun, labels};
use sandboxrun_e2e::control_plane::{Fixture, bash, state};
use sandboxrun_e2e::{BucketServer, PODS, eventually, kubectl, shell, sleeper};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::service::NAMESPACE;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillLeader,
    FreezeLeader,
    KillApiServer,
    KillStore,
    CutStreams,
    DeletePod,
    DeleteRun,
    /// Deletes the agent of one workspace's volume.
    DeleteAgent,
    /// Another tenant's policy is suspended with a backlog, and its TTL then lowered.
    Backlog,
    /// Another tenant asks for a pod that no node can hold.
    HugePod,
    /// Another tenant's uploads hang.
    StalledBucket,
}

pub struct Faults {
    pub test: Fixture,
    pub bucket: BucketServer,
    pub deleted_pods: HashSet<String>,
    pub deleted_runs: HashSet<String>,
}

impl Faults {
    pub async fn strike(&mut self, fault: Fault) {
        match fault {
            Fault::KillLeader => {
                self.test.leads().await;
                self.test.fail_over().await;
            }
            Fault::FreezeLeader => self.test.freeze_leader().await,
            Fault::KillApiServer => {
                let pid = std::fs::read_to_string(state().join("kube-apiserver.pid")).unwrap();
                shell(&["kill", "-KILL", pid.trim()], "").ok();
                tokio::time::sleep(Duration::from_secs(2)).await;
                eventually("the API server is back", async || {
                    (kubectl("get --raw /readyz", "").code == Some(0)).then_some(())
                })
                .await;
            }
            Fault::KillStore => self.bucket.kill(),
            Fault::CutStreams => self.test.streams.cut_all.notify_waiters(),
            Fault::DeletePod => {
                if let Some((pod, _)) = self.claimed().await {
                    kubectl(&format!("-n {PODS} delete pod {pod} --ignore-not-found --wait=false"), "").ok();
                    self.deleted_pods.insert(pod);
                }
            }
            Fault::DeleteRun => {
                if let Some((_, run)) = self.claimed().await {
                    let runs = Api::<SandboxRun>::namespaced(self.test.ns.client.clone(), NAMESPACE);
                    runs.delete(&run, &DeleteParams::default()).await.unwrap();
                    self.deleted_runs.insert(run);
                }
            }
            Fault::DeleteAgent => {
                let agents = ListParams::default().labels(&format!("{}={}", labels::ROLE, labels::ROLE_VOLUME));
                if let Some(agent) = self.test.ns.pod_api().list(&agents).await.unwrap().items.first() {
                    kubectl(&format!("-n {PODS} delete pod {} --ignore-not-found --wait=false", agent.name_any()), "")
                        .ok();
                }
            }
            Fault::Backlog => self.backlog().await,
            Fault::HugePod => {
                let huge = bash("default", "", json!({"limits": {"memory": "60Gi"}, "startDeadlineSeconds": 2}));
                assert_eq!(self.test.bystander.run(huge).await.reason, "StartFailed");
            }
            Fault::StalledBucket => self.stalled_bucket().await,
        }
    }

    /// Returns the names of a pod and of its run. The run is a slow one, so its code is likely to be running.
    async fn claimed(&self) -> Option<(String, String)> {
        let pods = self.test.ns.pods_of("default").await;
        pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()).find_map(|pod| {
            let claim: Value = serde_json::from_str(pod.annotations().get(labels::CLAIM)?).ok()?;
            let run = claim["run"]["name"].as_str().filter(|name| name.starts_with("slow-"))?;
            (!self.deleted_runs.contains(run)).then(|| (pod.name_any(), run.to_owned()))
        })
    }

    async fn backlog(&self) {
        let test = &self.test;
        let ns = &self.test.ns;
        let policy = ns.policy(json!({"maxConcurrentRuns": 1})).await;
        let running = ns.submit(sleeper(&policy)).await;
        ns.reaches(&running, Reason::Running).await;
        test.submit_many(60, &bash(&policy, "", json!({}))).await;
        test.submit_many(3, &bash(&policy, "", json!({"stdin": "x".repeat(400_000)}))).await;
        ns.edit_policy(&policy, json!({"suspend": true})).await;
        assert_eq!(ns.finished(&running).await.reason, "Revoked");
        ns.edit_policy(&policy, json!({"ttl": {"defaultSeconds": 0}})).await;
        let is_empty =
            async || ns.runs.list_metadata(&ListParams::default().limit(1)).await.ok()?.items.is_empty().then_some(());
        eventually("the backlog is deleted", is_empty).await;
    }

    async fn stalled_bucket(&self) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let ns = &self.test.bystander;
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let policy =
            ns.policy(json!({"storage": {"bucket": "slow", "endpoint": endpoint, "transferSeconds": 3}})).await;
        let upload = bash(&policy, "head -c 2000000 /dev/zero >large", json!({"outputs": ["large"]}));
        let status = ns.run(upload).await;
        assert!(status.conditions.iter().any(|condition| condition.reason == "TransferTimedOut"), "{status:#?}");
        kubectl(&format!("delete sandboxpolicy {policy}"), "").ok();
    }
}
