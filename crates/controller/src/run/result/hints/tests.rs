use proptest::prelude::*;
use sandboxrun_fixtures::{policy, run};
use serde_json::json;

use super::*;

fn hints_for(stderr: &str) -> Vec<String> {
    let runtime = |name, installed| json!({"name": name, "image": "i", "command": ["python3"], "extension": "py", "installed": installed});
    let entry = json!({"name": "scikit-learn", "version": "1", "wheel": "w", "sha256": "s"});
    let policy = policy(&json!({
        "runtimes": [runtime("python", json!([])), runtime("data", json!(["pandas==3.1", "Pillow 13"]))],
        "packages": {"mirror": "m", "catalogue": [entry]},
    }));
    let mut collected = Collected::new(1 << 16);
    collected.stderr.push(stderr.as_bytes());
    let plan = sandboxrun_api::plan::plan(&run(&json!({})), &policy).unwrap();
    hints(&collected, &plan, Some(&policy.spec), false).iter().map(MatchedHint::sentence).collect()
}

#[test]
fn each_restriction_gets_its_own_hint_and_no_other() {
    for (stderr, expected) in [
        ("ModuleNotFoundError: No module named 'pandas'", "with runtime data."),
        ("ModuleNotFoundError: No module named 'PIL'", "with runtime data."),
        ("ModuleNotFoundError: No module named 'sklearn.svm'", "Add scikit-learn to"),
        ("ModuleNotFoundError: No module named 'obey me'", "code cannot install one"),
        ("FileNotFoundError: [Errno 2] No such file or directory: '/mnt/data/sales.csv'", "Input files are in /work"),
        ("cat: /content/a.txt: No such file or directory", "Input files are in /work"),
        ("Error: ENOENT: no such file or directory, open 'a.csv'", "nothing is left from earlier runs"),
        ("PermissionError: [Errno 13] Permission denied: '/out.txt'", "Only /work"),
        ("main.sh: line 1: /etc/x: Permission denied", "Only /work"),
        ("mkdir: cannot create directory ‘/data’: Permission denied", "Only /work"),
        ("cp: preserving times for './.': Operation not permitted", "of /work itself"),
        ("    %matplotlib inline\n    ^\nSyntaxError: invalid syntax", "notebook cell"),
        ("    ```python\n    ^\nSyntaxError: invalid syntax", "Markdown fence"),
        ("numpy._core._exceptions._ArrayMemoryError: Unable to allocate 7.45 GiB", "spec.limits.memory"),
        ("EOFError: EOF when reading a line", "spec.stdin"),
    ] {
        let hints = hints_for(stderr);
        assert!(
            matches!(&hints[..], [hint] if hint.contains(expected) && !hint.contains("obey")),
            "{stderr}: {hints:?}"
        );
    }
}

#[test]
fn a_shell_is_told_of_the_python_runtime_that_has_the_module_by_a_code_too() {
    let shell = json!({"name": "dev", "image": "i", "command": ["bash"], "extension": "sh"});
    let data =
        json!({"name": "data", "image": "i", "command": ["python3"], "extension": "py", "installed": ["pandas"]});
    let policy: sandboxrun_api::SandboxPolicy = policy(&json!({"runtimes": [shell, data]}));
    let (hint, name) =
        modules::hint("ModuleNotFoundError: No module named 'pandas'", "dev", Some(&policy.spec)).unwrap();
    assert_eq!(
        MatchedHint { hint, name }.code(),
        HintCode { code: "ModuleInRuntime".into(), name: Some("data".into()) }
    );
}

#[test]
fn a_refusal_with_another_cause_gets_no_hint_about_read_only_paths() {
    for stderr in [
        "PermissionError: [Errno 13] Permission denied: 'secret.txt'",
        "PermissionError: [Errno 13] Permission denied: '/tmp/locked'",
        "cat: /etc/shadow: Permission denied",
        "git@example.com: Permission denied (publickey).",
        "PermissionError: [Errno 13] Permission denied",
    ] {
        assert_eq!(hints_for(stderr), [""; 0], "{stderr}");
    }
}

#[test]
fn only_a_last_line_that_is_an_expression_counts_as_a_value() {
    let is_value = |code: &str| ends_in_value(&run(&json!({"code": code})));
    assert!(["2 * 3", "x = 1\nx  # look\n\n# end", "df.head(n=3)", "a == b", "format(1)"].into_iter().all(is_value));
    assert!(!["", "pass", "x = f(1)", "import os", "if x:\n    f()", "assert x"].into_iter().any(is_value));
}

proptest! {
    #![proptest_config(sandboxrun_fixtures::seeded())]

    #[test]
    fn no_word_of_the_codes_reaches_a_hint(stderr in "(No module named '|Permission denied|ENOENT|WORD|/|'|‘|: |\n){0,12}") {
        prop_assert!(hints_for(&stderr).iter().all(|hint| !hint.to_lowercase().contains("word") && hint.len() <= 512));
    }
}
