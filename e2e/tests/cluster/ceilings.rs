//! Guarantee 6: code that reaches a limit ends with the right reason, and its neighbour finishes as usual.

use futures::future::join_all;
use sandboxrun_api::{Control, Kernel, RunStatus};
use sandboxrun_e2e::{TestNamespace, merged, slowness};
use serde_json::{Value, json};

/// Runs `spec` under each kernel, beside a run that needs processes, memory and scratch of its own.
async fn pressed(spec: Value) -> Vec<RunStatus> {
    let ns = TestNamespace::new().await;
    let neighbour = json!({"runtime": "bash", "code": "for n in {1..20}; do sleep 1 & done; head -c 9M /dev/zero >/tmp/f; wait; echo fine"});
    let mut ends = Vec::new();
    for policy in TestNamespace::kernels() {
        let run = |spec: &Value| ns.run(merged(json!({"policyName": policy}), spec));
        let (status, neighbour) = tokio::join!(run(&spec), run(&neighbour));
        assert_eq!((&*neighbour.reason, &*neighbour.stdout, &*neighbour.stderr), ("Completed", "fine\n", ""));
        ends.push(status);
    }
    join_all(ends.iter().map(|status| ns.pod_gone(status))).await;
    ends
}

#[tokio::test]
async fn a_busy_loop_with_endless_output_ends_by_its_timeout_and_is_flagged() {
    let code = "trap '' TERM INT; printf %099999d; (while :; do :; done) & yes";
    for status in pressed(json!({"runtime": "bash", "code": code, "limits": {"timeoutSeconds": 6, "cpu": "500m", "memory": "128Mi", "outputSize": "4Ki"}})).await {
        assert_eq!((&*status.reason, &status.truncated[..]), ("TimedOut", &["stdout".to_owned()][..]), "{status:#?}");
        assert!(status.stdout.len() <= 4096 && status.stdout_bytes > Some(1 << 16));
    }
}

#[tokio::test]
async fn a_memory_hog_is_out_of_memory_and_keeps_its_line() {
    let code = "print('before')\nhoard = [b'x' * (8 << 20) for _ in range(128)]\nprint('survived')";
    for status in pressed(json!({"code": code, "limits": {"memory": "192Mi"}})).await {
        assert_eq!((&*status.reason, &*status.stdout), ("OutOfMemory", "before\n"), "{status:#?}");
    }
}

#[tokio::test]
async fn a_fork_loop_stops_at_its_own_limit() {
    let code = "
import os, time
for forks in range(200):
    try:
        if os.fork() == 0:
            time.sleep(60)
            os._exit(0)
    except BlockingIOError:
        print(forks)
        time.sleep(2)
        raise
";
    for status in pressed(json!({"code": code, "limits": {"processes": 16}})).await {
        assert_eq!((&*status.reason, &*status.stdout), ("NonZeroExit", "15\n"), "{status:#?}");
        assert!(status.hints[0].contains("limits.processes"));
    }
}

#[tokio::test]
async fn scratch_fills_at_its_size_across_its_folders() {
    let code = "head -c 5M /dev/zero >/tmp/a && head -c 5M /dev/zero >~/b && head -c 9M /dev/zero >c";
    let ends =
        pressed(json!({"runtime": "bash", "code": code, "outputs": [], "limits": {"scratchSize": "16Mi"}})).await;
    for status in ends {
        let sandbox = status.sandbox.as_ref().unwrap();
        let claimed = sandbox.controls.contains(&Control::ScratchSize.to_string());
        // Neither gVisor nor Kata keeps the size for /dev/shm, so neither claims it.
        assert!(claimed || sandbox.kernel == Kernel::Separate, "{sandbox:?}");
        assert_eq!(status.reason, "NonZeroExit", "{status:#?}");
        assert!(status.stderr.contains("No space left") && status.hints[0].contains("scratchSize"));
    }
}

#[tokio::test]
async fn a_million_empty_files_end_the_run_and_nothing_else() {
    let code = "import os\nfor n in range(1_000_000):\n    os.close(os.open(str(n), os.O_CREAT))";
    for status in pressed(json!({"code": code, "limits": {"memory": "96Mi", "timeoutSeconds": 25 * slowness()}})).await
    {
        // gVisor makes files so slowly that time runs out first.
        let slow = status.reason == "TimedOut" && status.sandbox.as_ref().unwrap().kernel == Kernel::Separate;
        let no_inodes = status.reason == "NonZeroExit" && status.stderr.contains("No space left");
        assert!(status.reason == "OutOfMemory" || no_inodes || slow, "{}", status.message);
        assert!(status.truncated.contains(&"files".to_owned()));
    }
}

#[tokio::test]
async fn signalling_the_supervisor_has_no_effect_or_fails_the_run_and_never_reruns_it() {
    let ns = TestNamespace::new().await;
    for policy in TestNamespace::kernels() {
        let code = "echo once; kill -STOP 1; kill -9 1; kill -9 -1; echo after";
        let status = ns
            .run(json!({"policyName": policy, "runtime": "bash", "code": code, "limits": {"timeoutSeconds": 5 * slowness()}}))
            .await;
        let unharmed = status.reason == "Completed" && status.stdout == "once\nafter\n";
        let failed = matches!(&*status.reason, "TimedOut" | "SandboxLost") && "once\n".starts_with(&status.stdout);
        assert!(unharmed || failed, "{status:#?}");
    }
}
