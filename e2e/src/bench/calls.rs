//! Calls from code to a tool that this process serves, with an agent's rights and a kubeconfig.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use kube::api::{ListParams, Patch, PatchParams, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use sandboxrun_api::SandboxRun;
use sandboxrun_e2e::report::{Target, figure, percentile, times};
use serde_json::json;

use crate::timer::{ANSWER, Timer};

/// The code makes its calls in batches, checks each value, and prints each batch's time in microseconds.
const CODE: &str = "import asyncio, sys, time
from agent_tools import echo

async def together(numbers):
    return await asyncio.gather(*(echo.aio(number=number) for number in numbers))

calls, at_once = map(int, sys.argv[1:])
times = []
with asyncio.Runner() as runner:
    for first in range(0, calls, at_once):
        numbers = range(first, first + at_once)
        began = time.perf_counter_ns()
        values = [echo(number=first)] if at_once == 1 else runner.run(together(numbers))
        times.append((time.perf_counter_ns() - began) // 1000)
        assert values == [{'number': number} for number in numbers]
print(*times)";
const POOL: usize = 5;

/// What one run cost etcd. Each write stores the whole run, and a watch shows each write.
#[derive(Default)]
struct Stored {
    writes: usize,
    bytes: usize,
}

pub async fn calls(timer: &Timer, count: usize) {
    let policy = timer.policy("python", json!({"warmPods": POOL})).await;
    timer.ns.edit_policy(&policy, json!({"toolCalls": {"maxCalls": count}})).await;
    let mut warm = Vec::new();
    for _ in 0..2 {
        timer.rested(&policy).await;
        for _ in 0..POOL {
            warm.push(timer.answer(&policy, ANSWER, Some(true)).await);
        }
    }
    let warm = percentile(&warm, 50);

    for (at_once, work, target) in [(1, "One call's round trip", 1.0), (100, "100 calls at once", 5.0)] {
        timer.rested(&policy).await;
        let (batch, stored) = call(timer, &policy, count, at_once).await;
        times(&format!("{work}, p50 of {}; a warm run", count / at_once), [batch, warm], Target::AtMost(target));
        figure(&format!("Writes to etcd for the run of those {count} calls"), stored.writes as f64, "", Target::None);
        figure("The run's JSON in those writes", stored.bytes as f64 / 1e6, "MB", Target::None);
    }
}

/// Returns the median time of a batch.
async fn call(timer: &Timer, policy: &str, count: usize, at_once: usize) -> (Duration, Stored) {
    let runs = Api::<SandboxRun>::namespaced(timer.agent.clone(), &timer.ns.namespace);
    let name = format!("calls-{at_once}");
    let spec = json!({
        "policyName": policy, "code": CODE, "args": [count.to_string(), at_once.to_string()],
        "tools": [{"name": "echo"}], "limits": {"timeoutSeconds": 600},
    });
    let since = runs.list_metadata(&ListParams::default().limit(1)).await.unwrap().metadata.resource_version.unwrap();
    let one = WatchParams::default().fields(&format!("metadata.name={name}")).disable_bookmarks();
    let mut versions = runs.watch(&one, &since).await.unwrap().boxed();
    timer.ns.create(&timer.agent, &name, spec).await.unwrap();

    let mut stored = Stored::default();
    let mut answered = 0;
    loop {
        let Some(WatchEvent::Added(run) | WatchEvent::Modified(run)) = versions.try_next().await.unwrap() else {
            panic!("the watch of {name} ended before the run did")
        };
        stored.writes += 1;
        stored.bytes += serde_json::to_vec(&run).unwrap().len();
        let Some(status) = &run.status else { continue };

        if status.phase.is_finished() {
            assert_eq!((&*status.reason, status.exit_code), ("Completed", Some(0)), "{status:#?}");
            let micros = status.stdout.split_whitespace().map(|word| Duration::from_micros(word.parse().unwrap()));
            return (percentile(&micros.collect::<Vec<_>>(), 50), stored);
        }
        if let Some(last) = status.calls.iter().map(|call| call.id).max().filter(|last| *last > answered) {
            let replies = status.calls.iter().map(|call| json!({"id": call.id, "valueJSON": call.arguments_json}));
            let patch = Patch::Merge(json!({"spec": {"replies": replies.collect::<Vec<_>>()}}));
            runs.patch(&run.name_any(), &PatchParams::default(), &patch).await.unwrap();
            answered = last;
        }
    }
}
