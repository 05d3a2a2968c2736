//! What people do without sandboxrun: exec into a pod that they reuse, or run a Job and read its log.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{AttachParams, DeleteParams, ListParams, LogParams, PostParams};
use kube::runtime::wait::{await_condition, conditions};
use kube::{Api, ResourceExt};
use sandboxrun_controller::{Exec, Stream};
use sandboxrun_e2e::{Ends, PATIENCE};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use crate::timer::{ANSWER, Timer};

fn pods(timer: &Timer) -> Api<Pod> {
    Api::namespaced(timer.ns.client.clone(), &timer.ns.namespace)
}

/// With a sandbox's image, runtime and size, and none of its controls.
fn pod_spec(timer: &Timer, image: &str, command: &[&str]) -> Value {
    json!({
        "restartPolicy": "Never", "automountServiceAccountToken": false, "terminationGracePeriodSeconds": 1,
        "runtimeClassName": timer.gvisor.then_some("gvisor"),
        "dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]},
        "containers": [{
            "name": "main", "image": format!("localhost/sandboxrun/{image}:dev"), "command": command,
            "env": [{"name": "OPENBLAS_NUM_THREADS", "value": "1"}],
            "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}},
        }],
    })
}

/// Reached with the controller's own exec client.
pub struct Reused(Exec);

impl Reused {
    /// Its /work is in memory, as a sandbox's scratch is.
    pub async fn start(timer: &Timer, image: &str) -> Self {
        Self::with(timer, image, "1Gi", json!({"name": "work", "emptyDir": {"medium": "Memory"}})).await
    }

    /// Its /work is a volume of the class that workspaces get.
    pub async fn on_volume(timer: &Timer, image: &str, memory: &str) -> Self {
        let size = json!({"requests": {"storage": "16Gi"}});
        let claim = json!({"storageClassName": "workspaces", "accessModes": ["ReadWriteOnce"], "resources": size});
        let volume = json!({"name": "work", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}});
        Self::with(timer, image, memory, volume).await
    }

    async fn with(timer: &Timer, image: &str, memory: &str, volume: Value) -> Self {
        let mut spec = pod_spec(timer, image, &["sleep", "7200"]);
        spec["securityContext"] = json!({"fsGroup": 65532});
        spec["volumes"] = Value::Array(vec![volume]);
        spec["containers"][0]["volumeMounts"] = json!([{"name": "work", "mountPath": "/work", "subPath": "work"}]);
        spec["containers"][0]["resources"]["limits"]["memory"] = json!(memory);
        let pod = json!({"metadata": {"name": "reused"}, "spec": spec});
        pods(timer).create(&PostParams::default(), &serde_json::from_value(pod).unwrap()).await.unwrap();
        let running = await_condition(pods(timer), "reused", conditions::is_pod_running());
        tokio::time::timeout(PATIENCE, running).await.unwrap().unwrap();
        Self(Exec::new(timer.ns.client.clone(), &timer.ns.namespace))
    }

    /// Sends a folder's files to /work as a tar archive.
    pub async fn unpack(&self, folder: &Path) {
        let mut tar = Command::new("tar");
        tar.args(["c", "--null", "--files-from=-"]).current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut tar = tar.spawn().unwrap();
        // The pod's user may not set the times of /work, so the folder itself is left out.
        let names = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_encoded_bytes());
        tar.stdin.take().unwrap().write_all(&names.collect::<Vec<_>>().join(&0)).await.unwrap();

        let streams = AttachParams::default().stdin(true).stderr(false);
        let command = ["sh", "-c", "tar x -C /work && echo done"];
        let Stream { mut input, mut output } = self.0.start("reused", &command, &streams).await.unwrap();
        let mut archive = BufReader::with_capacity(64 << 10, tar.stdout.take().unwrap());
        tokio::io::copy_buf(&mut archive, &mut input).await.unwrap();

        let mut line = String::new();
        output.read_line(&mut line).await.unwrap();
        assert_eq!(line, "done\n");
    }

    /// The time of a new exec of Python that must print 42.
    pub async fn answer(&self, code: &str) -> Duration {
        self.time(&["python3", "-c", code]).await
    }

    /// The same for bash.
    pub async fn bash(&self, code: &str) -> Duration {
        self.time(&["bash", "-c", code]).await
    }

    /// The first line that Python code prints.
    pub async fn output(&self, code: &str) -> String {
        self.first_line(&["python3", "-c", code]).await
    }

    async fn time(&self, command: &[&str]) -> Duration {
        let began = Instant::now();
        assert_eq!(self.first_line(command).await, "42\n");
        began.elapsed()
    }

    /// The end of the stream, which comes later, is not waited for.
    async fn first_line(&self, command: &[&str]) -> String {
        let mut stream = self.0.start("reused", command, &AttachParams::default().stderr(false)).await.unwrap();
        let mut line = String::new();
        stream.output.read_line(&mut line).await.unwrap();
        line
    }
}

pub struct Jobs<'a> {
    timer: &'a Timer,
    api: Api<Job>,
    ends: Ends<Job>,
}

impl<'a> Jobs<'a> {
    pub fn new(timer: &'a Timer) -> Self {
        let api = Api::namespaced(timer.ns.client.clone(), &timer.ns.namespace);
        let ended = |job: &Job| job.status.as_ref().is_some_and(|status| status.succeeded.or(status.failed).is_some());
        Self { timer, ends: Ends::watch(api.clone(), ended), api }
    }

    /// The time until a Job has succeeded and its log, which must be 42, is read. Its deletion is not timed.
    pub async fn answer(&self) -> Duration {
        let began = Instant::now();
        let spec = json!({"backoffLimit": 0, "template": {"spec": pod_spec(self.timer, "python", &["python3", "-c", ANSWER])}});
        let create = async |name: &str| {
            let job = serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap();
            self.api.create(&PostParams::default(), &job).await.unwrap();
        };
        let name = self.ends.of(create).await.name_any();
        let pods = pods(self.timer);
        let own = pods.list_metadata(&ListParams::default().labels(&format!("job-name={name}"))).await.unwrap();
        assert_eq!(pods.logs(&own.items[0].name_any(), &LogParams::default()).await.unwrap(), "42\n");
        let time = began.elapsed();
        self.api.delete(&name, &DeleteParams::background()).await.unwrap();
        time
    }
}
