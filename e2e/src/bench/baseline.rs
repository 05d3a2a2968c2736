//! What people do without sandboxrun: exec into a pod that they reuse, or run a Job and read its log.

use std::path::Path;
use std::time::{Duration, Instant};

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{AttachParams, DeleteParams, ListParams, LogParams, PostParams};
use kube::runtime::wait::{await_condition, conditions};
use kube::{Api, ResourceExt};
use sandboxrun_controller::{Exec, Stream};
use sandboxrun_e2e::{Ends, PATIENCE};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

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
    pub async fn start(timer: &Timer, image: &str) -> Self {
        let mut spec = pod_spec(timer, image, &["sleep", "7200"]);
        spec["volumes"] = json!([{"name": "scratch", "emptyDir": {"medium": "Memory"}}]);
        spec["containers"][0]["volumeMounts"] = json!([{"name": "scratch", "mountPath": "/scratch"}]);
        let pod = json!({"metadata": {"name": "reused"}, "spec": spec});
        pods(timer).create(&PostParams::default(), &serde_json::from_value(pod).unwrap()).await.unwrap();
        let running = await_condition(pods(timer), "reused", conditions::is_pod_running());
        tokio::time::timeout(PATIENCE, running).await.unwrap().unwrap();
        Self(Exec::new(timer.ns.client.clone(), &timer.ns.namespace))
    }

    /// The first line. The end of the stream, which comes later, is not waited for.
    pub async fn output(&self, code: &str) -> String {
        let streams = AttachParams::default().stderr(false);
        let mut stream = self.0.start("reused", &["python3", "-c", code], &streams).await.unwrap();
        let mut line = String::new();
        stream.output.read_line(&mut line).await.unwrap();
        line
    }

    /// Into /scratch/files, which is in memory as a sandbox's scratch is.
    pub async fn unpack(&self, archive: &Path) {
        let bytes = std::fs::read(archive).unwrap();
        let streams = AttachParams::default().stdin(true).stderr(false);
        let command = ["sh", "-c", "mkdir /scratch/files && tar x -C /scratch/files && echo done"];
        let Stream { mut input, mut output } = self.0.start("reused", &command, &streams).await.unwrap();
        let mut line = String::new();
        for piece in bytes.chunks(64 << 10) {
            input.write_all(piece).await.unwrap();
        }
        input.flush().await.unwrap();
        output.read_line(&mut line).await.unwrap();
        assert_eq!(line, "done\n");
    }

    /// The time of a new exec that must print 42.
    pub async fn answer(&self, code: &str) -> Duration {
        let began = Instant::now();
        assert_eq!(self.output(code).await, "42\n");
        began.elapsed()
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
