//! Files that are not in the run's own object, with SeaweedFS as the bucket.

use sandboxrun_e2e::{BucketServer, CliFixture, TestNamespace, eventually, kubectl, merged};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

fn sha256(content: impl AsRef<[u8]>) -> String {
    Sha256::digest(content).iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().concat()
}

/// Asserts that a run with this one input never starts, and says why.
async fn refused(ns: &TestNamespace, policy: &str, file: Value, cause: &str) {
    let file = merged(json!({"path": "in"}), &file);
    let status = ns.run(json!({"policyName": policy, "code": "print('ran')", "files": [file]})).await;
    let never_ran = matches!(&*status.reason, "StartFailed" | "Denied") && status.stdout.is_empty();
    assert!(never_ran && status.message.contains(cause), "wanted {cause:?}: {status:#?}");
}

#[tokio::test]
async fn a_large_file_goes_in_comes_out_and_passes_to_the_next_run() {
    let ns = TestNamespace::new().await;
    let bucket = BucketServer::start("192.0.2.28");
    let policy = ns.policy(json!({"storage": merged(bucket.storage(), &json!({"maxOutputSize": "16Mi"}))})).await;
    let mut cli = CliFixture::of_agent(&ns, "agent", "use", &[&policy]).await;
    // The size is over two parts of an upload, and is not a whole number of parts.
    cli.sh("head -c 12000000 /dev/urandom > in").ok();
    cli.write("copy.sh", "cp in a; cp in b; env | grep -c AWS; exit 0");
    let line = format!("sandboxrun run copy.sh --policy {policy} --name first -f in --out out -o json");
    cli.sh(&line).ends(125, "set AWS_ACCESS_KEY_ID");
    cli.sh(&format!("AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b {line}")).ends(125, "refused the credentials");

    bucket.give_credentials(&mut cli);
    let run = cli.sh(&line).json();
    let hash = sha256(cli.read("in"));
    assert_eq!(
        (&run["spec"]["files"], &run["status"]["stdout"]),
        (&json!([{"path": "in", "sha256": hash}]), &json!("0\n"))
    );
    let stored = &run["status"]["files"][0];
    let over = &run["status"]["files"][1];
    let key = stored["key"].as_str().unwrap();
    assert!(key.starts_with(&format!("sandboxrun/{}/outputs/", ns.namespace)), "{key}");
    assert_eq!((&stored["size"], &stored["sha256"]), (&json!(12_000_000), &json!(hash)));
    assert!(over["skipped"].is_string(), "{over}");
    assert_eq!(sha256(cli.read("out/a")), hash);
    let next = format!("sandboxrun run --policy {policy} --from-run first --command -- sha256sum a");
    assert_eq!(cli.sh(&format!("env -u AWS_ACCESS_KEY_ID {next}")).ok(), format!("{hash}  a\n"));

    bucket.put(key, "swapped");
    cli.sh(&next).ends(125, "changed in the bucket");
    cli.sh("sandboxrun get first --out again").ends(125, "changed in the bucket");
    assert!(!cli.path("again/a").exists());
}

#[tokio::test]
async fn an_input_is_bound_to_its_namespace_and_its_hash_and_expires() {
    let ns = TestNamespace::new().await;
    let bucket = BucketServer::start("192.0.2.26");
    let policy = ns.policy(json!({"storage": bucket.storage()})).await;
    let hash = sha256("theirs");
    let theirs = format!("sandboxrun/other/inputs/{hash}");
    let ours = format!("sandboxrun/{}/inputs/{hash}", ns.namespace);
    bucket.put(&theirs, "theirs");
    refused(&ns, &policy, json!({"sha256": hash}), "has no object").await;
    bucket.put(&ours, "forged");
    refused(&ns, &policy, json!({"sha256": hash}), "has another sha256").await;
    assert_eq!(bucket.get(&ours), None);
    refused(&ns, &ns.policy(json!({})).await, json!({"sha256": hash}), "storage").await;

    bucket.put("sandboxrun/other/notes.txt", "kept");
    assert!(bucket.get(&theirs).is_some());
    ns.edit_policy(&policy, json!({"storage": {"expiresAfterSeconds": 1}})).await;
    eventually("the object has expired", async || bucket.get(&theirs).is_none().then_some(())).await;
    assert_eq!(bucket.get("sandboxrun/other/notes.txt").as_deref(), Some("kept"));
}

