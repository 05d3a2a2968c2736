//! One run at a time, taking turns with its baseline.

use std::time::Duration;

use serde_json::json;

use crate::baseline::{Jobs, Reused};
use crate::timer::{ANSWER, Timer};
use sandboxrun_e2e::report::{Target, figure, percentile, times};
use sandboxrun_e2e::{Process, Writes, controller};

const GROUP_BY: &str = "import pandas as pd
rows = pd.DataFrame({'key': [n % 42 for n in range(1000)], 'value': range(1000)})
print(len(rows.groupby('key')['value'].sum()))";

/// In rounds: `pool` execs, then `pool` runs, then a rest while the pool refills. Gives our times and the execs'.
async fn rounds(
    timer: &Timer,
    policy: &str,
    reused: &Reused,
    code: &str,
    pool: usize,
    samples: usize,
) -> [Vec<Duration>; 2] {
    let mut runs = Vec::new();
    let mut execs = Vec::new();
    while runs.len() < samples {
        for _ in 0..pool {
            execs.push(reused.answer(code).await);
        }
        for _ in 0..pool {
            runs.push(timer.answer(policy, code, Some(true)).await);
        }
        timer.rested(policy).await;
    }
    [runs, execs]
}

fn at(percent: usize, samples: &[Vec<Duration>; 2]) -> [Duration; 2] {
    samples.each_ref().map(|times| percentile(times, percent))
}

pub async fn warm(timer: &Timer, samples: usize) {
    let policy = timer.policy("python", json!({"warmPods": 10})).await;
    let reused = Reused::start(timer, "python").await;
    timer.rested(&policy).await;
    let leader = Process::of(&controller::leader(&timer.ns.client).await).await;
    let before = Writes::so_far();
    let cpu_before = leader.cpu_millis();
    let both = rounds(timer, &policy, &reused, ANSWER, 10, samples).await;
    let count = both[0].len();
    times(&format!("Warm, p50 of {count}; exec"), at(50, &both), Target::AtMost(0.4));
    times(&format!("Warm, p99 of {count}; exec"), at(99, &both), Target::AtMost(0.7));
    let cpu = (leader.cpu_millis() - cpu_before) / count as f64;
    figure("Controller's CPU for each of them, its pod's start included", cpu, "ms", Target::AtMost(5.0));
    before.report_since(count);

    let mut both = [Vec::new(), Vec::new()];
    for _ in 0..samples / 10 {
        both[0].push(timer.answer(&policy, ANSWER, None).await);
        tokio::time::sleep(Duration::from_secs(1)).await;
        both[1].push(reused.answer(ANSWER).await);
        both[0].push(timer.answer(&policy, ANSWER, None).await);
        tokio::time::sleep(Duration::from_secs(1)).await;
        both[1].push(reused.answer(ANSWER).await);
    }
    times("Warm, one a second while the pool refills, p50; exec", at(50, &both), Target::None);
}

pub async fn pandas(timer: &Timer, samples: usize) {
    let policy = timer.policy("python-data", json!({"warmPods": 4})).await;
    let reused = Reused::start(timer, "python-data").await;
    timer.rested(&policy).await;
    let both = rounds(timer, &policy, &reused, GROUP_BY, 4, samples).await;
    times(&format!("Warm pandas group-by, p50 of {}; exec", both[0].len()), at(50, &both), Target::AtMost(0.08));
}

pub async fn cold(timer: &Timer, samples: usize) {
    let plain = json!({"image": sandboxrun_e2e::plain_image(), "hasSupervisor": false});
    let policies = [timer.policy("python", json!({})).await, timer.policy("python", plain).await];
    let jobs = Jobs::new(timer);
    let mut ours = [Vec::new(), Vec::new()];
    let mut theirs = Vec::new();
    for _ in 0..samples {
        for (policy, times) in policies.iter().zip(&mut ours) {
            timer.quiet().await;
            times.push(timer.answer(policy, ANSWER, Some(false)).await);
        }
        timer.quiet().await;
        theirs.push(jobs.answer().await);
    }
    for (times_of, (image, most)) in
        ours.into_iter().zip([("image with the supervisor", 0.5), ("any other image", 0.7)])
    {
        times(
            &format!("Cold, {image}, p50 of {samples}; Job"),
            at(50, &[times_of, theirs.clone()]),
            Target::AtMost(most),
        );
    }
}
