//! Runs and cells in a workspace, a second apart, with the bundled store as the bucket.

use std::time::{Duration, Instant};

use kube::Api;
use sandboxrun_api::{RunStatus, SandboxPolicy};
use sandboxrun_e2e::{CliFixture, Process, SYSTEM, controller, kubectl, merged, shell};
use serde_json::{Value, json};

use crate::baseline::Reused;
use crate::timer::{ANSWER, Timer};
use sandboxrun_e2e::report::{Target, figure, percentile, times};

const FRAME: &str = "import numpy as np, pandas as pd
rng = np.random.default_rng(1)
frame = pd.DataFrame({'key': rng.integers(42, size=2_500_000)} | {name: rng.random(2_500_000) for name in 'abcd'})
";
const GROUP_BY: &str = "print(len(frame.groupby('key').a.sum()))";

struct Bench<'a> {
    timer: &'a Timer,
    policy: String,
    cli: CliFixture,
}

impl<'a> Bench<'a> {
    async fn new(timer: &'a Timer, runtime: &str) -> Self {
        let policy = timer.policy(runtime, json!({"warmPods": 4})).await;
        let storage = Api::<SandboxPolicy>::all(timer.ns.client.clone()).get("default").await.unwrap().spec.storage;
        let limits = json!({"default": {"memory": "1Gi", "scratchSize": "512Mi", "timeoutSeconds": 300}});
        timer.ns.edit_policy(&policy, json!({"storage": storage, "limits": limits})).await;
        Self { timer, policy, cli: CliFixture::of_administrator(&timer.ns) }
    }

    fn create(&self, name: &str) -> Value {
        self.cli.sh(&format!("sandboxrun workspace create {name} --policy {}", self.policy)).ok();
        json!({"workspace": {"name": name}})
    }

    /// With files of 20 KB, each its own, that are also in NAME.tar.
    fn filled(&self, name: &str, files: usize) -> Value {
        let spec = self.create(name);
        for number in 0..files {
            let lines = (0..1000).map(|_| format!("{:019}\n", rand::random::<u64>() >> 1));
            self.cli.write(&format!("{name}/{}/{}", number / 50, number % 50), lines.collect::<String>());
        }
        self.cli.sh(&format!("sandboxrun workspace push {name} {name} && tar cf {name}.tar -C {name} .")).ok();
        spec
    }

    async fn run(&self, spec: &Value, code: &str) -> (Duration, RunStatus) {
        let (time, status) = self.timer.run(merged(json!({"policyName": self.policy, "code": code}), spec)).await;
        assert!(status.stdout == "42\n" || status.displays.iter().any(|shown| shown.text == "42"), "{status:#?}");
        (time, status)
    }

    /// The median of `samples` runs after a first one, and the bytes that each adds to the bucket.
    async fn series(&self, spec: &Value, code: &str, samples: usize) -> (Duration, f64) {
        self.timer.quiet().await;
        let before = self.stored_bytes();
        let mut spent = Vec::new();
        for _ in 0..=samples {
            spent.push(self.run(spec, code).await.0);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        (percentile(&spent[1..], 50), (self.stored_bytes() - before) / spent.len() as f64)
    }

    fn stored_bytes(&self) -> f64 {
        let read = |what: &str| kubectl(&format!("-n {SYSTEM} get {what}"), "").ok();
        let key = |name| read(&format!("secret sandboxrun-store -o go-template={{{{.data.{name}|base64decode}}}}"));
        let user = format!("{}:{}", key("AWS_ACCESS_KEY_ID"), key("AWS_SECRET_ACCESS_KEY"));
        let address = read("service sandboxrun-store -o jsonpath={.spec.clusterIP}");
        let url = format!("http://{address}:8333/runs?list-type=2&prefix=sandboxrun%2F{}%2F", self.timer.ns.namespace);
        let listed = shell(&["curl", "-sf", "--aws-sigv4", "aws:amz:us-east-1:s3", "--user", &user, &url], "").ok();
        assert!(listed.contains("<IsTruncated>false"), "{listed}");
        listed.split("<Size>").skip(1).map(|rest| rest.split('<').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}

pub async fn workspace(timer: &Timer, samples: usize) {
    let bench = Bench::new(timer, "python").await;
    let small = bench.filled("small", 1000);
    let large = bench.filled("large", 10_000);
    let leader = Process::of(&controller::leader(&timer.ns.client).await).await;
    leader.reset_peak();

    timer.ns.edit_policy(&bench.policy, json!({"workspaces": {"loadedPods": 0}})).await;
    let reused = Reused::start(timer, "python").await;
    let mut loads = [Vec::new(), Vec::new()];
    for _ in 0..3 {
        timer.rested(&bench.policy).await;
        loads[0].push(bench.run(&large, ANSWER).await.0);
        timer.rested(&bench.policy).await;
        let began = Instant::now();
        reused.unpack(&bench.cli.path("large.tar")).await;
        loads[1].push(began.elapsed());
        reused.output("import shutil; shutil.rmtree('/scratch/files')").await;
    }
    timer.ns.edit_policy(&bench.policy, json!({"workspaces": {"loadedPods": null}})).await;

    let change = "open('7/7', 'a').write('one more line\\n'); print(42)";
    let (alone, _) = bench.series(&json!({}), ANSWER, samples).await;
    let small = bench.series(&small, change, samples).await;
    let large = bench.series(&large, change, samples).await;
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
    let bench = Bench::new(timer, "python-data").await;
    let cell = json!({"notebook": true});
    let kept = merged(bench.create("kept"), &cell);
    let csv = bench.create("csv");
    timer.rested(&bench.policy).await;
    let (script, _) = bench.series(&json!({}), ANSWER, samples).await;
    times("The cell 6*7, p50; the script", [bench.series(&cell, "6*7", samples).await.0, script], Target::AtMost(1.3));
    times("The same in a workspace; the script", [bench.series(&kept, "6*7", samples).await.0, script], Target::None);

    bench.run(&kept, &format!("{FRAME}42")).await;
    bench.run(&csv, &format!("{FRAME}frame.round(6).to_csv('/tmp/frame.csv', index=False); print(42)")).await;
    let again = format!("import pandas as pd; frame = pd.read_csv('/tmp/frame.csv'); {GROUP_BY}");
    let (ours, bytes) = bench.series(&kept, GROUP_BY, samples).await;
    let (theirs, _) = bench.series(&csv, &again, samples).await;
    times("A group-by on a kept DataFrame of 100 MB, p50; reading its CSV", [ours, theirs], Target::AtMost(0.3));
    figure("Added to the bucket by that cell", bytes / 1024.0, "KiB", Target::AtMost(1024.0));
}
