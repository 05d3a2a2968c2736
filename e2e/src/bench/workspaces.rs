//! Runs and cells in a workspace that is kept in memory.

use std::time::Instant;

use sandboxrun_e2e::report::{Target, figure, percentile, times};
use sandboxrun_e2e::{Process, controller, merged};
use serde_json::json;

use crate::baseline::Reused;
use crate::steps::{APPEND, Steps};
use crate::timer::{ANSWER, Timer};

const FRAME: &str = "import numpy as np, pandas as pd
rng = np.random.default_rng(1)
frame = pd.DataFrame({'key': rng.integers(42, size=2_500_000)} | {name: rng.random(2_500_000) for name in 'abcd'})
";
const GROUP_BY: &str = "print(len(frame.groupby('key').a.sum()))";

pub async fn workspace(timer: &Timer, samples: usize) {
    let steps = Steps::in_memory(timer, "python").await;
    steps.generate("small", 1000, 20_000);
    steps.generate("large", 10_000, 20_000);
    let small = steps.push("small");
    let large = steps.push("large");
    let leader = Process::of(&controller::leader(&timer.ns.client).await).await;
    leader.reset_peak();

    timer.ns.edit_policy(&steps.policy, json!({"workspaces": {"loadedPods": 0}})).await;
    let reused = Reused::start(timer, "python").await;
    let mut loads = [Vec::new(), Vec::new()];
    for _ in 0..3 {
        timer.rested(&steps.policy).await;
        loads[0].push(steps.run(&large, ANSWER).await.0);
        timer.rested(&steps.policy).await;
        let began = Instant::now();
        reused.unpack(&steps.cli.path("large")).await;
        loads[1].push(began.elapsed());
        reused.bash("rm -r /work/* && echo 42").await;
    }
    timer.ns.edit_policy(&steps.policy, json!({"workspaces": {"loadedPods": null}})).await;

    let (alone, _) = steps.series(&json!({}), ANSWER, samples).await;
    let small = steps.series(&small, APPEND, samples).await;
    let large = steps.series(&large, APPEND, samples).await;
    times("Change a line in 1,000 files of 20 MB, p50; no workspace", [small.0, alone], Target::AtMost(3.0));
    times("The same in 10,000 files of 200 MB; the row above", [large.0, small.0], Target::AtMost(3.0));
    figure(
        "Added to the bucket by that change, the larger",
        small.1.max(large.1) / 1024.0,
        "KiB",
        Target::AtMost(256.0),
    );
    let loads = loads.map(|spent| percentile(&spent, 50));
    times("First load of the 200 MB, p50 of 3; tar x through an exec", loads, Target::AtMost(2.0));
    figure("Controller's peak memory meanwhile", leader.peak_mib(), "MiB", Target::AtMost(96.0));
}

pub async fn cells(timer: &Timer, samples: usize) {
    let steps = Steps::in_memory(timer, "python-data").await;
    let cell = json!({"notebook": true});
    let empty = merged(steps.create("empty"), &cell);
    timer.rested(&steps.policy).await;
    let (script, _) = steps.series(&json!({}), ANSWER, samples).await;
    times("The cell 6*7, p50; the script", [steps.series(&cell, "6*7", samples).await.0, script], Target::AtMost(1.3));
    times("The same in a workspace; the script", [steps.series(&empty, "6*7", samples).await.0, script], Target::None);
    steps.delete("empty");

    kept_frame(&steps, "in memory", samples).await;
}

/// Both sides have a workspace of the same policy, and so a pod that waits with pandas imported.
pub async fn kept_frame(steps: &Steps<'_>, place: &str, samples: usize) {
    let kept = merged(steps.create("kept"), &json!({"notebook": true}));
    steps.run(&kept, &format!("{FRAME}42")).await;
    let (ours, bytes) = steps.series(&kept, GROUP_BY, samples).await;

    let csv = steps.create("csv");
    steps.run(&csv, &format!("{FRAME}frame.round(6).to_csv('/tmp/frame.csv', index=False); print(42)")).await;
    let again = format!("import pandas as pd; frame = pd.read_csv('/tmp/frame.csv'); {GROUP_BY}");
    let (theirs, _) = steps.series(&csv, &again, samples).await;

    let work = format!("A group-by on a kept DataFrame of 100 MB {place}, p50; reading its CSV");
    times(&work, [ours, theirs], Target::AtMost(0.3));
    figure("Added to the bucket by that cell", bytes / 1024.0, "KiB", Target::AtMost(1024.0));
}
