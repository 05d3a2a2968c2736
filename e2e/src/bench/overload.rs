//! What one tenant's ordinary act costs another. The bystander runs one small job after another until the act's effects
//! are over, and its worst time is set against its worst with nothing else going on.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams};
use sandboxrun_api::Reason;
use sandboxrun_e2e::{
    BucketServer, Decoy, Process, TestNamespace, controller, delete_runs, helm, merged, sleeper, upgrade_line,
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::timer::{ANSWER, Timer};
use sandboxrun_e2e::report::{Target, figure, times};

const PATIENCE: Duration = Duration::from_mins(15);

struct Bystander<'a> {
    timer: &'a Timer,
    spec: Value,
    alone: Duration,
}

impl<'a> Bystander<'a> {
    async fn new(timer: &'a Timer, policy: &str, change: Value) -> Self {
        let mut this =
            Self { timer, spec: merged(json!({"policyName": policy, "code": ANSWER}), &change), alone: Duration::ZERO };
        // The first write to a new bucket waits for the server to make its volumes.
        timer.run(this.spec.clone()).await;
        timer.rested(policy).await;
        this.alone = this.worst_during(sleep(Duration::from_secs(20))).await;
        this
    }

    async fn worst_during(&self, act: impl Future<Output = ()>) -> Duration {
        let is_over = Cell::new(false);
        let mut worst = Duration::ZERO;
        let runs = async {
            while !is_over.get() {
                sleep(Duration::from_secs(1)).await;
                let (time, status) = self.timer.run(self.spec.clone()).await;
                assert!(
                    status.stdout == "42\n" && status.files.iter().all(|file| file.skipped.is_none()),
                    "{status:#?}"
                );
                worst = worst.max(time);
            }
        };
        tokio::join!(runs, async { (act.await, is_over.set(true)) });
        worst
    }

    /// Also sees that the leader stays, and counts its connections.
    async fn measure(&self, what: &str, act: impl Future<Output = ()>) {
        let client = &self.timer.ns.client;
        let leader = controller::leader(client).await;
        let process = Process::of(&leader).await;
        let mut worst = Duration::ZERO;
        let sockets = process.most_sockets_during(async { worst = self.worst_during(act).await }).await;
        assert_eq!(controller::holder(client).await, Some(leader.name_any()), "the leader lost its lease");
        let most = (self.alone + Duration::from_secs(3)).div_duration_f64(self.alone);
        times(&format!("{what}: a bystander's worst; alone"), [worst, self.alone], Target::AtMost(most.floor()));
        figure("The leader's sockets meanwhile, at most", sockets as f64, "", Target::AtMost(100.0));
    }
}

/// Benchmarks wait longer than tests do, and look less often.
async fn until(what: &str, check: impl AsyncFn() -> bool) {
    let began = Instant::now();
    while !check().await {
        assert!(began.elapsed() < PATIENCE, "waited in vain for this: {what}");
        sleep(Duration::from_secs(1)).await;
    }
}

async fn metric_reaches(ns: &TestNamespace, name: &str, least: usize) {
    until(name, async || controller::total(&controller::metrics(&ns.client).await, name) >= least as f64).await;
}

async fn submit_many(ns: &TestNamespace, count: usize, spec: &Value) {
    stream::iter(0..count).map(|_| ns.submit(spec.clone())).buffer_unordered(8).count().await;
}

/// The cases that go through the HTTP service. They print a table of their own.
fn callers() {
    let played = std::process::Command::new("python").arg(sandboxrun_e2e::root().join("e2e/overload")).status();
    assert!(played.unwrap().success(), "a case of e2e/overload failed");
    println!();
    sandboxrun_e2e::report::header();
}

pub async fn overload(timer: &Timer, samples: impl Fn(usize) -> usize) {
    callers();
    let policy = timer.policy("python", json!({"warmPods": 2})).await;
    let bystander = Bystander::new(timer, &policy, json!({})).await;
    suspension(&bystander, samples(2000), 0).await;
    lower_ttl(&bystander, samples(2500)).await;
    no_node_fits(&bystander).await;
    full_share(&bystander, &policy).await;
    slow_bucket(timer).await;
    // Last, because it leaves the controller in debt to its cap on bytes for a minute.
    suspension(&bystander, samples(500), 400_000).await;
}

