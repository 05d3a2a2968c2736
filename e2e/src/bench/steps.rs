//! What the parts about workspaces share: a policy with the bundled store as its bucket, trees, and series of steps.

use std::path::PathBuf;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use sandboxrun_api::{RunStatus, SandboxPolicy};
use sandboxrun_e2e::report::percentile;
use sandboxrun_e2e::{CliFixture, PODS, SYSTEM, kubectl, merged, shell};
use serde_json::{Value, json};

use crate::timer::Timer;

pub const APPEND: &str = "open('7/7', 'a').write('one more line\\n'); print(42)";
pub const PAUSE: Duration = Duration::from_secs(2);
const FILES_IN_A_FOLDER: usize = 50;

pub struct Steps<'a> {
    pub timer: &'a Timer,
    pub policy: String,
    pub cli: CliFixture,
}

impl<'a> Steps<'a> {
    pub async fn in_memory(timer: &'a Timer, runtime: &str) -> Self {
        let limits = json!({"memory": "1Gi", "scratchSize": "512Mi", "timeoutSeconds": 300});
        Self::new(timer, runtime, 4, json!({"limits": {"default": limits}})).await
    }

    /// A warm pod has no volume, so this policy has no pool.
    pub async fn on_volumes(timer: &'a Timer, runtime: &str, memory: &str) -> Self {
        let change = json!({
            "limits": {"default": {"cpu": "1", "memory": memory, "timeoutSeconds": 300}},
            "workspaces": {"maxSize": "8Gi", "maxFiles": 600_000, "volume": {"storageClassName": "workspaces"}},
        });
        Self::new(timer, runtime, 0, change).await
    }

    async fn new(timer: &'a Timer, runtime: &str, warm_pods: u32, change: Value) -> Self {
        let policy = timer.policy(runtime, json!({"warmPods": warm_pods})).await;
        let storage = Api::<SandboxPolicy>::all(timer.ns.client.clone()).get("default").await.unwrap().spec.storage;
        timer.ns.edit_policy(&policy, merged(json!({"storage": storage}), &change)).await;

        let mut cli = CliFixture::of_administrator(&timer.ns);
        cli.export("XDG_STATE_HOME", cli.path("state").to_str().unwrap());
        Self { timer, policy, cli }
    }

    /// Makes a workspace, and returns the part of a run's spec that names it.
    pub fn create(&self, name: &str) -> Value {
        self.cli.sh(&format!("sandboxrun workspace create {name} --policy {}", self.policy)).ok();
        json!({"workspace": {"name": name}})
    }

    pub fn fork(&self, source: &str, name: &str) -> Value {
        self.cli.sh(&format!("sandboxrun workspace fork {source} {name}")).ok();
        json!({"workspace": {"name": name}})
    }

    pub fn delete(&self, name: &str) {
        self.cli.sh(&format!("sandboxrun workspace delete {name}")).ok();
    }

    /// Writes files of random bytes into the folder `name`.
    pub fn generate(&self, name: &str, files: usize, bytes_each: usize) {
        let mut content = vec![0_u8; bytes_each];
        for number in 0..files {
            let folder = self.cli.path(format!("{name}/{}", number / FILES_IN_A_FOLDER));
            if number.is_multiple_of(FILES_IN_A_FOLDER) {
                std::fs::create_dir_all(&folder).unwrap();
            }
            rand::fill(&mut content[..]);
            std::fs::write(folder.join((number % FILES_IN_A_FOLDER).to_string()), &content).unwrap();
        }
    }

    /// Makes a workspace of the folder of the same name.
    pub fn push(&self, name: &str) -> Value {
        let spec = self.create(name);
        self.cli.sh(&format!("sandboxrun workspace push {name} {name}/")).ok();
        spec
    }

    /// Times a run that must print or show 42, and whose changes must be saved.
    pub async fn run(&self, spec: &Value, code: &str) -> (Duration, RunStatus) {
        let run = json!({"policyName": self.policy, "code": code, "startDeadlineSeconds": 1200});
        let (time, status) = self.timer.run(merged(run, spec)).await;
        assert!(status.stdout == "42\n" || status.displays.iter().any(|shown| shown.text == "42"), "{status:#?}");
        assert_eq!(status.workspace.as_ref().and_then(|change| change.not_saved.as_ref()), None, "{status:#?}");
        (time, status)
    }

    /// Returns the median time of `samples` runs after a first one, with a pause after each.
    pub async fn median(&self, spec: &Value, code: &str, samples: usize, pause: Duration) -> Duration {
        let mut spent = Vec::new();
        for _ in 0..=samples {
            spent.push(self.run(spec, code).await.0);
            tokio::time::sleep(pause).await;
        }
        percentile(&spent[1..], 50)
    }

    /// Returns such a median from a quiet node, and the bytes that each run adds to the bucket.
    pub async fn series(&self, spec: &Value, code: &str, samples: usize) -> (Duration, f64) {
        self.timer.quiet().await;
        let before = self.stored_bytes();
        let time = self.median(spec, code, samples, PAUSE).await;
        (time, (self.stored_bytes() - before) / (samples + 1) as f64)
    }

    /// Returns the path of a workspace's /work on the node.
    pub async fn work_on_node(&self, name: &str) -> PathBuf {
        let workspace = format!("{}/{name}", self.timer.ns.namespace);
        let is_its_agent = |pod: &&Pod| {
            pod.name_any().starts_with("volume-") && pod.annotations().values().any(|value| *value == workspace)
        };
        let pods = self.timer.ns.pods_of(&self.policy).await;
        let agent = pods.iter().find(is_its_agent).unwrap().name_any();
        let volume = kubectl(&format!("-n {PODS} get pvc {agent}-files -o jsonpath={{.spec.volumeName}}"), "").ok();
        node_root().join(format!("run/volumes/{volume}/root/work"))
    }

    fn stored_bytes(&self) -> f64 {
        let read = |what: &str| kubectl(&format!("-n {SYSTEM} get {what}"), "").ok();
        let key = |name| read(&format!("secret sandboxrun-store -o go-template={{{{.data.{name}|base64decode}}}}"));
        let user = format!("{}:{}", key("AWS_ACCESS_KEY_ID"), key("AWS_SECRET_ACCESS_KEY"));
        let address = read("service sandboxrun-store -o jsonpath={.spec.clusterIP}");
        let url = format!("http://{address}:8333/runs?list-type=2&prefix=sandboxrun%2F{}%2F", self.timer.ns.namespace);
        let listed = shell(&["curl", "-sf", "--aws-sigv4", "aws:amz:us-east-1:s3", "--user", &user, &url], "").ok();
        assert!(listed.contains("<IsTruncated>false"), "{listed}");
        listed.split("<Size>").skip(1).map(|rest| rest.split('<').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}

/// Returns the first node's root folder.
pub fn node_root() -> PathBuf {
    std::env::var("CONTAINERD_ADDRESS").unwrap().split_once("/run/").unwrap().0.into()
}
