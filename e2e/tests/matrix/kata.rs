//! A run's limits mean under Kata what they mean elsewhere. `e2e/matrix kata` runs these, with Kata as the policy `default`.

use sandboxrun_api::{Control, RunStatus};
use sandboxrun_e2e::{TestNamespace, slowness};
use serde_json::{Value, json};

/// The supervisor, its relay and Python take at most this much of the memory limit.
const OWN_MIB: u64 = 32;

async fn run(spec: Value) -> RunStatus {
    let status = TestNamespace::new().await.run(spec).await;
    let sandbox = status.sandbox.as_ref().unwrap_or_else(|| panic!("{status:#?}"));
    assert!(sandbox.controls.contains(&Control::SeparateKernel.to_string()), "run e2e/matrix kata: {sandbox:?}");
    status
}

fn last_number(status: &RunStatus) -> u64 {
    let line = status.stdout.lines().last().unwrap_or_else(|| panic!("{status:#?}"));
    line.parse().unwrap()
}

#[tokio::test]
async fn code_gets_about_its_memory_limit_and_then_is_out_of_memory() {
    let code = "hoard = []\nfor taken in range(1, 2049):\n    hoard.append(b'x' * (1 << 20))\n    print(taken)";
    for limit_mib in [32, 256, 1024] {
        let status = run(json!({"code": code, "limits": {"memory": format!("{limit_mib}Mi")}})).await;
        assert_eq!(status.reason, "OutOfMemory", "{}", status.message);

        let taken_mib = last_number(&status);
        println!("Python took {taken_mib} MiB of {limit_mib}Mi");
        assert!((limit_mib - OWN_MIB..limit_mib).contains(&taken_mib), "{taken_mib} MiB of {limit_mib}Mi");
    }
}

#[tokio::test]
async fn code_can_fill_its_scratch_and_its_memory_at_once_and_then_has_no_space() {
    // The first file passes through the guest's page cache, which the hoard then has to displace.
    let code = "
import errno, os, sys
def fill():
    with open('/work/large', 'wb', 0) as file:
        try:
            for _ in range(2048):
                file.write(b'x' * (1 << 20))
        except OSError as error:
            assert error.errno == errno.ENOSPC
fill()
hoard = [b'x' * (1 << 20) for _ in range(int(sys.argv[1]))]
fill()
print(os.path.getsize('/work/large') >> 20)";
    for (memory_mib, scratch_mib) in [(1024, 256), (256, 256), (128, 1024)] {
        let limits = json!({"memory": format!("{memory_mib}Mi"), "scratchSize": format!("{scratch_mib}Mi")});
        let hoard_mib = (memory_mib - OWN_MIB).to_string();
        let status = run(json!({"code": code, "args": [hoard_mib], "outputs": [], "limits": limits})).await;
        assert_eq!(status.reason, "Completed", "{limits}: {status:#?}");
        assert_eq!(last_number(&status), scratch_mib - 1, "{limits}");
    }
}

#[tokio::test]
async fn code_that_asks_at_once_for_more_than_the_guest_has_is_told_of_its_limit() {
    let status = run(json!({"code": "b'x' * (1 << 30)", "limits": {"memory": "128Mi"}})).await;
    assert!(status.hints.concat().contains("raise spec.limits.memory"), "{status:#?}");
}

#[tokio::test]
async fn dev_shm_is_bounded_by_the_memory_limit_and_not_by_the_scratch_size() {
    let code = "head -c 100M /dev/zero >/dev/shm/a && echo fits && head -c 60M /dev/zero >/dev/shm/b";
    let status =
        run(json!({"runtime": "bash", "code": code, "limits": {"memory": "128Mi", "scratchSize": "16Mi"}})).await;
    assert_eq!(status.reason, "OutOfMemory", "{status:#?}");
    assert_eq!(status.stdout, "fits\n");
}

#[tokio::test]
async fn more_files_than_the_node_has_memory_for_are_out_of_memory() {
    let code = "import os\nfor n in range(1, 200_000):\n    os.mknod(f'/tmp/{n}')\n    n % 1000 or print(n)";
    let limits = json!({"scratchSize": "1Mi", "timeoutSeconds": 600 * slowness()});
    let status = run(json!({"code": code, "limits": limits})).await;
    assert_eq!(status.reason, "OutOfMemory", "{status:#?}");
    assert!((40_000..60_000).contains(&last_number(&status)), "{}", status.stdout);
}
