//! Thousands of runs through the HTTP service, with the real supervisor and a real bucket, under faults.

mod evidence;
mod faults;
mod service;

use std::collections::HashSet;
use std::ops::Range;
use std::time::Instant;

use evidence::Ended;
use faults::{Fault, Faults};
use futures::{StreamExt, stream};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use reqwest::Method;
use sandboxrun_api::RunStatus;
use sandboxrun_e2e::control_plane::{Fixture, bash, provision};
use sandboxrun_e2e::report::{Target, figure, ratio};
use sandboxrun_e2e::{BucketServer, PODS, eventually, kubectl, merged};
use serde_json::{Value, json};
use service::Service;
use tokio::sync::watch;

/// Each run's code has this text before its number, so that the bytes sent to a pod show which run it got.
const MARK: &str = "# SOAK ";
const WORKSPACES: usize = 16;
/// The workspaces take turns between these policies, of which only the second has volumes.
const POLICIES: [&str; 2] = ["default", "volumes"];
const AT_ONCE: usize = 24;
const ROUNDS: usize = 10;
/// A new process would hide a leak, so one leader serves this many further rounds before the others begin.
const STEADY_ROUNDS: usize = 4;
/// The idle connections that a process may keep, each with a task, beyond those that it had after the first round.
const IDLE_CONNECTIONS: f64 = 32.0;

/// A fifth of the runs add a line to a workspace, and a tenth take long enough for a fault to find them running.
async fn run(service: &Service, number: usize, draw: usize) -> Ended {
    let workspace = (draw % 10 < 2).then_some(draw / 10 % WORKSPACES);
    let policy = POLICIES[workspace.unwrap_or(0) % 2];
    let (kind, work, change) = match workspace {
        Some(workspace) => {
            ("kept", format!("echo {number} >>lines"), json!({"workspace": {"name": format!("files-{workspace}")}}))
        }
        None if draw % 10 == 2 => ("slow", "sleep 2".into(), json!({})),
        None => ("quick", String::new(), json!({})),
    };
    let spec = bash(policy, &format!("{MARK}{number}.\n{work}\necho {number}"), change);
    // A run that is repeated after its deletion would be a new one, so the wait is a request of its own.
    let made = service.call(Method::POST, &format!("runs?name={kind}-{number}&wait=0"), Some(&spec)).await.unwrap();
    let name = serde_json::from_str::<Value>(&made).unwrap()["metadata"]["name"].as_str().unwrap().to_owned();
    for _ in 0..10 {
        let read = service.call(Method::GET, &format!("runs/{name}?wait=30"), None).await;
        let status = read.map(|read| {
            serde_json::from_value::<RunStatus>(serde_json::from_str::<Value>(&read).unwrap()["status"].take())
                .unwrap_or_default()
        });
        if status.as_ref().is_none_or(|status| status.phase.is_finished()) {
            return Ended { number, name, workspace, status };
        }
    }
    panic!("{name} did not end");
}

/// The faults strike one at a time, each once some of the runs have ended.
async fn round(
    service: &Service,
    faults: &mut Faults,
    numbers: Range<usize>,
    mut plan: Vec<Fault>,
    random: &mut StdRng,
) -> Vec<Ended> {
    plan.shuffle(random);
    let mut moments: Vec<_> = plan.iter().map(|_| random.random_range(0..numbers.len() * 2 / 3)).collect();
    moments.sort_unstable();
    let draws: Vec<_> = numbers.map(|number| (number, random.random_range(0..1600))).collect();

    let (done, mut progress) = watch::channel(0);
    let runs = stream::iter(draws).map(|(number, draw)| run(service, number, draw)).buffer_unordered(AT_ONCE);
    let strike = async {
        for (fault, moment) in plan.into_iter().zip(moments) {
            progress.wait_for(|done| *done >= moment).await.unwrap();
            Box::pin(faults.strike(fault)).await;
        }
    };
    let runs = tokio::join!(runs.inspect(|_| done.send_modify(|done| *done += 1)).collect(), strike).0;
    assert_eq!(faults.test.exit_status(), None, "the leader has exited");
    runs
}

/// Waits until no pod and no claim is left. Gives the controller's tasks and sockets, and the service's sockets.
async fn at_rest(test: &Fixture, service: &Service) -> [f64; 3] {
    // Warm pods, loaded pods and volumes go with their policy's suspension.
    for policy in POLICIES {
        test.ns.edit_policy(policy, json!({"suspend": true})).await;
    }
    let is_empty = async || {
        Some(kubectl(&format!("-n {PODS} get pods,pvc -o name"), ""))
            .filter(|left| left.code == Some(0) && left.stdout.is_empty())
    };
    eventually("no pod and no claim is left", is_empty).await;
    let left = [test.metric("tasks").await, test.process().sockets() as f64, service.process().sockets() as f64];

    for policy in POLICIES {
        test.ns.edit_policy(policy, json!({"suspend": false})).await;
        test.ns.policy_is(policy, "Ready").await;
    }
    left
}

