//! The Python glue: a preloaded interpreter behaves as a new one, and figures and exceptions come back.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::join_all;
use sandboxrun_api::{CodeError, OutputFile, RunStatus};
use sandboxrun_e2e::{TestNamespace, merged};
use serde_json::{Value, json};

/// A policy with one warm pod, whose interpreter has these modules.
async fn preloading(ns: &TestNamespace, runtime: &str, modules: &[&str]) -> String {
    let runtime = ns.runtime(runtime, json!({"name": "python", "warmPods": 1, "preload": modules})).await;
    ns.policy(json!({"runtimes": [runtime]})).await
}

async fn run_warm(ns: &TestNamespace, policy: &str, spec: Value) -> RunStatus {
    ns.warmed(policy).await;
    let status = ns.run(merged(json!({"policyName": policy, "limits": {"timeoutSeconds": 100}}), &spec)).await;
    assert!(status.sandbox.as_ref().is_some_and(|sandbox| sandbox.warm), "{status:#?}");
    status
}

fn file<'a>(status: &'a RunStatus, path: &str) -> &'a OutputFile {
    status.files.iter().find(|file| file.path == path).unwrap_or_else(|| panic!("no {path} in {status:#?}"))
}

fn bytes(file: &OutputFile) -> Vec<u8> {
    BASE64_STANDARD.decode(file.base64.as_ref().unwrap()).unwrap()
}

#[tokio::test]
async fn a_script_sees_no_difference_between_a_preloaded_a_new_and_a_plain_interpreter() {
    let ns = TestNamespace::new().await;
    let policy = preloading(&ns, "python-data", &["numpy.random", "pandas"]).await;
    let code = include_str!("scripts/interpreter.py");
    let spec = json!({"code": code, "args": ["é $HOME", ""], "stdin": "input"});
    let cold = |change| {
        ns.run(merged(
            merged(spec.clone(), &json!({"policyName": policy, "limits": {"memory": "900Mi", "timeoutSeconds": 100}})),
            &change,
        ))
    };

    let preloaded = [run_warm(&ns, &policy, spec.clone()).await, run_warm(&ns, &policy, spec.clone()).await];
    let (new, plain) = tokio::join!(cold(json!({})), cold(json!({"args": ["--plain", "é $HOME", ""]})));

    let ending = "spawn [2, 4]\nthread outlived main\nexit function\nfinalised, with globals intact: /\n";
    assert!(plain.stdout.ends_with(ending) && plain.stderr.ends_with("LookupError: the end\n"), "{plain:#?}");
    for (status, was_preloaded) in [(&preloaded[0], "True\n"), (&preloaded[1], "True\n"), (&new, "False\n")] {
        assert_eq!(file(status, "preloaded.txt").text.as_deref(), Some(was_preloaded));
        assert_eq!((&status.stdout, &status.stderr, status.exit_code), (&plain.stdout, &plain.stderr, Some(1)));
        assert_eq!(file(status, "unclosed.txt").text.as_deref(), Some("flushed at exit"));
        assert_eq!(file(status, "held.gz").size, file(&plain, "held.gz").size);
    }
    assert_ne!(file(&preloaded[0], "random.txt").text, file(&preloaded[1], "random.txt").text);
}

#[tokio::test]
async fn a_run_that_a_prepared_interpreter_would_get_wrong_has_a_new_one_in_its_warm_pod() {
    let ns = TestNamespace::new().await;
    let policy = preloading(&ns, "python", &["csv"]).await;
    let code = "import sys; print('csv' in sys.modules, sys.flags.optimize); import csv, main; print(csv.__name__)";
    let code = format!("if __name__ == '__main__':\n    {code}");
    let cases = [
        (json!({}), "True 0\ncsv\n"),
        (json!({"env": {"PYTHONOPTIMIZE": "1"}}), "False 1\ncsv\n"),
        (json!({"files": [{"path": "csv.py", "text": "__name__ = 'mine'"}]}), "False 0\nmine\n"),
        (json!({"files": [{"path": "main.py", "text": "print('the input')"}]}), "False 0\nthe input\ncsv\n"),
    ];
    for (change, expected) in cases {
        let status = run_warm(&ns, &policy, merged(json!({"code": code}), &change)).await;
        assert_eq!((status.stdout.as_str(), status.files.len()), (expected, 0), "{change}: {status:#?}");
    }
}

#[tokio::test]
async fn figures_that_are_shown_or_left_open_come_back_in_order_and_once() {
    let ns = TestNamespace::new().await;
    let policy = preloading(&ns, "python-data", &["matplotlib.pyplot"]).await;
    let spec = json!({"code": include_str!("scripts/figures.py")});
    let preloaded = run_warm(&ns, &policy, spec.clone()).await;
    let new = run_warm(&ns, &policy, merged(spec, &json!({"env": {"ANY": "thing"}}))).await;
    for status in [preloaded, new] {
        assert_eq!((status.reason.as_str(), status.stderr.as_str()), ("Completed", ""));
        let names: Vec<_> = status.files.iter().map(|file| file.path.as_str()).collect();
        assert_eq!(names, ["draft.png", "figure-1.png", "figure-2.png", "figure-3.png", "figure-4.png", "own.png"]);
        // A PNG's width follows its signature and the head of its first chunk.
        let width = |file| u32::from_be_bytes(bytes(file)[16..20].try_into().unwrap());
        let widths: Vec<_> = status.files[1..5].iter().map(width).collect();
        assert!(widths.is_sorted_by(|narrow, wide| narrow < wide), "{widths:?}");
    }
}

#[tokio::test]
async fn an_uncaught_exception_is_reported_with_the_scripts_own_line() {
    let ns = TestNamespace::new().await;
    let fill = "with open('/tmp/x', 'wb') as file:\n  for _ in range(9): file.write(bytes(1 << 20))";
    let cases = [
        ("import json\ndef load():\n  json.loads('')\nload()", Some(("JSONDecodeError", "Expecting value", 3))),
        ("print('never')\nx = (", Some(("SyntaxError", "'(' was never closed", 2))),
        ("raise ValueError('é\\ud800' * 9999)", Some(("ValueError", "é?é?", 1))),
        (fill, Some(("OSError", "[Errno 28]", 2))),
        ("import sys; sys.exit('not an exception')", None),
    ];
    join_all(cases.map(async |(code, expected)| {
        let status = ns.run(json!({"code": code, "limits": {"scratchSize": "8Mi"}})).await;
        assert_eq!((status.exit_code, status.error.is_some()), (Some(1), expected.is_some()), "{status:#?}");
        if let (Some(CodeError { kind, message, line }), Some(expected)) = (&status.error, expected) {
            assert!(kind == expected.0 && message.starts_with(expected.1) && *line == Some(expected.2), "{status:#?}");
        }
    }))
    .await;
}
