//! Pools that follow demand against fixed ones, on one seeded trace.

use std::time::Duration;

use futures::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sandboxrun_e2e::controller;
use sandboxrun_e2e::report::{Target, figure, ratio};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use crate::timer::{ANSWER, Timer};

const SIZES: [&str; 3] = ["128Mi", "256Mi", "512Mi"];
/// The seconds in which one size's rate rises to its peak and falls again. The next size begins as it ends.
const TURN: f64 = 60.0;
/// Runs a second, which is about half of what the local node can start.
const PEAK: f64 = 0.8;
const BURST: usize = 4;
const IDLE_SECONDS: u32 = 20;
/// From a warm pod's claim until the next is ready, on the local node.
const REFILL_SECONDS: f64 = 2.5;

/// Each run's second and the index of its size, in order.
fn trace() -> Vec<(f64, usize)> {
    let (mut random, mut runs) = (StdRng::seed_from_u64(1), Vec::new());
    for size in 0..SIZES.len() {
        let ticks = (0..600).map(|tick| f64::from(tick) / 600.0);
        let steady = ticks.filter(|part| random.random_bool(PEAK * (1.0 - (2.0 * part - 1.0).abs()) * TURN / 600.0));
        let parts = steady.chain([0.45, 0.65].into_iter().flat_map(|part| [part; BURST]));
        runs.extend(parts.map(|part| ((size as f64 + part) * TURN, size)));
    }
    runs.sort_by(|a, b| a.0.total_cmp(&b.0));
    runs
}

/// How many of the runs would find a pod in fixed pools of this size.
fn warm_in_fixed_pools(runs: &[(f64, usize)], pods: usize) -> usize {
    let mut ready_at = vec![vec![0.0; pods]; SIZES.len()];
    let mut takes = |&&(at, size): &&(f64, usize)| {
        ready_at[size].iter_mut().find(|ready| **ready <= at).map(|ready| *ready = at + REFILL_SECONDS).is_some()
    };
    runs.iter().filter(|run| takes(run)).count()
}

/// The runs that started warm, and the seconds that ready pods waited. `specs` are by size.
async fn play(timer: &Timer, runs: &[(f64, usize)], specs: &[Value]) -> (usize, f64) {
    let began = Instant::now();
    let one = async |&(at, size): &(f64, usize)| {
        sleep_until(began + Duration::from_secs_f64(at)).await;
        let status = timer.run(specs[size].clone()).await.1;
        assert_eq!(status.stdout, "42\n");
        usize::from(status.sandbox.unwrap().warm)
    };
    let count_idle = async {
        let (mut idle, mut last) = (0.0, began);
        let ready = format!("sandboxrun_pool_ready_pods{{network=\"closed\",policy=\"{}", timer.ns.namespace);
        while began.elapsed().as_secs_f64() < TURN * SIZES.len() as f64 {
            sleep(Duration::from_secs(1)).await;
            let pods = controller::total(&controller::metrics(&timer.ns.client).await, &ready);
            idle += pods * std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64();
        }
        idle
    };
    let (warm, idle) = tokio::join!(join_all(runs.iter().map(one)), count_idle);
    (warm.iter().sum(), idle)
}

pub async fn demand(timer: &Timer) {
    let runs = trace();
    let policy = timer.policy("python", json!({"maxWarmPods": 30, "warmIdleSeconds": IDLE_SECONDS})).await;
    timer.quiet().await;
    let specs = SIZES.map(|memory| json!({"policyName": policy, "code": ANSWER, "limits": {"memory": memory}}));
    let (warm, idle) = play(timer, &runs, &specs).await;
    timer.ns.edit_policy(&policy, json!({"suspend": true})).await;

    let (pods, mut specs) =
        ((1..=runs.len()).find(|pods| warm_in_fixed_pools(&runs, *pods) >= warm).unwrap(), Vec::new());
    for memory in SIZES {
        let policy = timer.policy("python", json!({})).await;
        let runtime = timer.ns.runtime("python", json!({"warmPods": pods})).await;
        timer.ns.edit_policy(&policy, json!({"runtimes": [runtime], "limits": {"default": {"memory": memory}}})).await;
        timer.rested(&policy).await;
        specs.push(json!({"policyName": policy, "code": ANSWER}));
    }
    let (fixed_warm, fixed_idle) = play(timer, &runs, &specs).await;

    let percent = |warm: usize| 100.0 * warm as f64 / runs.len() as f64;
    figure(&format!("Of {} runs, warm in pools on demand", runs.len()), percent(warm), "%", Target::AtLeast(95.0));
    figure(&format!("The same in fixed pools of {pods}"), percent(fixed_warm), "%", Target::None);
    ratio("Idle time of warm pods; the fixed pools", [idle, fixed_idle], "pod-seconds", Target::AtMost(0.5));
}
