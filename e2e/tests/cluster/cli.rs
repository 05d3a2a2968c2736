//! The command line, with an agent's rights.

use std::io::Write;

use sandboxrun_api::Reason;
use sandboxrun_e2e::{CliFixture, TestNamespace, eventually, kubectl, shell};
use serde_json::{Value, json};

async fn agent(ns: &TestNamespace) -> CliFixture {
    CliFixture::of_agent(ns, "agent", "use", &["default"]).await
}

#[tokio::test]
async fn the_exit_status_is_the_codes_with_distinct_ones_for_the_platform() {
    let ns = TestNamespace::new().await;
    let cli = agent(&ns).await;
    let exited = cli.sh(
        "echo 'import sys; print(sys.argv[1]); print(0, file=sys.stderr); sys.exit(3)' | kubectl sandbox run -- -x",
    );
    assert_eq!((exited.code, &*exited.stdout, &*exited.stderr), (Some(3), "-x\n", "0\n"));
    cli.sh("sandboxrun run --timeout 1 --command -- sleep 30").ends(124, "TimedOut");
    cli.sh("sandboxrun run --memory 999Gi -c ''").ends(126, "limits.memory 999Gi is above");
    cli.sh("sandboxrun run --policy gvisor -c ''").ends(125, "verb use");
    cli.sh("touch x.cob; sandboxrun run x.cob").ends(125, "no runtime for .cob; give --runtime with one of python");
    cli.sh("sandboxrun run absent.py").ends(125, "cannot read absent.py");
    cli.sh("sandboxrun run --context absent -c ''").ends(125, "--context");
    cli.sh("sandboxrun get absent").ends(125, r#"no run "absent""#);
    let installing =
        cli.sh("sandboxrun run -c 'import os; os._exit(os.system(\"python3 -m pip install --retries 0 x\") > 0)'");
    installing.ends(1, "spec.packages");
}

#[tokio::test]
async fn output_reaches_a_pipe_exact_and_a_terminal_escaped_and_a_named_run_runs_once() {
    let ns = TestNamespace::new().await;
    let cli = agent(&ns).await;
    cli.write("odd.sh", r"printf 'a\377\000\033]0;x\007\302\233'; cat");
    let line = "sandboxrun run odd.sh --name once --stdin odd.sh";
    cli.sh(&format!("{line} > piped")).ok();
    assert_eq!(cli.read("piped"), [&b"a\xff\0\x1b]0;x\x07\xc2\x9b"[..], &cli.read("odd.sh")].concat());
    let first = ns.runs.get("once").await.unwrap();

    let shown = cli.sh(&format!("script --quiet --return --command '{line}' /dev/null")).ok();
    assert!(shown.contains(r"a\xff\x00\x1b]0;x\x07\u{9b}printf") && !shown.contains('\x1b'), "{shown:?}");
    let again = cli.sh(&format!("{line} -o json")).json();
    assert_eq!(again["metadata"]["uid"], json!(first.metadata.uid));
    assert_eq!(again["spec"]["requester"], format!("system:serviceaccount:{}:agent", ns.namespace));
    cli.sh("sandboxrun run --name once -c other").ends(125, "exists with another spec");
    cli.sh("sandboxrun logs once | cmp - piped").ok();
    cli.sh("sandboxrun logs once > /dev/full").ends(125, "No space left");
    assert!(
        cli.sh("sandboxrun list").ok().lines().nth(1).unwrap().starts_with("once  bash     Succeeded  Completed  0")
    );
}

#[tokio::test]
async fn files_keep_their_names_and_bytes_and_none_lands_outside_the_folder() {
    let ns = TestNamespace::new().await;
    let cli = agent(&ns).await;
    let utf16: Vec<u8> = "\u{feff}prénom\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    cli.write("Q3 résumé.csv", b"pr\xe9nom;\x93a\x94\r\n");
    cli.write("data/wide/Q3 résumé.csv", &utf16);
    cli.write("copy.sh", "\u{feff}mkdir -p back door\r\ncp -r data Q3* back\r\necho x > door/x\r\n");
    cli.sh("mkdir out elsewhere; ln -s ../elsewhere out/door").ok();
    cli.sh("sandboxrun run copy.sh --name copy -f Q3* -f data --out out").ends(125, "symbolic link");
    assert_eq!(cli.read("out/back/Q3 résumé.csv"), cli.read("Q3 résumé.csv"));
    assert_eq!(cli.read("out/back/data/wide/Q3 résumé.csv"), utf16);
    assert!(!cli.path("elsewhere/x").exists());

    cli.sh("sandboxrun get copy --out again").ok();
    assert_eq!(cli.read("again/door/x"), b"x\n");
    cli.write("next.py", "\u{feff}print(open('door/x').read() + \"\"\"a\r\nb\"\"\")\r\n");
    assert_eq!(cli.sh("sandboxrun run next.py --from-run copy/door/x").ok(), "x\na\nb\n");
    cli.write("big", vec![b'a'; 600_000]);
    cli.sh(&format!("sandboxrun run -c '' -f big --policy {}", ns.policy(json!({})).await))
        .ends(125, "may take 512 KiB together");
}

#[tokio::test]
async fn logs_follow_a_run_that_goes_on_and_ctrl_c_cancels_it() {
    let ns = TestNamespace::new().await;
    let cli = agent(&ns).await;
    let run =
        cli.start("exec sandboxrun run --name slow --timeout 200 -c 'import time; print(\"early\"); time.sleep(200)'");
    ns.reaches("slow", Reason::Running).await;
    let mut logs = cli.start("sandboxrun logs -f slow");
    assert_eq!(CliFixture::read_until(&mut logs, "early"), "early\n");

    shell(&["kill", "-INT", &run.id().to_string()], "").ok();
    let run = CliFixture::wait(run);
    let logs = CliFixture::wait(logs);
    run.ends(130, "Cancelled");
    logs.ends(130, "Cancelled");
    assert_eq!((&*run.stdout, &*logs.stdout), ("early\n", ""));
    ns.pod_gone(&ns.finished("slow").await).await;
}

#[tokio::test]
async fn a_client_that_is_killed_leaves_no_pod() {
    let ns = TestNamespace::new().await;
    let cli = agent(&ns).await;
    let mut client = cli.start("exec sandboxrun run --name left --timeout 3 --command -- sleep 200");
    eventually("the run exists", async || ns.runs.get("left").await.ok()).await;
    client.kill().unwrap();
    client.wait().unwrap();
    ns.pod_gone(&ns.reaches("left", Reason::TimedOut).await).await;
}

#[tokio::test]
async fn a_batch_keeps_its_order_and_its_bound_and_goes_on_past_a_failure() {
    let ns = TestNamespace::new().await;
    let cli = agent(&ns).await;
    let timed = |id, seconds| json!({"id": id, "code": format!("import time; print(time.time()); time.sleep({seconds}); print(time.time())")});
    let lines = [timed("slow", 3), timed("a", 1), json!({"code": "", "runtime": "cobol"}), timed("b", 1)];
    cli.write("jobs.jsonl", lines.map(|line| line.to_string()).join("\r\n"));
    let batch = cli.sh("sandboxrun batch jobs.jsonl --jobs 2");
    let results: Vec<Value> = batch.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let brief: Vec<_> =
        results.iter().map(|result| json!([result["line"], result["id"], result["status"]["reason"]])).collect();
    assert_eq!(
        json!(brief),
        json!([[1, "slow", "Completed"], [2, "a", "Completed"], [3, null, "Denied"], [4, "b", "Completed"]])
    );
    assert_eq!((batch.code, &*batch.stderr), (Some(1), ""));
    let time = |at: usize, which| {
        results[at]["status"]["stdout"].as_str().unwrap().lines().nth(which).unwrap().parse::<f64>().unwrap()
    };
    assert!(time(3, 0) > time(0, 1).min(time(1, 1)), "a third run began while two were going");

    cli.sh(r#"printf '%s\n' '{"code": ""}' '{"cod": ""}' | sandboxrun batch"#)
        .ends(125, r#"line 2: a run has no field "cod""#);
    assert_eq!(cli.sh("sandboxrun list -o json").ok().lines().count(), 4);
}

#[tokio::test]
async fn approve_approves_exactly_the_run_that_it_showed_and_cancel_rejects() {
    let ns = TestNamespace::new().await;
    let policy = ns.policy(json!({"approval": {"required": true}})).await;
    let agent = CliFixture::of_agent(&ns, "agent", "use", &[&policy]).await;
    let approver = CliFixture::of_agent(&ns, "approver", "approve", &[&policy]).await;
    let submit = async |name: &str, code: &str| {
        agent.write("code.py", code);
        agent.sh(&format!("sandboxrun run code.py --policy {policy} --name {name} --detach")).ok();
        ns.reaches(name, Reason::AwaitingApproval).await;
    };
    submit("asked", "print('shown')  # \x1b[2K").await;
    approver.sh("echo n | sandboxrun approve asked").ends(125, "not approved");
    agent.sh("sandboxrun approve asked --yes").ends(125, "approve");

    let mut asking = approver.start("sandboxrun approve asked");
    assert!(CliFixture::read_until(&mut asking, "shown above").contains(r"1 | print('shown')  # \x1b[2K"));
    kubectl(&format!("-n {} delete sandboxrun asked", ns.namespace), "").ok();
    submit("asked", "print('swapped')").await;
    asking.stdin.take().unwrap().write_all(b"y\n").unwrap();
    CliFixture::wait(asking).ends(125, "was replaced");
    assert_eq!(ns.runs.get("asked").await.unwrap().spec.approved_by, None);

    approver.sh("echo y | sandboxrun approve asked").ok();
    assert_eq!(ns.finished("asked").await.stdout, "swapped\n");
    submit("refused", "print('never')").await;
    assert_eq!(
        approver.sh("sandboxrun cancel refused asked").ok(),
        "refused cancelled\nasked had already ended as Completed\n"
    );
    assert_eq!(ns.reaches("refused", Reason::Cancelled).await.sandbox, None);
}

#[tokio::test]
async fn runtimes_gives_each_runtime_its_own_packages_and_the_limits_in_force() {
    let ns = TestNamespace::new().await;
    let entry =
        json!({"name": "tiny", "version": "1.0", "wheel": "tiny-1.0-py3-none-any.whl", "sha256": "0".repeat(64)});
    let packages = json!({"mirror": "http://192.0.2.27/simple", "catalogue": [entry]});
    let policy = ns.policy(json!({"packages": packages, "limits": {"max": {"memory": "512Mi"}}})).await;
    let cli = agent(&ns).await;
    let offer = cli.sh(&format!("sandboxrun runtimes --policy {policy} -o json")).json();
    let packages_of = |name| {
        &offer["runtimes"].as_array().unwrap().iter().find(|runtime| runtime["name"] == name).unwrap()["packages"]
    };
    assert_eq!(
        (packages_of("python"), packages_of("bash")),
        (&json!([{"name": "tiny", "version": "1.0"}]), &json!([]))
    );
    assert_eq!(offer["defaultLimits"]["memory"], "512Mi");
    assert!(cli.sh("sandboxrun runtimes").ok().contains("Network modes: None, Loopback"));
    assert_eq!(cli.sh(". <(sandboxrun completions bash); complete -p sandboxrun | wc -l").ok(), "1\n");
}

#[tokio::test]
async fn approve_refuses_code_that_would_not_run_as_it_is_shown() {
    let ns = TestNamespace::new().await;
    let policy = ns.policy(json!({"approval": {"required": true}})).await;
    let agent = CliFixture::of_agent(&ns, "agent", "use", &[&policy]).await;
    let approver = CliFixture::of_administrator(&ns);
    agent.write("sum.py", "# coding: utf-7\n# sum +AAo-print(1)\n");
    agent.sh(&format!("sandboxrun run sum.py --policy {policy} --name sum --detach")).ok();
    ns.reaches("sum", sandboxrun_api::Reason::AwaitingApproval).await;
    approver.sh("sandboxrun approve sum --yes").ends(125, "not approved");
    assert!(approver.sh("sandboxrun approve sum --yes --allow-unreadable").ok().contains("UNREADABLE: code names"));
    assert_eq!(ns.finished("sum").await.stdout, "1\n");
}
