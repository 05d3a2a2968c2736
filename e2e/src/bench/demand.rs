//! Pools that follow demand against fixed ones, on one seeded trace.

use std::time::Duration;

use futures::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sandboxrun_e2e::controller;
use sandboxrun_e2e::report::{Target, figure, percentile, ratio};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use crate::timer::{ANSWER, Timer};

const SIZES: [&str; 3] = ["128Mi", "256Mi", "512Mi"];
/// The seconds in which one size's rate rises to its peak and falls again. The next size begins as it ends.
const TURN: f64 = 60.0;
/// Runs a second, which is about half of what the local node can start.
const PEAK: f64 = 0.8;
const BURST: usize = 4;
const MOST: usize = 30;
const IDLE_SECONDS: u32 = 20;

/// Each run's second and the index of its size, in order.
fn trace() -> Vec<(f64, usize)> {
    let mut random = StdRng::seed_from_u64(1);
    let mut runs = Vec::new();
    for size in 0..SIZES.len() {
        let ticks = (0..600).map(|tick| f64::from(tick) / 600.0);
        let steady = ticks.filter(|part| random.random_bool(PEAK * (1.0 - (2.0 * part - 1.0).abs()) * TURN / 600.0));
        let parts = steady.chain([0.45, 0.65].into_iter().flat_map(|part| [part; BURST]));
        runs.extend(parts.map(|part| ((size as f64 + part) * TURN, size)));
    }
    runs.sort_by(|a, b| a.0.total_cmp(&b.0));
    runs
}

/// What one play of the trace gives.
struct Played {
    warm: usize,
    /// The seconds that ready pods waited.
    idle: f64,
}

/// `specs` are by size.
async fn play(timer: &Timer, pools: &str, runs: &[(f64, usize)], specs: &[Value], target: Target) -> Played {
    let began = Instant::now();
    let one = async |&(at, size): &(f64, usize)| {
        sleep_until(began + Duration::from_secs_f64(at)).await;
        let (time, status) = timer.run(specs[size].clone()).await;
        assert_eq!(status.stdout, "42\n");
        (time, usize::from(status.sandbox.unwrap().warm))
    };
    let count_idle = async {
        let mut idle = 0.0;
        let mut last = began;
        let ready = format!("sandboxrun_pool_ready_pods{{network=\"closed\",policy=\"{}", timer.ns.namespace);
        while began.elapsed().as_secs_f64() < TURN * SIZES.len() as f64 {
            sleep(Duration::from_secs(1)).await;
            let pods = controller::total(&controller::metrics(&timer.ns.client).await, &ready);
            idle += pods * std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64();
        }
        idle
    };
    let (ends, idle) = tokio::join!(join_all(runs.iter().map(one)), count_idle);
    let (times, warm): (Vec<_>, Vec<usize>) = ends.into_iter().unzip();
    let warm = warm.iter().sum();
    figure(&format!("Of {} runs, warm in {pools}", runs.len()), 100.0 * warm as f64 / runs.len() as f64, "%", target);
    // A resized pod counts as warm, and is slower.
    figure("Their time, p90", percentile(&times, 90).as_secs_f64() * 1000.0, "ms", Target::None);
    figure("Idle time of the pods", idle, "pod-seconds", Target::None);
    Played { warm, idle }
}

/// A policy whose default is this size, once its pool is full. Scratch fits the smallest size, so pods can be resized.
async fn policy(timer: &Timer, memory: &str, pool: Value) -> String {
    let has_pods = pool["warmPods"] != 0;
    let policy = timer.policy("python", json!({})).await;
    let runtime = timer.ns.runtime("python", pool).await;
    let limits = json!({"default": {"memory": memory, "scratchSize": "64Mi"}});
    timer.ns.edit_policy(&policy, json!({"runtimes": [runtime], "limits": limits})).await;
    if has_pods {
        timer.ns.warmed(&policy).await;
    }
    timer.quiet().await;
    policy
}

async fn on_demand(timer: &Timer, runs: &[(f64, usize)], least: usize, target: Target) -> Played {
    let pool = json!({"warmPods": least, "maxWarmPods": MOST, "warmIdleSeconds": IDLE_SECONDS});
    let policy = policy(timer, SIZES[0], pool).await;
    let specs = SIZES.map(|memory| json!({"policyName": policy, "code": ANSWER, "limits": {"memory": memory}}));
    let played = play(timer, &format!("pools on demand with a minimum of {least}"), runs, &specs, target).await;
    timer.ns.edit_policy(&policy, json!({"suspend": true})).await;
    played
}

async fn fixed(timer: &Timer, runs: &[(f64, usize)], pods: usize) -> Played {
    let mut policies = Vec::new();
    for memory in SIZES {
        policies.push(policy(timer, memory, json!({"warmPods": pods})).await);
    }
    let specs: Vec<_> = policies.iter().map(|policy| json!({"policyName": policy, "code": ANSWER})).collect();
    let played = play(timer, &format!("fixed pools of {pods}"), runs, &specs, Target::None).await;
    for policy in &policies {
        timer.ns.edit_policy(policy, json!({"suspend": true})).await;
    }
    played
}

/// The smallest fixed pools in which this many runs start warm. Each size that is tried takes a whole play.
async fn smallest_fixed(timer: &Timer, runs: &[(f64, usize)], warm: usize) -> Played {
    let mut pods = 2 * BURST - 1;
    let mut enough = None;
    let mut found_too_few = false;
    loop {
        assert!((1..=MOST).contains(&pods), "no fixed pools compare");
        let played = fixed(timer, runs, pods).await;
        if played.warm >= warm {
            (pods, enough) = (pods - 1, Some(played));
        } else {
            (pods, found_too_few) = (pods + 1, true);
        }
        if let Some(enough) = enough.take_if(|_| found_too_few) {
            return enough;
        }
    }
}

pub async fn demand(timer: &Timer) {
    let runs = trace();
    on_demand(timer, &runs, 0, Target::None).await;
    let ours = on_demand(timer, &runs, BURST, Target::AtLeast(95.0)).await;
    let idle = [ours.idle, smallest_fixed(timer, &runs, ours.warm).await.idle];
    ratio("Idle time with that minimum; the smallest fixed pools as warm", idle, "pod-seconds", Target::AtMost(0.5));
}
