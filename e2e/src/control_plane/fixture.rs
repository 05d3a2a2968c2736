//! One test's controller and node. The tests take turns, because a controller serves the whole cluster.

use std::fs::{self, File};
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;

use crate::{SYSTEM, TestNamespace, controller, eventually, kill_and_wait, merged, shell};
use futures::{StreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Api, ResourceExt};
use sandboxrun_api::{RunStatus, SandboxPolicy, SandboxRun};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::JoinHandle;

use super::kubelet::{self, Streams};
use super::{built, state, write_kubeconfig};

static TURN: Mutex<()> = Mutex::const_new(());

pub struct Fixture {
    pub ns: TestNamespace,
    /// This namespace stands for another tenant.
    pub bystander: TestNamespace,
    pub streams: Arc<Streams>,
    process: Child,
    /// Counts the controllers that came before this one.
    generation: u16,
    flags: Vec<String>,
    kubelet: JoinHandle<()>,
    folder: TempDir,
    _turn: MutexGuard<'static, ()>,
}

/// A run of this policy and bash code, with `change` merged in.
#[expect(clippy::needless_pass_by_value, reason = "each caller writes the change in place")]
pub fn bash(policy: &str, code: &str, change: Value) -> Value {
    merged(json!({"policyName": policy, "runtime": "bash", "code": code}), &change)
}

impl Fixture {
    /// The node has 4 GiB, and a pod takes 256 MiB unless its run asks for more.
    pub async fn start(flags: &[&str]) -> Self {
        Self::with_kubelet(flags, |ns, listener, streams| tokio::spawn(kubelet::serve(ns.pod_api(), listener, streams)))
            .await
    }

    /// `serve` takes the controller's streams from the listener.
    pub async fn with_kubelet(
        flags: &[&str],
        serve: impl FnOnce(&TestNamespace, UnixListener, Arc<Streams>) -> JoinHandle<()>,
    ) -> Self {
        state();
        let turn = TURN.lock().await;
        let (ns, bystander) = tokio::join!(TestNamespace::new(), TestNamespace::new());
        reset(&ns).await;

        let folder = tempfile::tempdir().unwrap();
        write_kubeconfig("sandboxrun-controller", &folder.path().join("kubeconfig"));
        let streams = Arc::<Streams>::default();
        let flags = flags.iter().map(ToString::to_string).collect::<Vec<_>>();
        let kubelet = serve(&ns, UnixListener::bind(folder.path().join("kubelet")).unwrap(), streams.clone());

        let process = spawn(&folder, &flags, 0);
        ns.policy_is("default", "Ready").await;
        Self { ns, bystander, streams, process, generation: 0, flags, kubelet, folder, _turn: turn }
    }

    /// Kills the controller, and starts another.
    pub async fn fail_over(&mut self) {
        kill_and_wait(&mut self.process);
        remove_lease(&self.ns).await;
        let _ = self.start_next().wait();
    }

    /// Freezes the controller until another has taken the lease, and sees that it exits when it wakes.
    pub async fn freeze_leader(&mut self) {
        self.leads().await;
        let pid = self.process.id().to_string();
        shell(&["kill", "-STOP", &pid], "").ok();
        let mut frozen = self.start_next();
        self.leads().await;
        shell(&["kill", "-CONT", &pid], "").ok();
        assert_eq!(eventually("the former leader exits", async || frozen.try_wait().unwrap()).await.code(), Some(1));
    }

    pub async fn leads(&self) {
        let name = format!("test-{}", self.generation);
        eventually("the controller leads", async || {
            controller::holder(&self.ns.client).await.filter(|holder| *holder == name)
        })
        .await;
    }

    /// Kills the controller, calls `meanwhile`, and starts it again under its name, as the kubelet would.
    pub async fn crash_and_restart(&mut self, meanwhile: impl FnOnce()) {
        let times_led = |this: &Self| this.lines("log").iter().filter(|line| line["message"] == "leading").count();
        let before = times_led(self);
        kill_and_wait(&mut self.process);
        meanwhile();
        self.process = self.start_as(self.generation);
        eventually("the controller leads again", async || (times_led(self) > before).then_some(())).await;
    }

    /// Starts another controller under the name of that generation.
    pub fn start_as(&self, generation: u16) -> Child {
        spawn(&self.folder, &self.flags, generation)
    }

    pub async fn has_read_the_lease(&self) {
        let ready = format!("http://{}/readyz", address(self.generation));
        eventually("the controller is ready", async || {
            shell(&["curl", "--silent", "--fail", &ready], "").code.filter(|code| *code == 0)
        })
        .await;
    }

    /// Starts the next controller, and returns the process of the former one.
    pub fn start_next(&mut self) -> Child {
        self.generation += 1;
        std::mem::replace(&mut self.process, spawn(&self.folder, &self.flags, self.generation))
    }

    /// Turns a fault of `tests/controller/process.rs` on or off.
    pub fn set_fault(&self, name: &str, on: bool) {
        let path = self.folder.path().join(name);
        if on {
            fs::write(path, "").unwrap();
        } else {
            fs::remove_file(path).unwrap();
        }
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.process.try_wait().unwrap()
    }

