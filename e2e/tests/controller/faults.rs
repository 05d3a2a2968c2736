//! Faults in the stream, the leader, the validator and the controller's own tasks.

use std::sync::atomic::Ordering;

use kube::api::{DeleteParams, ListParams};
use sandboxrun_api::Reason;
use sandboxrun_e2e::{PODS, SYSTEM, Undo, eventually, kubectl, sleeper};
use serde_json::{Value, json};

use sandboxrun_e2e::control_plane::{Fixture, bash};

#[tokio::test]
async fn wherever_the_stream_is_cut_the_code_runs_once_in_one_pod() {
    let test = Fixture::start(&[]).await;
    // The stream is cut at the job, the first output, a file's content and the final frame.
    for (number, cut_at) in ["CODE", "out-put", "con-tent", "cpu"].into_iter().enumerate() {
        *test.streams.cut_at.lock().unwrap() = cut_at;
        test.streams.cuts_left.store(2, Ordering::SeqCst);
        let code = format!("# CODE {number}\nprintf %s-put out; mkdir -p out; printf %s-tent con >>out/file");
        let status = test.ns.run(bash("default", &code, json!({"outputs": ["out/file"]}))).await;
        assert_eq!((&*status.reason, &*status.stdout), ("Completed", "out-put"), "{cut_at}: {status:#?}");
        assert_eq!(status.files[0].text.as_deref(), Some("con-tent"));
        assert_eq!(test.streams.cuts_left.load(Ordering::SeqCst), 0, "{cut_at}");
        assert_eq!(test.streams.pods_sent(&format!("CODE {number}")), [status.sandbox.unwrap().pod]);
    }
}

#[tokio::test]
async fn the_next_leader_takes_the_result_of_code_that_the_last_one_started() {
    let mut test = Fixture::start(&[]).await;
    let name = test.ns.submit(bash("default", "echo ONCE; sleep 3; echo done", json!({}))).await;
    test.ns.until(&name, |status| status.stdout == "ONCE\n").await;
    test.fail_over().await;
    let status = test.ns.finished(&name).await;
    assert_eq!((&*status.reason, &*status.stdout), ("Completed", "ONCE\ndone\n"));
    assert_eq!((test.streams.pods_sent("ONCE").len(), test.audited("dispatch").len()), (1, 1));
}

#[tokio::test]
async fn a_pod_that_goes_is_lost_only_if_the_code_was_sent() {
    let test = Fixture::start(&[]).await;
    let running = test.ns.submit(sleeper("default")).await;
    test.ns.until(&running, |status| status.stdout == "started\n").await;
    // The input is larger than the stream's buffers, so the request to start is never written.
    *test.streams.cut_at.lock().unwrap() = "CODE";
    test.streams.cuts_left.store(usize::MAX, Ordering::SeqCst);
    let unsent = test.ns.submit(bash("default", "# CODE", json!({"stdin": "x".repeat(500_000)}))).await;
    test.ns.reaches(&unsent, Reason::Running).await;
    test.ns.pod_api().delete_collection(&DeleteParams::default(), &ListParams::default()).await.unwrap();
    let ends = (test.ns.finished(&running).await, test.ns.finished(&unsent).await);
    assert_eq!((&*ends.0.reason, &*ends.1.reason), ("SandboxLost", "StartFailed"), "{ends:#?}");
}

#[tokio::test]
async fn a_run_waits_while_the_api_server_does_not_know_the_controllers_rights() {
    let test = Fixture::start(&[]).await;
    let set_verbs = |verbs: &Value| {
        let patch = json!([{"op": "replace", "path": "/rules/0/verbs", "value": verbs}]);
        let line = format!("-n {PODS} patch role sandboxrun-controller --type json --patch-file /dev/stdin");
        kubectl(&line, &patch.to_string()).ok();
    };
    let verbs = kubectl(&format!("-n {PODS} get role sandboxrun-controller -o jsonpath={{.rules[0].verbs}}"), "").ok();
    set_verbs(&json!(["get", "list", "watch"]));
    let restore = Undo::new(move || set_verbs(&serde_json::from_str(&verbs).unwrap()));
    let may_create =
        format!("-n {PODS} auth can-i create pods --as system:serviceaccount:{SYSTEM}:sandboxrun-controller");
    eventually("the rights are gone", async || (kubectl(&may_create, "").code == Some(1)).then_some(())).await;

    let name = test.ns.submit(bash("default", "echo ran", json!({}))).await;
    test.ns.until(&name, |status| status.message.contains("cannot create resource")).await;
    drop(restore);
    assert_eq!(test.ns.finished(&name).await.stdout, "ran\n");
}

