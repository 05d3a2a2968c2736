//! The controller's memory and CPU time behind many finished and queued runs.

use futures::{StreamExt, stream};
use kube::api::ListParams;
use sandboxrun_api::Reason;
use sandboxrun_e2e::Process;
use sandboxrun_e2e::{TestNamespace, controller, delete_runs, merged, sleeper};
use serde_json::json;

use crate::reaction::hand_over;
use crate::timer::{ANSWER, Timer};
use sandboxrun_e2e::report::{Target, figure, ratio};

/// Adds `count` queued runs and `count` finished ones, each of the latter with 50 KB of code. They finish by a denial,
/// since thousands of pods would take an hour.
async fn grow(ns: &TestNamespace, policy: &str, count: usize) {
    let finished = json!({"runtime": "unknown", "code": "#".repeat(50_000), "ttlSecondsAfterFinished": 3600});
    let queued = json!({"policyName": policy, "code": ANSWER, "startDeadlineSeconds": 3600});
    for (spec, reason) in [(finished, Reason::Denied), (queued, Reason::Queued)] {
        let one = async || ns.reaches(&ns.submit(spec.clone()).await, reason).await;
        stream::iter(0..count).map(|_| one()).buffer_unordered(8).count().await;
    }
}

async fn cpu_for_each_run(timer: &Timer, policy: &str, leader: &Process) -> f64 {
    const RUNS: usize = 40;
    let before = leader.cpu_millis();
    stream::iter(0..RUNS).map(|_| timer.answer(policy, ANSWER, None)).buffer_unordered(8).count().await;
    (leader.cpu_millis() - before) / RUNS as f64
}

pub async fn backlog(timer: &Timer, count: usize) {
    let ns = TestNamespace::new().await;
    let free = timer.policy("python", json!({})).await;
    let full = ns.policy(json!({"maxConcurrentRuns": 1, "limits": {"max": {"timeoutSeconds": 3600}}})).await;
    let blocker = ns.submit(merged(sleeper(&full), &json!({"limits": {"timeoutSeconds": 3600}}))).await;
    ns.reaches(&blocker, Reason::Running).await;
    let leader = Process::of(&controller::leader(&ns.client).await).await;
    leader.reset_peak();

    grow(&ns, &full, count / 10).await;
    let small = cpu_for_each_run(timer, &free, &leader).await;
    grow(&ns, &full, count - count / 10).await;
    let large = cpu_for_each_run(timer, &free, &leader).await;
    let work = format!("Controller's peak memory, {count} finished and {count} queued");
    figure(&work, leader.peak_mib(), "MiB", Target::AtMost(64.0));

    hand_over(&ns.client).await;
    cpu_for_each_run(timer, &free, &Process::of(&controller::leader(&ns.client).await).await).await;
    let peak = Process::of(&controller::leader(&ns.client).await).await.peak_mib();
    figure("The same, for a new leader that reads them all", peak, "MiB", Target::AtMost(64.0));
    ratio("Controller's CPU for each run; at a tenth of that backlog", [large, small], "ms", Target::AtMost(1.5));

    // Before the policy goes, or each queued run would first be denied.
    delete_runs(&ns.runs, &ListParams::default().fields(&format!("metadata.name!={blocker}"))).await;
}
