//! Steps in large workspaces that are kept on volumes.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::ListParams;
use sandboxrun_e2e::report::{Target, figure, percentile, times};
use sandboxrun_e2e::{Process, SYSTEM, controller};
use serde_json::Value;

use crate::baseline::Reused;
use crate::steps::{APPEND, PAUSE, Steps, node_root};
use crate::timer::Timer;
use crate::workspaces::kept_frame;

const MEMORY: &str = "512Mi";

#[derive(Clone, Copy)]
pub struct Tree {
    pub files: usize,
    pub bytes_each: usize,
}

impl Tree {
    /// Makes a workspace of such files, which stay in the folder of the same name.
    fn push(self, steps: &Steps<'_>, name: &str) -> Value {
        steps.generate(name, self.files, self.bytes_each);
        steps.push(name)
    }
}

impl std::fmt::Display for Tree {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} files of {} MB", self.files, self.files * self.bytes_each / 1_000_000)
    }
}

pub async fn small(timer: &Timer, tree: Tree, samples: usize) {
    let mut medians = Vec::new();
    for steps in [Steps::on_volumes(timer, "python", MEMORY).await, Steps::in_memory(timer, "python").await] {
        let name = format!("small-{}", medians.len());
        let spec = tree.push(&steps, &name);
        steps.run(&spec, APPEND).await;
        timer.quiet().await;
        let paused = steps.median(&spec, APPEND, samples, PAUSE).await;
        medians.push([paused, steps.median(&spec, APPEND, samples, Duration::ZERO).await]);
        steps.delete(&name);
    }

    let work = format!("Append a line in {tree} on a volume, p50; in memory");
    times(&work, [medians[0][0], medians[1][0]], Target::AtMost(0.2));
    times("The same with no pause", [medians[0][1], medians[1][1]], Target::None);
}

pub async fn large(timer: &Timer, tree: Tree, samples: usize) {
    let steps = Steps::on_volumes(timer, "python", MEMORY).await;
    let spec = tree.push(&steps, "large");
    let first = steps.run(&spec, APPEND).await.0;
    appends(&steps, &spec, tree, samples, Target::AtMost(3.0)).await;

    let fork = steps.fork("large", "fork");
    timer.quiet().await;
    let forked = steps.run(&fork, APPEND).await.0;
    steps.delete("large");
    steps.delete("fork");

    timer.quiet().await;
    let began = Instant::now();
    Reused::on_volume(timer, "python", MEMORY).await.unpack(&steps.cli.path("large")).await;
    let work = "The first step, with its load; a new pod and volume, and tar x through an exec";
    times(work, [first, began.elapsed()], Target::None);
    times("A fork's first step; the first step", [forked, first], Target::None);
}

pub async fn largest(timer: &Timer, tree: Tree, samples: usize) {
    let steps = Steps::on_volumes(timer, "python", MEMORY).await;
    steps.generate("large", tree.files, tree.bytes_each);
    let peaks = Peaks::reset(timer).await;
    let began = Instant::now();
    let spec = steps.push("large");
    let pushed = began.elapsed();

    let first = steps.run(&spec, APPEND).await.0;
    appends(&steps, &spec, tree, samples, Target::None).await;
    times("The first step, with its load; the push", [first, pushed], Target::None);
    peaks.report("from the push on", Target::None);
}

/// The workspaces are forks of one, so they share their content and most of their manifest in the bucket.
pub async fn ten(timer: &Timer, tree: Tree, samples: usize) {
    let steps = Steps::on_volumes(timer, "python", MEMORY).await;
    tree.push(&steps, "source");
    let peaks = Peaks::reset(timer).await;
    let names: Vec<_> = (0..10).map(|number| format!("fork-{number}")).collect();
    let forks: Vec<_> = names.iter().map(|name| steps.fork("source", name)).collect();

    join_all(forks.iter().map(|fork| steps.run(fork, APPEND))).await;
    for _ in 0..samples {
        // A client with a kubeconfig reads files through the service.
        let read = |name| format!("sandboxrun workspace ls {name} 7 && sandboxrun workspace cat {name} 7/7 | tail -1");
        let readers: Vec<_> = names.iter().map(|name| steps.cli.start(&read(name))).collect();
        join_all(forks.iter().map(|fork| steps.run(fork, APPEND))).await;
        for reader in readers {
            assert!(sandboxrun_e2e::CliFixture::wait(reader).ok().ends_with("one more line\n"));
        }
        tokio::time::sleep(PAUSE).await;
    }
    peaks.report(&format!("while ten forks of {tree} load, step and are read"), Target::AtMost(256.0));
}

pub async fn frame(timer: &Timer, samples: usize) {
    kept_frame(&Steps::on_volumes(timer, "python-data", "1Gi").await, "on a volume", samples).await;
}

/// Reports on steps in the workspace `large`, which has its volume already.
async fn appends(steps: &Steps<'_>, spec: &Value, tree: Tree, samples: usize, target: Target) {
    steps.timer.quiet().await;
    let work = steps.work_on_node("large").await;
    let walks: Vec<_> = (0..5).map(|_| walk(&work)).collect();

    let api_server = api_server();
    let before = bytes_read(&api_server);
    let paused = steps.median(spec, APPEND, samples, PAUSE).await;
    let bytes = (bytes_read(&api_server) - before) / (samples + 1) as f64;
    let unpaused = steps.median(spec, APPEND, samples, Duration::ZERO).await;

    let work = format!("Append a line in {tree} with {MEMORY} of memory, p50; find -printf on the node");
    times(&work, [paused, percentile(&walks, 50)], target);
    let work = "All that the API server reads in such a step and its pause, from anyone and from etcd";
    figure(work, bytes / 1000.0, "KB", Target::AtMost(1000.0));
    times("Such a step with no pause, p50; with the pause", [unpaused, paused], Target::None);
}

fn walk(folder: &Path) -> Duration {
    let mut find = Command::new("find");
    find.args([".", "-printf", "%i %C@ %s %p\n"]).current_dir(folder).stdout(Stdio::null());
    let began = Instant::now();
    assert!(find.status().unwrap().success());
    began.elapsed()
}

/// Returns the API server's folder in the node's /proc.
fn api_server() -> PathBuf {
    let mut processes = std::fs::read_dir(node_root().join("proc")).unwrap().flatten().map(|entry| entry.path());
    processes.find(|process| std::fs::read(process.join("comm")).is_ok_and(|name| name == b"kube-apiserver\n")).unwrap()
}

fn bytes_read(process: &Path) -> f64 {
    let counts = std::fs::read_to_string(process.join("io")).unwrap();
    counts.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
}

/// The peak memory of the leader and of the service's replicas.
struct Peaks {
    leader: Process,
    replicas: Vec<Process>,
}

impl Peaks {
    async fn reset(timer: &Timer) -> Self {
        let client = &timer.ns.client;
        let servers = ListParams::default().labels("app.kubernetes.io/component=server");
        let servers = Api::<Pod>::namespaced(client.clone(), SYSTEM).list(&servers).await.unwrap();
        let replicas = join_all(servers.iter().map(Process::of)).await;
        let leader = Process::of(&controller::leader(client).await).await;

        leader.reset_peak();
        replicas.iter().for_each(Process::reset_peak);
        Self { leader, replicas }
    }

    fn report(&self, when: &str, target: Target) {
        figure(&format!("The leader's peak memory {when}"), self.leader.peak_mib(), "MiB", target);
        let service = self.replicas.iter().map(Process::peak_mib).reduce(f64::max).unwrap();
        figure("The service's, in its larger replica", service, "MiB", target);
    }
}
