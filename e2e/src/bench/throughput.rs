//! Many runs at once, against as many Jobs.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::json;

use crate::baseline::Jobs;
use crate::timer::{ANSWER, Timer};
use sandboxrun_e2e::report::{Target, ratio, times};

/// The time until the last of `count` is done, with at most `at_once` in flight.
async fn until_the_last(count: usize, at_once: usize, one: impl AsyncFn() -> Duration) -> Duration {
    let began = Instant::now();
    stream::iter(0..count).map(|_| one()).buffer_unordered(at_once).count().await;
    began.elapsed()
}

pub async fn burst(timer: &Timer, count: usize) {
    let jobs = Jobs::new(timer);
    timer.quiet().await;
    let theirs = until_the_last(count, count, async || jobs.answer().await).await;
    let policy = timer.policy("python", json!({"warmPods": count})).await;
    timer.rested(&policy).await;
    let ours = until_the_last(count, count, async || timer.answer(&policy, ANSWER, Some(true)).await).await;
    times(&format!("{count} at once on a full pool, until the last; Jobs"), [ours, theirs], Target::AtMost(0.1));
}

/// With no warm pods, so that every pod's start is paid for within the time. Each side goes first once.
pub async fn sustained(timer: &Timer, count: usize) {
    let jobs = Jobs::new(timer);
    let policy = timer.policy("python", json!({})).await;
    let mut spent = [Duration::ZERO; 2];
    for side in [0, 1, 1, 0] {
        timer.quiet().await;
        let one = async || if side == 0 { timer.answer(&policy, ANSWER, None).await } else { jobs.answer().await };
        spent[side] += until_the_last(count / 2, 20, one).await;
    }
    let rates = spent.map(|time| count as f64 / time.as_secs_f64());
    ratio(&format!("{count} runs, 20 in flight; Jobs"), rates, "a second", Target::AtLeast(1.0));
}
