//! Hundreds of nodes, as a simulation. The API server, etcd, the scheduler and the controller are real.

mod cluster;
mod supervisors;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use cluster::{create, tenant};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams};
use kube::{Api, Client};
use sandboxrun_api::SandboxRun;
use sandboxrun_e2e::control_plane::{Fixture, bash};
use sandboxrun_e2e::report::{Target, figure, ratio};
use sandboxrun_e2e::{Ends, Writes, eventually};
use serde_json::{Value, json};
use supervisors::{HOLD, Supervisors};
use tokio::time::sleep;

const AT_ONCE: usize = 64;
const RUNS_ON_A_NODE: usize = 10;

struct Simulation {
    test: Fixture,
    client: Client,
    policy: String,
    ends: Ends<SandboxRun>,
    /// How many runs or pods each measurement takes.
    samples: usize,
}

/// What one measurement gives.
struct Cost {
    rate: f64,
    cpu_millis: f64,
}

impl Simulation {
    /// Makes one run, and asserts that its output is its own code.
    async fn run(&self, number: usize, kind: &str) {
        let code = format!("{kind} {:016x}", rand::random::<u64>());
        let limits =
            json!({"limits": {"timeoutSeconds": 3600}, "startDeadlineSeconds": 3600, "ttlSecondsAfterFinished": -1});
        let runs = Api::<SandboxRun>::namespaced(self.client.clone(), &tenant(number));
        let spec = bash(&self.policy, &code, limits);
        let run =
            self.ends.of(async |name| create(runs, json!({"metadata": {"name": name}, "spec": spec})).await).await;
        let status = run.status.unwrap();
        assert_eq!((&*status.reason, &status.stdout), ("Completed", &code), "{status:#?}");
        assert!(status.sandbox.unwrap().controls.iter().any(|control| control == "NetworkPolicy"));
    }

    async fn short_runs(&self) -> Cost {
        let pods_before = pod_count(&self.test.ns.pod_api()).await;
        let cpu_before = self.test.process().cpu_millis();
        let began = Instant::now();
        stream::iter(0..self.samples).for_each_concurrent(AT_ONCE, |number| self.run(number, "short")).await;
        gone(&self.test.ns.pod_api(), pods_before).await;
        let count = self.samples as f64;
        Cost {
            rate: count / began.elapsed().as_secs_f64(),
            cpu_millis: (self.test.process().cpu_millis() - cpu_before) / count,
        }
    }