async fn suspension(bystander: &Bystander<'_>, count: usize, bytes: usize) {
    let ns = TestNamespace::new().await;
    let policy = ns.policy(json!({"maxConcurrentRuns": 1})).await;
    let running = ns.submit(sleeper(&policy)).await;
    ns.until(&running, |status| !status.stdout.is_empty()).await;
    submit_many(&ns, count, &json!({"policyName": policy, "code": "#".repeat(bytes), "startDeadlineSeconds": 3600}))
        .await;
    metric_reaches(&ns, "sandboxrun_queued_runs", count).await;
    let mut stopped_after = Duration::ZERO;
    let act = async {
        let began = Instant::now();
        ns.edit_policy(&policy, json!({"suspend": true})).await;
        ns.reaches(&running, Reason::Revoked).await;
        stopped_after = began.elapsed();
        metric_reaches(&ns, &format!("sandboxrun_runs_total{{policy=\"{policy}\",reason=\"Revoked\""), count + 1).await;
    };
    let size = if bytes == 0 { String::new() } else { format!(" of {} KB", bytes / 1000) };
    bystander.measure(&format!("A policy with {count} queued runs{size} is suspended"), Box::pin(act)).await;
    figure("From `suspend` until its running code is `Revoked`", stopped_after.as_secs_f64(), "s", Target::AtMost(2.0));
    // A few at a time, since the API server holds in memory all that one request deletes.
    let names = ns.runs.list_metadata(&ListParams::default()).await.unwrap();
    let delete = async |name: String| ns.runs.delete(&name, &DeleteParams::default()).await.map(drop);
    stream::iter(names).map(|run| delete(run.name_any())).buffer_unordered(4).count().await;
}

async fn lower_ttl(bystander: &Bystander<'_>, count: usize) {
    let ns = TestNamespace::new().await;
    let policy = ns.policy(json!({"ttl": {"defaultSeconds": 3600}})).await;
    submit_many(&ns, count, &json!({"policyName": policy, "runtime": "unknown", "code": ""})).await;
    metric_reaches(&ns, &format!("sandboxrun_runs_total{{policy=\"{policy}\""), count).await;
    let act = async {
        ns.edit_policy(&policy, json!({"ttl": {"defaultSeconds": 0}})).await;
        let one = ListParams::default().limit(1);
        until("the runs are deleted", async || {
            ns.runs.list_metadata(&one).await.is_ok_and(|left| left.items.is_empty())
        })
        .await;
    };
    bystander.measure(&format!("The TTL of {count} finished runs is lowered"), Box::pin(act)).await;
}

async fn no_node_fits(bystander: &Bystander<'_>) {
    let ns = TestNamespace::new().await;
    let runtimes = [ns.runtime("python", json!({"warmPods": 4})).await];
    // The local cluster's values cap what a pod requests, and then any run fits.
    let set_request = |memory: &str| helm(&format!("{} --set sandbox.requests.memory={memory}", upgrade_line())).ok();
    set_request("");
    controller::settled(&ns.client).await;
    let policy = ns.policy(json!({"runtimes": runtimes, "limits": {"max": {"memory": "64Gi"}}})).await;
    ns.warmed(&policy).await;
    let pods = async || ns.pods_of(&policy).await.iter().map(ResourceExt::name_any).collect::<BTreeSet<_>>();
    let warm = pods().await;
    let act = async {
        let status = ns
            .run(json!({"policyName": policy, "code": "", "limits": {"memory": "60Gi"}, "startDeadlineSeconds": 20}))
            .await;
        assert!(status.message.contains("no node fits"), "{status:#?}");
    };
    bystander.measure("A run asks for 60Gi, which no node has", Box::pin(act)).await;
    figure("Warm pods of 4 that it costs", warm.difference(&pods().await).count() as f64, "", Target::AtMost(0.0));
    set_request("32Mi");
    controller::settled(&ns.client).await;
    bystander.timer.rested("default").await;
}

/// The other tenant uses the bystander's own policy.
async fn full_share(bystander: &Bystander<'_>, policy: &str) {
    let ns = TestNamespace::new().await;
    ns.edit_policy(policy, json!({"maxConcurrentRuns": 4, "maxConcurrentRunsPerNamespace": 3})).await;
    let act = async {
        submit_many(&ns, 20, &json!({"policyName": policy, "code": "import time; time.sleep(25)"})).await;
        sleep(Duration::from_secs(20)).await;
    };
    bystander
        .measure("A namespace submits 20 long runs to a policy of 4 slots, of which it may have 3", Box::pin(act))
        .await;
    delete_runs(&ns.runs, &ListParams::default()).await;
}

/// The slow bucket is a stand-in: a port that takes connections and never answers.
async fn slow_bucket(timer: &Timer) {
    let ns = TestNamespace::new().await;
    let bucket = BucketServer::start("192.0.2.28");
    let stalled = Decoy::start("192.0.2.27");
    let writes = json!({"code": format!("open('out', 'wb').write(bytes(1_000_000)); {ANSWER}")});
    let runtimes = [ns.runtime("python", json!({"warmPods": 2})).await];
    let sound = ns.policy(json!({"runtimes": runtimes, "storage": bucket.storage()})).await;
    let bystander = Bystander::new(timer, &sound, writes.clone()).await;
    let endpoint = json!({"endpoint": format!("http://{}", stalled.address), "transferSeconds": 20});
    let slow = ns.policy(json!({"storage": merged(bucket.storage(), &endpoint)})).await;
    let spec = merged(writes, &json!({"policyName": slow, "limits": {"timeoutSeconds": 5}}));
    let act = async {
        for status in futures::future::join_all((0..6).map(|_| ns.run(spec.clone()))).await {
            assert!(status.reason == "Completed" && status.conditions.len() == 2, "{status:#?}");
        }
    };
    bystander
        .measure("Six uploads hang on another policy's bucket, and the bystander uploads 1 MB", Box::pin(act))
        .await;
}