#[tokio::test]
async fn a_file_outlasts_a_shorter_lifetime_while_another_cluster_or_a_missing_policy_keeps_it() {
    let ns = TestNamespace::new().await;
    let bucket = BucketServer::start("192.0.2.22");
    let storage = |prefix: &str, seconds: u32| json!({"storage": merged(bucket.storage(), &json!({"prefix": prefix, "expiresAfterSeconds": seconds}))});
    let input = |prefix: &str| format!("{prefix}/team/inputs/{}", sha256(""));
    let is_recorded = async |prefix: &str, policy: &str, seconds: u32| {
        let uid = kubectl(&format!("get sandboxpolicy {policy} -o jsonpath={{.metadata.uid}}"), "").ok();
        eventually("the lifetime is recorded", async || bucket.get(&format!("{prefix}/_lifetimes/{uid}/{seconds}")))
            .await;
    };
    // This record stands in for another cluster, and is all that one writes.
    bucket.put("shared/_lifetimes/3f2b8c1e-0000-4000-8000-000000000000/3600", "");
    let missing = ns.policy(storage("missing", 3600)).await;
    is_recorded("missing", &missing, 3600).await;
    kubectl(&format!("delete sandboxpolicy {missing}"), "").ok();

    for prefix in ["shared", "missing", "alone"] {
        bucket.put(&input(prefix), "");
    }
    for prefix in ["shared", "missing"] {
        is_recorded(prefix, &ns.policy(storage(prefix, 1)).await, 1).await;
    }
    // By the time that this one's file has gone, the others have been swept too.
    ns.policy(storage("alone", 1)).await;
    eventually("the file has expired", async || bucket.get(&input("alone")).is_none().then_some(())).await;
    assert_eq!(["shared", "missing"].map(|prefix| bucket.get(&input(prefix)).is_some()), [true, true]);
}

#[tokio::test]
async fn from_run_needs_no_bucket_and_takes_only_the_pinned_output_of_its_own_namespace() {
    let ns = TestNamespace::new().await;
    let other = TestNamespace::new().await;
    let first = ns.submit(json!({"code": "open('out', 'wb').write(b'\\xff')"})).await;
    ns.finished(&first).await;
    let hash = sha256([0xff]);
    let source = json!({"name": first, "path": "out"});
    let file = json!({"path": "in", "sha256": hash, "fromRun": source});
    assert_eq!(ns.run(json!({"code": "print(open('in', 'rb').read())", "files": [file]})).await.stdout, "b'\\xff'\n");
    refused(&ns, "default", json!({"sha256": sha256(""), "fromRun": source}), "has another sha256").await;
    refused(&other, "default", file, "there is no run").await;
}

/// Starts a proxy for a bucket that answers the first `count` writes with this status and code. Gives its URL.
async fn failing(bucket: &BucketServer, mut count: usize, status: u16, code: &'static str) -> String {
    let behind = bucket.storage()["endpoint"].as_str().unwrap().replace("http://", "");
    let listener = TcpListener::bind("192.0.2.23:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut start = [0; 256];
            let is_write = client.peek(&mut start).await.is_ok()
                && start.starts_with(b"PUT")
                && String::from_utf8_lossy(&start).contains("/outputs/");
            let fails = is_write && count > 0;
            let behind = behind.clone();
            count -= usize::from(fails);
            tokio::spawn(async move {
                if !fails {
                    return copy_bidirectional(&mut client, &mut TcpStream::connect(behind).await?).await.map(drop);
                }
                let body = format!("<Error><Code>{code}</Code></Error>");
                let head =
                    format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
                client.write_all((head + &body).as_bytes()).await?;
                tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop)
            });
        }
    });
    url
}

#[tokio::test(flavor = "multi_thread")]
async fn an_output_outlasts_a_busy_bucket_and_one_that_is_lost_fails_the_command() {
    let ns = TestNamespace::new().await;
    let bucket = BucketServer::start("192.0.2.23");
    let mut cli = CliFixture::of_administrator(&ns);
    bucket.give_credentials(&mut cli);
    let run = async |name: &str, endpoint: String| {
        let policy = ns.policy(json!({"storage": merged(bucket.storage(), &json!({"endpoint": endpoint}))})).await;
        cli.sh(&format!(
            "sandboxrun run -p {policy} --name {name} -r bash -c 'head -c 900000 /dev/zero >a' --out {name}"
        ))
    };
    run("busy", failing(&bucket, 7, 503, "SlowDown").await).await.ok();
    assert_eq!(cli.read("busy/a").len(), 900_000);

    run("lost", failing(&bucket, usize::MAX, 400, "QuotaExceeded").await).await.ends(125, "QuotaExceeded");
    let status = ns.finished("lost").await;
    let failed = status.failed_transfer().unwrap();
    assert_eq!((&*status.reason, &*failed.reason, &status.message), ("Completed", "TransferFailed", &failed.message));
    cli.sh("sandboxrun get lost --out again").ends(125, "an output was lost");
}