async fn make_policies(test: &Fixture, bucket: &BucketServer) {
    let rules = json!({
        "storage": bucket.storage(), "workspaces": {"loadedPods": 4}, "ttl": {"defaultSeconds": 120},
        "limits": {"default": {"timeoutSeconds": 120}},
    });
    let volume = json!({"workspaces": {"volume": {"storageClassName": "workspaces"}}});
    let spec = merged(merged(test.ns.spec_of("default").await, &rules), &volume);
    let policy = json!({"apiVersion": "sandboxrun.dev/v1alpha1", "kind": "SandboxPolicy", "metadata": {"name": "volumes"}, "spec": spec});
    kubectl("create -f -", &policy.to_string()).ok();
    test.ns.edit_policy("default", merged(rules, &test.warm_pods(8).await)).await;
}

fn faults_of(round: usize) -> Vec<Fault> {
    use Fault::{
        Backlog, CutStreams, DeleteAgent, DeletePod, DeleteRun, FreezeLeader, HugePod, KillApiServer, KillLeader,
        KillStore, StalledBucket,
    };
    let mut plan = [CutStreams, DeletePod, DeleteRun].repeat(2);
    plan.extend([DeleteAgent, Backlog, HugePod, StalledBucket]);
    if round.is_multiple_of(4) {
        plan.extend([KillApiServer, KillStore]);
    }
    if round >= STEADY_ROUNDS {
        plan.extend([KillLeader, if round.is_multiple_of(5) { FreezeLeader } else { KillLeader }]);
    }
    plan
}

pub async fn soak(count: usize, seed: u64) {
    let test = Fixture::start(&["--lease-seconds=25"]).await;
    let bucket = BucketServer::start("127.0.0.1");
    tokio::spawn(provision(test.ns.client.clone()));
    kubectl(
        "patch node node --subresource status --patch-file /dev/stdin",
        r#"{"status": {"allocatable": {"memory": "32Gi"}}}"#,
    )
    .ok();
    make_policies(&test, &bucket).await;

    let service = Service::start();
    let mut random = StdRng::seed_from_u64(seed);
    let began = Instant::now();
    for workspace in 0..WORKSPACES {
        let spec = json!({"policyName": POLICIES[workspace % 2]});
        service.call(Method::POST, &format!("workspaces?name=files-{workspace}"), Some(&spec)).await.unwrap();
    }
    let mut faults = Faults { test, bucket, deleted_pods: HashSet::new(), deleted_runs: HashSet::new() };

    let size = count / ROUNDS;
    let mut runs = Vec::new();
    let mut peaks = Vec::new();
    let mut left = Vec::new();
    for number in 0..STEADY_ROUNDS + ROUNDS {
        faults.test.process().reset_peak();
        service.process().reset_peak();
        let numbers = number * size..(number + 1) * size;
        runs.extend(round(&service, &mut faults, numbers, faults_of(number), &mut random).await);
        peaks.push([faults.test.process().peak_mib(), service.process().peak_mib()]);
        eprintln!("{} runs after {:.0?}, with peaks of {:.0?} MiB", runs.len(), began.elapsed(), peaks[number]);
        if number == 0 || number == STEADY_ROUNDS - 1 {
            left.push(at_rest(&faults.test, &service).await);
        }
    }
    at_rest(&faults.test, &service).await;

    evidence::check_runs(&runs, &faults);
    evidence::check_workspaces(&runs, &service).await;
    for (at, what) in ["Controller's tasks", "Controller's sockets", "Service's sockets"].into_iter().enumerate() {
        ratio(
            &format!("{what} after one leader's last {size} runs; after its first"),
            [left[1][at], left[0][at]],
            "",
            Target::None,
        );
        assert!(left[1][at] <= left[0][at] + IDLE_CONNECTIONS, "{what} have grown");
    }
    for (at, whose) in ["Controller's", "Service's"].into_iter().enumerate() {
        let work = format!("{whose} peak memory in that leader's last {size} runs; in its first");
        ratio(&work, [peaks[STEADY_ROUNDS - 1][at], peaks[0][at]], "MiB", Target::AtMost(1.2));
    }
    figure("The soak took", began.elapsed().as_secs_f64() / 60.0, "minutes", Target::None);
}