#[tokio::test]
async fn a_validator_that_cannot_start_blames_neither_the_schema_nor_the_result() {
    let test = Fixture::start(&[]).await;
    let spec = |code| bash("default", code, json!({"resultSchema": r#"{"type": "integer"}"#}));
    assert_eq!(test.ns.run(spec("echo 1 >result.json")).await.result, Some(json!(1)));
    assert_eq!(test.ns.run(spec("echo true >result.json")).await.reason, "InvalidResult");
    let vetted = test.ns.submit(spec("sleep 2; echo 1 >result.json")).await;
    test.ns.reaches(&vetted, Reason::Running).await;
    test.set_fault("no-validator", true);
    let ends = tokio::join!(test.ns.finished(&vetted), test.ns.run(spec("")));
    assert_eq!((&*ends.0.reason, ends.0.exit_code, &*ends.1.reason), ("ResultNotChecked", Some(0), "StartFailed"));
    assert!(ends.1.message.contains("could not run its validator"), "{}", ends.1.message);
}

#[tokio::test]
async fn a_schema_that_refers_to_a_valid_file_or_url_is_denied_and_neither_is_read() {
    let test = Fixture::start(&[]).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    std::fs::write(&file, "true").unwrap();
    server.set_nonblocking(true).unwrap();
    for reference in [format!("file://{}", file.path().display()), format!("http://{}/", server.local_addr().unwrap())]
    {
        let schema = json!({"$ref": reference}).to_string();
        let status = test.ns.run(bash("default", "echo 1 >result.json", json!({"resultSchema": schema}))).await;
        assert!(status.reason == "Denied" && status.message.contains("refers only to itself"), "{status:#?}");
    }
    assert!(server.accept().is_err(), "the validator connected");
}

#[tokio::test]
async fn a_panic_in_a_runs_task_ends_that_run_alone_and_is_logged_and_counted() {
    let test = Fixture::start(&[]).await;
    test.set_fault("panic", true);
    let name = test.ns.submit(bash("default", "", json!({}))).await;
    let status = test.ns.finished(&name).await;
    assert!(status.reason == "StartFailed" && status.message.contains("the controller failed"), "{status:#?}");
    test.metric_reaches("run_panics_total", 1).await;
    let logged = test.lines("log").into_iter().find(|line| line["message"] == "a task panicked").unwrap();
    assert_eq!(
        (&logged["span"]["namespace"], logged["span"]["run"].as_str()),
        (&json!(test.ns.namespace), Some(&*name))
    );
    test.set_fault("panic", false);
    assert_eq!(test.ns.run(bash("default", "", json!({}))).await.reason, "Completed");
}

#[tokio::test]
async fn a_panic_in_any_other_task_gives_up_the_lease_and_ends_the_process() {
    let mut test = Fixture::start(&[]).await;
    test.set_fault("panic", true);
    test.ns.policy(test.warm_pods(1).await).await;
    let status = eventually("the controller exits", async || test.exit_status()).await;
    assert_eq!(status.code(), Some(1));
    assert_ne!(sandboxrun_e2e::controller::holder(&test.ns.client).await.as_deref(), Some("test-0"));
}

#[tokio::test]
async fn an_image_whose_supervisor_is_another_build_gets_ours_and_only_its_first_pod_is_wasted() {
    let test = Fixture::start(&[]).await;
    let mut policies = Vec::new();
    for image in ["this-build", "another-build"] {
        let runtime = test.ns.runtime("bash", json!({"image": image, "hasSupervisor": true, "warmPods": 0})).await;
        policies.push(test.ns.policy(json!({"runtimes": [runtime]})).await);
    }
    let is_copied_in = async |policy: &str| {
        test.ns.submit(bash(policy, "sleep 60", json!({}))).await;
        let claimed = async || {
            let pods = test.ns.pods_of(policy).await;
            pods.into_iter()
                .find(|pod| pod.metadata.annotations.iter().flatten().any(|(key, _)| key.ends_with("/claim")))
        };
        let pod = eventually("a pod is claimed", claimed).await;
        pod.spec.unwrap().init_containers.is_some()
    };
    assert!(!is_copied_in(&policies[0]).await);

    // The supervisors of earlier releases name no build.
    *test.streams.forgery.lock().unwrap() = Some([r#""build":"#, r#""other":"#]);
    assert!(is_copied_in(&policies[1]).await);

    // The hello is true again, so only the controller's memory of the image can cause a copy.
    *test.streams.forgery.lock().unwrap() = None;
    let runtime =
        test.ns.runtime("bash", json!({"image": "another-build", "hasSupervisor": true, "warmPods": 0})).await;
    let later = test.ns.policy(json!({"runtimes": [runtime]})).await;
    assert!(is_copied_in(&later).await);
}