    /// Measures how many pods a second can be created and deleted with no controller, quota or control. Unless
    /// `run_first`, they are deleted at once and never scheduled.
    async fn bare_pods(&self, run_first: bool) -> f64 {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &self.test.bystander.namespace);
        let is_running =
            |pod: &Pod| pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running"));
        let running = Ends::watch(pods.clone(), is_running);
        let began = Instant::now();
        let make = async |name: &str, scheduler: Value| {
            let spec = json!({
                "schedulerName": scheduler, "automountServiceAccountToken": false,
                "containers": [{"name": "main", "image": "stand-in"}],
            });
            create(pods.clone(), json!({"metadata": {"name": name}, "spec": spec})).await;
        };
        let one = async |number| {
            let mut name = format!("bare-{number}");
            if run_first {
                name = running.of(async |name| make(name, Value::Null).await).await.metadata.name.unwrap();
            } else {
                make(&name, json!("none")).await;
            }
            pods.delete(&name, &DeleteParams::default()).await.unwrap();
        };
        stream::iter(0..self.samples).for_each_concurrent(AT_ONCE, one).await;
        gone(&pods, 0).await;
        self.samples as f64 / began.elapsed().as_secs_f64()
    }

    /// Measures once `count` runs are in flight, and then has them taken over by a new leader.
    async fn with_runs_in_flight(&mut self, supervisors: &Supervisors, count: usize) {
        let earlier = supervisors.started.lock().unwrap().len();
        let held = |number| {
            let limits = json!({"limits": {"timeoutSeconds": 3600}, "startDeadlineSeconds": 3600, "ttlSecondsAfterFinished": -1});
            json!({"metadata": {"name": format!("held-{number}")}, "spec": bash(&self.policy, &format!("{HOLD} {number}"), limits)})
        };
        for number in 0..count {
            create(Api::<SandboxRun>::namespaced(self.client.clone(), &tenant(number)), held(number)).await;
            let has_room =
                async || (supervisors.started.lock().unwrap().len() + AT_ONCE > earlier + number).then_some(());
            eventually("the earlier runs have started", has_room).await;
        }
        let all_started = async || (supervisors.started.lock().unwrap().len() == earlier + count).then_some(());
        eventually("the runs have started", all_started).await;

        let bare = self.bare_pods(true).await;
        let ours = self.short_runs().await;
        let work = format!("Runs beside {count} in flight; bare pods that are created, run and deleted");
        ratio(&work, [ours.rate, bare], "a second", Target::AtLeast(0.5));
        ratio(
            "The same; bare pods that are never scheduled",
            [ours.rate, self.bare_pods(false).await],
            "a second",
            Target::None,
        );
        figure(
            "Share of a core that the controller took meanwhile",
            ours.rate * ours.cpu_millis / 10.0,
            "%",
            Target::None,
        );
        let before = self.test.process().cpu_millis();
        sleep(Duration::from_secs(10)).await;
        figure(
            "The same with no run but those in flight",
            (self.test.process().cpu_millis() - before) / 100.0,
            "%",
            Target::None,
        );
        figure("Controller's peak memory", self.test.process().peak_mib(), "MiB", Target::None);

        let began = Instant::now();
        self.test.fail_over().await;
        let all_attached = async || (supervisors.attached.load(Ordering::Relaxed) >= count).then_some(());
        eventually("the new leader has attached to every run", all_attached).await;
        figure("Until a new leader has adopted them all", began.elapsed().as_secs_f64(), "s", Target::None);
        figure("That leader's peak memory", self.test.process().peak_mib(), "MiB", Target::None);

        supervisors.released.send_replace(true);
        for share in 1..=10 {
            self.test.metric_reaches("runs_total", u32::try_from(count * share / 10).unwrap()).await;
        }
        let runs = Api::<SandboxRun>::all(self.client.clone()).list(&ListParams::default()).await.unwrap().items;
        for run in &runs {
            let status = run.status.as_ref().unwrap();
            assert_eq!((&*status.reason, Some(&status.stdout)), ("Completed", run.spec.code.as_ref()), "{status:#?}");
        }
        let started = supervisors.started.lock().unwrap();
        assert_eq!(
            [started.len(), started.values().collect::<HashSet<_>>().len()],
            [runs.len(); 2],
            "one start for each run"
        );
    }
}

async fn pod_count(pods: &Api<Pod>) -> i64 {
    let page = pods.list_metadata(&ListParams::default().limit(1)).await.unwrap();
    page.metadata.remaining_item_count.unwrap_or(0) + i64::from(!page.items.is_empty())
}

async fn gone(pods: &Api<Pod>, left: i64) {
    eventually("the pods are gone", async || (pod_count(pods).await <= left).then_some(())).await;
}

pub async fn simulation(nodes: usize) {
    let supervisors = Arc::<Supervisors>::default();
    let test = Fixture::with_kubelet(&[], |_, listener, _| tokio::spawn(supervisors.clone().serve(listener))).await;
    let client = sandboxrun_controller::connect(&sandboxrun_e2e::config().await).unwrap();
    let _kwok = cluster::start(&client).await;
    let rules = json!({
        "isolation": {"waiveNetworkProof": false}, "maxConcurrentRuns": 10_000, "limits": {"max": {"timeoutSeconds": 3600}},
    });
    let finished = |run: &SandboxRun| run.status.as_ref().is_some_and(|status| status.phase.is_finished());
    let policy = test.ns.policy(rules).await;
    let ends = Ends::watch(Api::all(client.clone()), finished);
    let mut simulation = Simulation { test, client, policy, ends, samples: (2 * nodes).max(200) };

    cluster::add_nodes(&simulation.client, 0..nodes / 10).await;
    simulation.run(0, "first").await;
    let few = simulation.short_runs().await;
    cluster::add_nodes(&simulation.client, nodes / 10..nodes).await;
    let writes = Writes::so_far();
    let many = simulation.short_runs().await;
    let work = format!("Controller's CPU for each run on {nodes} nodes; on {}", nodes / 10);
    ratio(&work, [many.cpu_millis, few.cpu_millis], "ms", Target::None);
    ratio("Runs on those nodes; on the few", [many.rate, few.rate], "a second", Target::None);
    writes.report_since(simulation.samples);
    simulation.with_runs_in_flight(&supervisors, nodes * RUNS_ON_A_NODE).await;
}
