//! What the HTTP service adds to a run's time, and the memory that it takes. All goes to one replica.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::Api;
use kube::api::{DeleteParams, ListParams, PostParams};
use reqwest::{Body, Method, RequestBuilder};
use sandboxrun_client::key::{self, Key};
use sandboxrun_e2e::{Process, SYSTEM, Undo, controller, created, delete_runs, kubectl};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::timer::{ANSWER, Timer};
use sandboxrun_e2e::report::{Target, figure, percentile, ratio, times};

struct Replica {
    http: reqwest::Client,
    url: String,
    process: Process,
    keys: Api<ConfigMap>,
}

impl Replica {
    async fn key(&self) -> String {
        let (key, token) = Key::generate("agents".into(), "agent".into(), None, "benchmark".into());
        self.keys.create(&PostParams::default(), &key.stored()).await.unwrap();
        token
    }

    fn request(&self, method: Method, path: &str, key: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/v1/{path}", self.url)).bearer_auth(key)
    }

    async fn run(&self, query: &str, key: &str, spec: &Value) -> Value {
        json_of(self.request(Method::POST, &format!("runs{query}"), key).body(spec.to_string())).await
    }
}

async fn json_of(request: RequestBuilder) -> Value {
    serde_json::from_slice(&request.send().await.unwrap().bytes().await.unwrap()).unwrap()
}

/// Lets the service's agents use a policy.
fn granted(policy: &str) -> Undo {
    let object = |kind: &str, rest| {
        let head = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": policy, "namespace": "agents"}});
        sandboxrun_e2e::merged(head, &rest)
    };
    let rule = json!({"apiGroups": ["sandboxrun.dev"], "resources": ["sandboxpolicies"], "resourceNames": [policy], "verbs": ["use"]});
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": policy},
        "subjects": [{"kind": "ServiceAccount", "name": "agent", "namespace": "agents"}],
    });
    created(
        &json!({"apiVersion": "v1", "kind": "List", "items": [object("Role", json!({"rules": [rule]})), object("RoleBinding", binding)]}),
    )
}

pub async fn service(timer: &Timer, samples: impl Fn(usize) -> usize) {
    let client = &timer.ns.client;
    let servers = ListParams::default().labels("app.kubernetes.io/component=server");
    let pod = Api::<Pod>::namespaced(client.clone(), SYSTEM).list(&servers).await.unwrap().items.remove(0);
    let replica = Replica {
        http: reqwest::Client::builder().tls_certs_only([]).build().unwrap(),
        url: format!("http://{}:8080", pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()).unwrap()),
        process: Process::of(&pod).await,
        keys: Api::namespaced(client.clone(), SYSTEM),
    };
    latency(timer, &replica, samples(100)).await;
    transfer(&replica).await;
    waiting(timer, &replica, samples(1000)).await;
    let now = DeleteParams::default();
    let all = ListParams::default();
    delete_runs(&Api::namespaced(client.clone(), "agents"), &all).await;
    replica.keys.delete_collection(&now, &all.labels(key::LABEL)).await.unwrap();
}

/// Both sides have a quota of runs to pass, as every agent of the chart's has.
async fn latency(timer: &Timer, replica: &Replica, samples: usize) {
    kubectl(&format!("create quota runs -n {} --hard count/sandboxruns.sandboxrun.dev=5000", timer.ns.namespace), "")
        .ok();
    let policy = timer.policy("python", json!({"warmPods": 10})).await;
    let key = replica.key().await;
    let _grant = granted(&policy);
    let spec = json!({"policyName": policy, "runtime": "python", "code": ANSWER});
    let mut through = Vec::new();
    let mut straight = Vec::new();
    for turn in 0..2 * samples {
        if turn % 10 == 0 {
            timer.rested(&policy).await;
        }
        // Each side is the first after a rest equally often.
        if (turn + turn / 10) % 2 == 0 {
            straight.push(timer.answer(&policy, ANSWER, Some(true)).await);
            continue;
        }
        let began = Instant::now();
        let run = replica.run("", &key, &spec).await;
        through.push(began.elapsed());
        assert!(run["status"]["stdout"] == "42\n" && run["status"]["sandbox"]["warm"] == true, "{run:#}");
    }
    let pair = [through, straight].map(|times| percentile(&times, 50));
    times(
        &format!("Warm through the service, p50 of {samples}; straight to the API server"),
        pair,
        Target::AtMost(1.2),
    );
}

async fn transfer(replica: &Replica) {
    let key = replica.key().await;
    replica.process.reset_peak();
    let content = stream::iter(0..400_u32).map(|number| Ok::<_, std::io::Error>(number.to_le_bytes().repeat(250_000)));
    let stored = json_of(replica.request(Method::PUT, "files", &key).body(Body::wrap_stream(content))).await;
    let files = json!([{"path": "in", "sha256": stored["sha256"]}]);
    let spec = json!({"runtime": "bash", "code": "mv in out", "files": files, "limits": {"scratchSize": "512Mi"}});
    let run = replica.run("?name=moved&wait=300", &key, &spec).await;
    assert_eq!(run["status"]["files"][0]["sha256"], stored["sha256"], "{stored} {run:#}");
    let answer = replica.request(Method::GET, "runs/moved/files/out", &key).send().await.unwrap();
    assert_eq!(
        answer.bytes_stream().try_fold(0, async |size, chunk| Ok(size + chunk.len())).await.unwrap(),
        400_000_000
    );
    figure(
        "The service's peak memory, moving 400 MB each way",
        replica.process.peak_mib(),
        "MiB",
        Target::AtMost(64.0),
    );
}

/// Each caller has a key of its own, and a run that awaits approval.
async fn waiting(timer: &Timer, replica: &Replica, callers: usize) {
    let watches = || {
        let metrics = kubectl("get --raw /metrics", "").ok();
        let of_runs =
            metrics.lines().filter(|line| line.contains(r#"resource="sandboxruns""#) && line.contains("WATCH"));
        controller::total(&of_runs.collect::<Vec<_>>().join("\n"), "apiserver_longrunning_requests")
    };
    let policy = timer.ns.policy(json!({"approval": {"required": true}})).await;
    let _grant = granted(&policy);
    let spec = json!({"policyName": policy, "runtime": "python", "code": ANSWER});
    let keys: Vec<_> = stream::iter(0..callers).map(|_| replica.key()).buffered(8).collect().await;
    sleep(Duration::from_secs(3)).await;
    replica.process.reset_peak();
    let before = watches();
    stream::iter(&keys)
        .for_each_concurrent(4, async |key| drop(replica.run("?name=held&wait=0", key, &spec).await))
        .await;
    let waits = keys.iter().map(|key| json_of(replica.request(Method::GET, "runs/held?wait=300", key)));
    let (ends, during) = tokio::join!(futures::future::join_all(waits), async {
        sleep(Duration::from_secs(15)).await;
        let during = watches();
        timer.ns.edit_policy(&policy, json!({"suspend": true})).await;
        during
    });
    assert!(ends.iter().all(|run| run["status"]["reason"] == "Revoked"), "{}", ends[0]);
    figure(
        &format!("The service's peak memory, {callers} callers waiting"),
        replica.process.peak_mib(),
        "MiB",
        Target::AtMost(128.0),
    );
    ratio("The API server's watches of runs meanwhile; with no caller", [during, before], "", Target::AtMost(1.0));
}
