//! Many finished runs. One is real, and the others are copies of it that are put straight into etcd, in a minute.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::api::ListParams;
use sandboxrun_e2e::control_plane::{Fixture, bash};
use sandboxrun_e2e::report::{Target, figure};
use serde_json::{Value, json};

const CODE: &str = "seq 1000; mkdir -p out; seq 500 >out/table.csv";
const AT_ONCE: u32 = 100;

async fn etcd(call: &str, body: Value) -> Value {
    let request = reqwest::Client::new().post(format!("http://127.0.0.1:2379/v3/kv/{call}")).body(body.to_string());
    serde_json::from_slice(&request.send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap()).unwrap()
}

pub async fn history(count: u32) {
    let mut test = Fixture::start(&[]).await;
    let spec = bash("default", CODE, json!({"outputs": ["out/*"], "ttlSecondsAfterFinished": 86_400}));
    let name = test.ns.submit(spec.clone()).await;
    assert_eq!(test.ns.finished(&name).await.files.len(), 1);
    let namespace = test.ns.namespace.clone();
    let key = |name: &str| BASE64_STANDARD.encode(format!("/registry/sandboxrun.dev/sandboxruns/{namespace}/{name}"));
    let stored = etcd("range", json!({"key": key(&name)})).await;
    let stored = BASE64_STANDARD.decode(stored["kvs"][0]["value"].as_str().unwrap()).unwrap();
    let mut run: Value = serde_json::from_slice(&stored).unwrap();
    let mut copy = |number: u32| {
        let name = format!("run-{number:012}");
        run["metadata"]["name"] = json!(name);
        run["metadata"]["uid"] = json!(format!("00000000-0000-4000-8000-{number:012}"));
        json!({"requestPut": {"key": key(&name), "value": BASE64_STANDARD.encode(run.to_string())}})
    };
    for first in (1..count).step_by(AT_ONCE as usize) {
        etcd("txn", json!({"success": (first..count.min(first + AT_ONCE)).map(&mut copy).collect::<Vec<_>>()})).await;
        // Waits for the API server's cache, which would otherwise drop the controller's watch.
        test.bystander.runs.list_metadata(&ListParams::default()).await.ok();
    }
    assert_eq!(test.ns.runs.get(&format!("run-{:012}", count - 1)).await.unwrap().status.unwrap().files.len(), 1);

    // The controller comes to a new run only after all that went before it.
    assert_eq!(test.ns.run(spec.clone()).await.reason, "Completed");
    let work = format!("Controller's peak memory with {count} finished runs of {} bytes", stored.len());
    figure(&work, test.process().peak_mib(), "MiB", Target::AtMost(96.0));
    let before = test.process().cpu_millis();
    tokio::time::sleep(Duration::from_secs(10)).await;
    figure("Its CPU time while idle", (test.process().cpu_millis() - before) / 10.0, "ms a second", Target::None);

    let began = Instant::now();
    test.fail_over().await;
    assert_eq!(test.ns.run(spec).await.reason, "Completed");
    figure("Until a new leader has read them and finished a run", began.elapsed().as_secs_f64(), "s", Target::None);
    figure("That leader's peak memory", test.process().peak_mib(), "MiB", Target::AtMost(96.0));
}