    pub fn process(&self) -> crate::Process {
        crate::Process::local(self.process.id())
    }

    /// Returns the controller's output. `name` is `audit` or `log`.
    pub fn lines(&self, name: &str) -> Vec<Value> {
        fs::read_to_string(self.folder.path().join(name))
            .unwrap()
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect()
    }

    /// The names of the runs that have this event in the audit log, in its order.
    pub fn audited(&self, event: &str) -> Vec<String> {
        let lines = self.lines("audit");
        lines
            .iter()
            .filter(|line| line["audit"] == event)
            .map(|line| line["name"].as_str().unwrap().to_owned())
            .collect()
    }

    pub async fn metric(&self, name: &str) -> f64 {
        let mut stream = tokio::net::TcpStream::connect(address(self.generation)).await.unwrap();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.unwrap();
        let mut text = String::new();
        stream.read_to_string(&mut text).await.unwrap();
        controller::total(&text, &format!("sandboxrun_{name}"))
    }

    pub async fn metric_reaches(&self, name: &str, least: u32) {
        eventually(&format!("{name} is {least}"), async || (self.metric(name).await >= least.into()).then_some(()))
            .await;
    }

    pub async fn submit_many(&self, count: usize, spec: &Value) -> Vec<String> {
        stream::iter(0..count).map(|_| self.ns.submit(spec.clone())).buffered(8).collect().await
    }

    pub async fn statuses(&self) -> Vec<RunStatus> {
        let runs = self.ns.runs.list(&ListParams::default()).await.unwrap();
        runs.into_iter().map(|run| run.status.unwrap_or_default()).collect()
    }

    /// Makes a policy with a pool of this size, and waits until the pool is full.
    pub async fn pool_of(&self, pods: u32) -> String {
        let policy = self.ns.policy(self.warm_pods(pods).await).await;
        self.ns.warmed(&policy).await;
        policy
    }

    /// The change to a policy that gives it a pool of this size.
    pub async fn warm_pods(&self, pods: u32) -> Value {
        json!({"runtimes": [self.ns.runtime("bash", json!({"warmPods": pods})).await]})
    }

    /// The policy's pods that are not being deleted.
    pub async fn pods(&self, policy: &str) -> std::collections::BTreeSet<String> {
        let pods = self.ns.pods_of(policy).await;
        pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()).map(ResourceExt::name_any).collect()
    }
}

fn address(generation: u16) -> String {
    format!("127.0.0.1:{}", 8080 + generation)
}

fn spawn(folder: &TempDir, flags: &[String], generation: u16) -> Child {
    let append = |name| File::options().create(true).append(true).open(folder.path().join(name)).unwrap();
    let mut command = Command::new(built("sandboxrun-test-controller"));
    command.args(["controller", "--supervisor-image=stand-in", "--listen", &address(generation)]).args(flags);
    command.arg(format!("--identity=test-{generation}"));
    // The chart sets the same variables.
    command.envs([("TOKIO_WORKER_THREADS", "4"), ("MALLOC_ARENA_MAX", "1"), ("MALLOC_MMAP_THRESHOLD_", "131072")]);
    command.current_dir(folder).env("KUBECONFIG", folder.path().join("kubeconfig"));
    command.stdout(append("audit")).stderr(append("log")).spawn().unwrap()
}

async fn remove_lease(ns: &TestNamespace) {
    let _ = Api::<Lease>::namespaced(ns.client.clone(), SYSTEM)
        .delete("sandboxrun-controller", &DeleteParams::default())
        .await;
}

/// Removes what the last test left, and makes the node.
async fn reset(ns: &TestNamespace) {
    let now = DeleteParams::default().grace_period(0);
    let all = ListParams::default();
    remove_lease(ns).await;
    ns.pod_api().delete_collection(&now, &all).await.unwrap();
    let runs = Api::<SandboxRun>::all(ns.client.clone()).list_metadata(&all).await.unwrap();
    for namespace in runs.iter().filter_map(ResourceExt::namespace).collect::<std::collections::BTreeSet<_>>() {
        crate::delete_runs(&Api::namespaced(ns.client.clone(), &namespace), &all).await;
    }

    let forget = kube::api::Patch::Merge(json!({"status": null}));
    Api::<SandboxPolicy>::all(ns.client.clone())
        .patch_status("default", &kube::api::PatchParams::default(), &forget)
        .await
        .unwrap();

    let room = json!({"cpu": "16", "memory": "4Gi", "pods": "110", "ephemeral-storage": "100Gi"});
    let node = json!({
        "metadata": {"name": "node", "labels": {"kubernetes.io/os": "linux", "kubernetes.io/hostname": "node"}},
        "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    });
    let _ = Api::<Node>::all(ns.client.clone())
        .create(&PostParams::default(), &serde_json::from_value(node).unwrap())
        .await;
}

impl Drop for Fixture {
    fn drop(&mut self) {
        kill_and_wait(&mut self.process);
        self.kubelet.abort();
        if std::thread::panicking() {
            self.lines("log").iter().rev().take(12).rev().for_each(|line| eprintln!("{line}"));
        }
    }
}
