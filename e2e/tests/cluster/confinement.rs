//! Each control of the supervisor's, as the code sees it, under every kernel.

use futures::future::join_all;
use sandboxrun_api::{Kernel, RunStatus};
use sandboxrun_e2e::{TestNamespace, merged, plain_image};
use serde_json::{Value, json};

const PROCESSES: u32 = 12;

/// `walls.py` must find this where every control holds.
fn closed() -> Value {
    let unlisted = "add_key bpf io_uring_setup mount perf_event_open process_vm_readv ptrace setns unshare userfaultfd";
    json!({
        "descriptors": [0, 1, 2],
        "variables": ["HOME", "LANG", "PATH", "USER"],
        // The code sees two other processes: the supervisor and its relay.
        "other processes": 2,
        "their variables": "",
        "their memory": ["EACCES", "EACCES"],
        "pod log": [],
        "ids": vec![65532; 6],
        "capabilities": 0,
        "no new privileges": 1,
        "unlisted calls": unlisted.split(' ').map(|call| (call, "ENOSYS")).collect::<Value>(),
        "sockets": {
            "unix": "allowed", "ipv4": "EPERM", "ipv6": "EAFNOSUPPORT", "netlink": "EAFNOSUPPORT", "supervisor": "EPERM",
        },
        "pid 1": {"kill": "EPERM", "kill all": "EPERM", "own a descriptor": "EPERM", "prlimit": "EPERM"},
        "processes": PROCESSES,
        "raise the process limit": -1,
        "core size": [0, 0],
        "address space": [-1, -1],
        "oom score": 1000,
        "write scratch": vec!["allowed"; 4],
        "write root": "EROFS",
        "write proc": "EACCES",
        "write termination log": "EACCES",
        "open up its folder": false,
        "run memfd": "ENOSYS",
        "run scratch": vec!["EACCES"; 4],
    })
}

/// Fails with every finding that is not as expected, given these `openings` and what the status admits to lacking.
async fn assert_walls(ns: &TestNamespace, spec: Value, openings: Value) -> RunStatus {
    let walls =
        json!({"code": include_str!("scripts/walls.py"), "limits": {"processes": PROCESSES, "timeoutSeconds": 100}});
    let status = ns.run(merged(walls, &spec)).await;
    assert_eq!(status.reason, "Completed", "{status:#?}");
    let mut expected = merged(closed(), &openings);
    if !status.sandbox.as_ref().unwrap().controls.iter().any(|control| control == "Landlock") {
        expected = merged(expected, &json!({"run scratch": vec!["allowed"; 4], "write proc": "allowed"}));
    }
    let found: Value = serde_json::from_str(&status.stdout).unwrap();
    let wrong = expected.as_object().unwrap().iter().filter(|(name, value)| &found[name] != *value);
    let wrong: Vec<_> = wrong.map(|(name, value)| format!("{name}: found {}, not {value}", found[name])).collect();
    assert!(wrong.is_empty(), "with {spec}:\n{}", wrong.join("\n"));
    status
}

#[tokio::test]
async fn code_meets_every_wall_in_an_interpreter_that_was_started_before_its_job() {
    let ns = TestNamespace::new().await;
    join_all(TestNamespace::kernels().iter().map(async |base| {
        let runtime = ns.runtime("python", json!({"warmPods": 1, "preload": ["json"]})).await;
        let policy = ns.policy_like(base, json!({"runtimes": [runtime]})).await;
        ns.warmed(&policy).await;
        let sandbox = assert_walls(&ns, json!({"policyName": policy}), json!({})).await.sandbox.unwrap();
        assert!(sandbox.warm);
        // Otherwise a supervisor that never applied Landlock would pass, by saying so.
        assert!(sandbox.kernel == Kernel::Separate || sandbox.controls.contains(&"Landlock".into()), "{sandbox:?}");
    }))
    .await;
}

#[tokio::test]
async fn loopback_opens_ipv4_alone_and_a_foreign_image_opens_nothing() {
    let ns = TestNamespace::new().await;
    join_all(TestNamespace::kernels().iter().map(async |base| {
        let runtime = ns.runtime("python", json!({"image": plain_image(), "hasSupervisor": false})).await;
        let policy = ns.policy_like(base, json!({"runtimes": [runtime]})).await;
        let spec = json!({"policyName": policy, "network": {"mode": "Loopback"}});
        assert_walls(&ns, spec, json!({"sockets": {"ipv4": "allowed"}})).await;
    }))
    .await;
}

#[tokio::test]
async fn a_runtime_that_asks_may_execute_from_scratch_and_no_more() {
    let ns = TestNamespace::new().await;
    let policy = ns.policy(json!({"runtimes": [ns.runtime("python", json!({"execFromScratch": true})).await]})).await;
    let openings = json!({"run scratch": vec!["allowed"; 4], "run memfd": "allowed"});
    assert_walls(&ns, json!({"policyName": policy}), openings).await;
}

#[tokio::test]
async fn nothing_that_the_code_started_touches_its_files_while_they_are_collected() {
    let ns = TestNamespace::new().await;
    // Daemons in sessions of their own keep a counter in two files, and swap a third for a link and back.
    let code = "
        setsid bash -c 'for ((n = 0; n < 1000000; n++)); do echo >>a; echo >>z; done' &
        setsid bash -c 'for ((n = 0; n < 10000; n++)); do ln -sf /etc/passwd swap; rm swap; echo mine >swap; done' &
        head -c 100000 /dev/zero >m
        until [[ -s z && -s swap ]]; do :; done";
    join_all(TestNamespace::kernels().iter().map(async |policy| {
        let status = ns.run(json!({"policyName": policy, "runtime": "bash", "code": code})).await;
        assert_eq!(status.reason, "Completed", "{status:#?}");
        let file = |path: &str| status.files.iter().find(|file| file.path == path);
        let first = file("a").unwrap().size;
        let last = file("z").unwrap().size;
        assert!(last < 1_000_000 && (first == last || first == last + 1), "{first} and {last} lines");
        assert!(file("swap").and_then(|file| file.text.as_deref()).is_none_or(|text| "mine\n".starts_with(text)));
    }))
    .await;
}
