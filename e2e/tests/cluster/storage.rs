//! Files that are not in the run's own object, with SeaweedFS as the bucket.

use sandboxrun_e2e::{BucketServer, CliFixture, TestNamespace, eventually, merged};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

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
    let (ns, bucket) = (TestNamespace::new().await, BucketServer::start("192.0.2.28"));
    let policy = ns.policy(json!({"storage": merged(bucket.storage(), &json!({"maxOutputSize": "16Mi"}))})).await;
    let mut cli = CliFixture::of_agent(&ns, "agent", "use", &[&policy]).await;
    // Over two parts of an upload, and not a whole number of them.
    cli.sh("head -c 12000000 /dev/urandom > in").ok();
    cli.write("copy.sh", "cp in a; cp in b; env | grep -c AWS; exit 0");
    let line = format!("sandboxrun run copy.sh --policy {policy} --name first -f in --out out -o json");
    cli.sh(&line).ends(125, "set AWS_ACCESS_KEY_ID");
    cli.sh(&format!("AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b {line}")).ends(125, "refused the credentials");

    bucket.give_credentials(&mut cli);
    let (run, hash) = (cli.sh(&line).json(), sha256(cli.read("in")));
    assert_eq!(
        (&run["spec"]["files"], &run["status"]["stdout"]),
        (&json!([{"path": "in", "sha256": hash}]), &json!("0\n"))
    );
    let (stored, over) = (&run["status"]["files"][0], &run["status"]["files"][1]);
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
    let (ns, bucket) = (TestNamespace::new().await, BucketServer::start("192.0.2.26"));
    let policy = ns.policy(json!({"storage": bucket.storage()})).await;
    let hash = sha256("theirs");
    let (theirs, ours) =
        (format!("sandboxrun/other/inputs/{hash}"), format!("sandboxrun/{}/inputs/{hash}", ns.namespace));
    bucket.put(&theirs, "theirs");
    refused(&ns, &policy, json!({"sha256": hash}), "has no object").await;
    bucket.put(&ours, "forged");
    refused(&ns, &policy, json!({"sha256": hash}), "has another sha256").await;
    assert_eq!(bucket.get(&ours), None);
    refused(&ns, "default", json!({"sha256": hash}), "storage").await;

    bucket.put("sandboxrun/other/notes.txt", "kept");
    assert!(bucket.get(&theirs).is_some());
    ns.edit_policy(&policy, json!({"storage": {"expiresAfterSeconds": 1}})).await;
    eventually("the object has expired", async || bucket.get(&theirs).is_none().then_some(())).await;
    assert_eq!(bucket.get("sandboxrun/other/notes.txt").as_deref(), Some("kept"));
}

#[tokio::test]
async fn from_run_needs_no_bucket_and_takes_only_the_pinned_output_of_its_own_namespace() {
    let (ns, other) = (TestNamespace::new().await, TestNamespace::new().await);
    let first = ns.submit(json!({"code": "open('out', 'wb').write(b'\\xff')"})).await;
    ns.finished(&first).await;
    let (hash, source) = (sha256([0xff]), json!({"name": first, "path": "out"}));
    let file = json!({"path": "in", "sha256": hash, "fromRun": source});
    assert_eq!(ns.run(json!({"code": "print(open('in', 'rb').read())", "files": [file]})).await.stdout, "b'\\xff'\n");
    refused(&ns, "default", json!({"sha256": sha256(""), "fromRun": source}), "has another sha256").await;
    refused(&other, "default", file, "there is no run").await;
}
