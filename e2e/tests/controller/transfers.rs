//! A bucket that is too slow. Its stand-in is a port on loopback that takes connections and never answers.

use sandboxrun_api::RunStatus;
use sandboxrun_e2e::{SYSTEM, Undo, created};
use serde_json::json;
use tokio::net::TcpListener;

use sandboxrun_e2e::control_plane::{Fixture, bash};

const WRITE: &str = "mkdir -p out; head -c 2000000 /dev/zero >out/large; echo small >out/small; exit $1";

fn credentials() -> Undo {
    created(&json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "sandboxrun-storage", "namespace": SYSTEM},
        "stringData": {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"},
    }))
}

/// Makes a policy whose bucket never answers. Returns the policy's name and the bucket's listener.
async fn stalled_bucket(test: &Fixture, transfer_seconds: u32) -> (String, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let storage = json!({"bucket": "slow", "endpoint": endpoint, "transferSeconds": transfer_seconds});
    (test.ns.policy(json!({"storage": storage, "maxConcurrentRuns": 16})).await, listener)
}

/// Waits for the start of an upload. The connection must be kept, or the client would try again.
async fn upload_to(bucket: &TcpListener) -> tokio::net::TcpStream {
    let upload = async {
        loop {
            let stream = bucket.accept().await.unwrap().0;
            let mut method = [0; 3];
            if stream.peek(&mut method).await.is_ok() && method == *b"PUT" {
                return stream;
            }
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(40), upload).await.expect("an upload")
}

fn transfer_reason(status: &RunStatus) -> Option<&str> {
    status.conditions.iter().find(|condition| condition.kind == "FilesTransferred").map(|condition| &*condition.reason)
}

#[tokio::test]
async fn the_codes_own_outcome_stands_and_the_transfer_has_its_own_reason() {
    let test = Fixture::start(&[]).await;
    let _secret = credentials();
    let (policy, _bucket) = stalled_bucket(&test, 3).await;
    let writes =
        |status| bash(&policy, WRITE, json!({"args": [status], "outputs": ["out/*"], "limits": {"timeoutSeconds": 2}}));
    let reads = bash(&policy, "echo ran", json!({"files": [{"path": "in", "sha256": "0".repeat(64)}]}));
    let ends = futures::future::join_all([writes("0"), writes("3"), reads].map(|spec| test.ns.run(spec))).await;
    let outcomes: Vec<_> = ends.iter().map(|end| (&*end.reason, end.exit_code, transfer_reason(end))).collect();
    let timed_out = Some("TransferTimedOut");
    assert_eq!(
        outcomes,
        [("Completed", Some(0), timed_out), ("NonZeroExit", Some(3), timed_out), ("StartFailed", None, timed_out)],
        "{ends:#?}"
    );
    let [large, small] = &ends[0].files[..] else { panic!("{:#?}", ends[0]) };
    assert!(large.skipped.as_ref().unwrap().contains("transferSeconds"), "{large:?}");
    assert_eq!((small.text.as_deref(), &*ends[2].stdout), (Some("small\n"), ""));
}

#[tokio::test]
async fn an_upload_does_not_wait_for_those_to_another_bucket() {
    let test = Fixture::start(&[]).await;
    let _secret = credentials();
    let (busy, busy_bucket) = stalled_bucket(&test, 600).await;
    let (other, other_bucket) = stalled_bucket(&test, 600).await;
    let spec = |policy| bash(policy, WRITE, json!({"args": ["0"], "outputs": ["out/*"]}));
    let mut uploads = Vec::new();
    for tenant in [&test.ns, &test.bystander].repeat(3) {
        tenant.submit(spec(&busy)).await;
        uploads.push(upload_to(&busy_bucket).await);
    }
    test.ns.submit(spec(&other)).await;
    upload_to(&other_bucket).await;
    assert_eq!(test.audited("end"), [""; 0], "the first six uploads are still under way");
}
