//! Ordinary programs still work under the sandbox's restrictions.

use futures::future::join_all;
use sandboxrun_e2e::{TestNamespace, merged};
use serde_json::{Value, json};

async fn prints_under_every_kernel(spec: Value, expected: &str) {
    let ns = TestNamespace::new().await;
    join_all(TestNamespace::kernels().iter().map(async |policy| {
        let status = ns.run(merged(json!({"policyName": policy, "limits": {"timeoutSeconds": 100}}), &spec)).await;
        let seen = (status.reason.as_str(), status.stdout.as_str(), status.stderr.as_str());
        assert_eq!(seen, ("Completed", expected, ""), "under {policy}: {status:#?}");
    }))
    .await;
}

#[tokio::test]
async fn python_has_processes_threads_asyncio_sqlite_and_temporary_files() {
    let checks = "identity\nsubprocesses\npools\nthreads\nevent_loop\ndatabase\nfiles\nterminal\nsocket_pairs\n";
    prints_under_every_kernel(json!({"code": include_str!("scripts/ordinary.py")}), checks).await;
}

#[tokio::test]
async fn node_finds_a_sibling_module_and_has_workers_and_children() {
    let code = "
        const {Worker} = require('worker_threads');
        const answer = require('child_process').execSync(`echo ${require('./answer')}`).toString().trim();
        require('fs').promises.writeFile('/tmp/x', answer).then(() => new Worker(
            `console.log(require('fs').readFileSync('/tmp/x', 'utf8'))`, {eval: true}));";
    let files = json!([{"path": "answer.js", "text": "module.exports = 42"}]);
    prints_under_every_kernel(json!({"runtime": "node", "code": code, "files": files}), "42\n").await;
}

#[tokio::test]
async fn c_is_compiled_and_run_from_scratch() {
    let code = "#include <stdio.h>\nint main(int n, char **args) { return puts(args[n - 1]) < 0; }";
    prints_under_every_kernel(json!({"runtime": "c", "code": code, "args": ["42"]}), "42\n").await;
}

#[tokio::test]
async fn pytest_reaches_its_localhost_fixture_in_mode_loopback() {
    let ns = TestNamespace::new().await;
    join_all(TestNamespace::kernels().iter().map(async |policy| {
        let code = include_str!("scripts/localhost_fixture.py");
        let spec = json!({"policyName": policy, "code": code, "network": {"mode": "Loopback"}});
        let status = ns.run(merged(spec, &json!({"limits": {"timeoutSeconds": 100}}))).await;
        assert!(status.stdout.contains("1 failed, 1 passed"), "{status:#?}");
        assert_eq!((status.exit_code, status.error, status.files), (Some(1), None, vec![]));
    }))
    .await;
}
