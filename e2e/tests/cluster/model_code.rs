//! Code as models write it gets the right result, or a hint that says how to avoid the sandbox's restriction.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, stream};
use sandboxrun_api::RunStatus;
use sandboxrun_e2e::{CliFixture, TestNamespace, merged};
use serde_json::{Value, json};

/// Runs `spec` under each kernel with no bucket, and checks that it completes with nothing on standard error.
async fn clean_runs(spec: Value) -> Vec<RunStatus> {
    let ns = TestNamespace::new().await;
    let mut ends = Vec::new();
    for kernel in TestNamespace::kernels() {
        let policy = ns.policy_like(&kernel, json!({})).await;
        let status = ns.run(merged(json!({"policyName": policy, "limits": {"timeoutSeconds": 110}}), &spec)).await;
        assert_eq!(
            (&*status.reason, &*status.stderr, &status.hints[..]),
            ("Completed", "", &[][..]),
            "{}",
            status.stdout
        );
        ends.push(status);
    }
    ends
}

fn paths(status: &RunStatus) -> Vec<&str> {
    status.files.iter().map(|file| &*file.path).collect()
}

#[tokio::test]
async fn a_shell_script_has_time_zones_locales_and_the_small_tools() {
    for status in clean_runs(json!({"runtime": "bash", "code": include_str!("scripts/tools.sh"), "outputs": []})).await
    {
        let expected = "21:00 JST\n08:00 EDT\n17:30 IST\nJuli\n1,234,567\n2\nASCII text\n610a\na  b\nb\nb\nb\nb\n";
        assert_eq!(status.stdout, expected);
    }
}

#[tokio::test]
async fn pandas_has_what_its_methods_import_and_charts_have_the_main_scripts() {
    let spec = json!({"runtime": "python-data", "code": include_str!("scripts/data.py"), "outputs": []});
    for status in clean_runs(spec).await {
        assert_eq!(
            status.stdout,
            "|    |   a |\n|---:|----:|\n|  0 |   1 |\n2024-07-01 08:00:00-04:00\n1.234,50\nTrue\n"
        );
    }
}

#[tokio::test]
async fn whatever_is_shown_comes_back_as_a_file() {
    let code = "import PIL.Image, plotly.express, plotly.io, seaborn, matplotlib.pyplot as plt
PIL.Image.new('RGB', (9, 9)).show()
PIL.Image.new('CMYK', (9, 9)).show('title')
figure = plotly.express.bar(x=['marker'], y=[1])
figure.show()
plotly.io.show(figure.to_dict(), renderer='browser')
seaborn.barplot(x=['a'], y=[1])
plt.show()";
    for status in clean_runs(json!({"runtime": "python-data", "code": code})).await {
        assert_eq!(paths(&status), ["figure-1.png", "figure-2.png", "figure-3.html", "figure-4.html", "figure-5.png"]);
        assert_eq!(status.files[1].media_type.as_deref(), Some("image/png"));
        assert!(status.files[2].text.as_ref().unwrap().contains(r#""x":["marker"]"#) && status.stdout.is_empty());
    }
}

#[tokio::test]
async fn a_picture_that_is_too_large_comes_back_as_a_marked_preview() {
    let code = "import numpy, matplotlib.pyplot as plt
plt.scatter(*numpy.random.rand(2, 20000), c=numpy.random.rand(20000), s=6, alpha=0.5)
plt.savefig('scatter.png', dpi=300)
open('forged.png', 'wb').write(open('scatter.png', 'rb').read()[:100] + bytes(2_000_000))";
    for status in clean_runs(json!({"runtime": "python-data", "code": code})).await {
        assert_eq!(paths(&status), ["forged.png", "scatter.png", "scatter.png.preview.jpg"]);
        let [_, original, preview] = &status.files[..] else { unreachable!() };
        assert!(original.skipped.is_some() && original.size > 1_000_000 && status.truncated == ["files"]);
        assert_eq!(
            (preview.preview_of.as_deref(), preview.media_type.as_deref()),
            (Some("scatter.png"), Some("image/jpeg"))
        );
        assert!(
            (50_000..=200 << 10).contains(&BASE64_STANDARD.decode(preview.base64.as_ref().unwrap()).unwrap().len())
        );
    }
}

#[tokio::test]
async fn each_wall_gets_the_hint_that_names_the_way_round() {
    let ns = TestNamespace::new().await;
    let anywhere = [
        ("python", "open('/tmp/chart.png', 'w')", "Only files in /work"),
        ("python", "2 * 3", "use print()"),
        ("python", "import asyncio\nawait asyncio.sleep(0)", "notebook cell"),
        ("python", "display(1)", "notebook cell"),
        ("python", "%matplotlib inline", "notebook cell"),
        ("python", "!ls", "notebook cell"),
        ("python", "open('/mnt/data/sales.csv')", "Input files are in /work"),
        ("python", "import pandas", "the runtime python-data has it"),
        ("python", "input()", "spec.stdin"),
        ("python", "import os; open('a', 'w'); os.chmod('a', 0); open('a')", ""),
        ("bash", "mkdir a; cp -a a/. .", "of /work itself"),
    ];
    let table = anywhere.into_iter().map(|row| ("default".to_owned(), row));
    let writes = TestNamespace::kernels()
        .into_iter()
        .map(|policy| (policy, ("python", "open('/out', 'w')", "Only /work, /tmp")));
    stream::iter(table.chain(writes))
        .for_each_concurrent(4, async |(policy, (runtime, code, expected))| {
            let status = ns.run(json!({"policyName": policy, "runtime": runtime, "code": code})).await;
            let is_right =
                status.hints.len() == usize::from(!expected.is_empty()) && status.hints.concat().contains(expected);
            assert!(is_right, "{code}: {status:#?}");
        })
        .await;
}

#[tokio::test]
async fn a_result_keeps_its_digits_or_says_where_it_cannot_and_a_cut_error_is_flagged() {
    let ns = TestNamespace::new().await;
    let cli = CliFixture::of_administrator(&ns);
    cli.write("schema.json", "{}");
    let run = |value: &str| {
        cli.write("main.py", format!("import json; json.dump({value}, open('result.json', 'w'))"));
        cli.sh("sandboxrun run main.py --result-schema schema.json -o json").json()["status"].take()
    };
    let exact = run("[2**63 - 1, -2**63, 0.1 + 0.2, 5e-324, 1.7976931348623157e308, 2.2250738585072014e-308]");
    assert_eq!(exact["result"], json!([i64::MAX, i64::MIN, 0.1 + 0.2, 5e-324, f64::MAX, f64::MIN_POSITIVE]));
    for (value, cause) in [("{'n': 2**63 + 1}", r#"at "/n""#), ("[float('nan')]", "JSON has no NaN")] {
        let status = run(value);
        assert!(
            status["reason"] == "InvalidResult" && status["error"]["message"].as_str().unwrap().contains(cause),
            "{status}"
        );
    }
    assert_eq!(run("exec('raise ValueError(\"a\\\\0\" + \"b\" * 9000)')")["truncated"], json!(["error"]));
    cli.sh("echo > empty.json; sandboxrun run -c 1 --result-schema empty.json").ends(125, "empty.json is empty");
}

#[tokio::test]
async fn a_node_module_runs_by_its_extension_and_a_batch_names_a_wrong_field() {
    let ns = TestNamespace::new().await;
    let cli = CliFixture::of_administrator(&ns);
    cli.write("job.mjs", "import { basename } from 'node:path';\nconsole.log(await basename('/a/42'));\n");
    cli.write("job.cjs", "console.log(require('node:path').basename('/a/42'));\n");
    assert_eq!(cli.sh("sandboxrun run job.mjs 2>&1 && sandboxrun run job.cjs").ok(), "42\n42\n");
    cli.write("batch.jsonl", "{\"code\": \"\"}\n{\"code\": \"\", \"limits\": {\"timeoutSeconds\": \"5\"}}");
    cli.sh("sandboxrun batch batch.jsonl").ends(125, "line 2: the field \"limits.timeoutSeconds\" is wrong");
}

#[tokio::test]
async fn a_guardrail_that_admission_accepts_denies_only_what_it_matches() {
    let ns = TestNamespace::new().await;
    let patterns = [r":\(\)\s*{", r"[\x{200b}-\x{200f}]", r"\Qrm -rf /*\E", r"\<script\>", r"\p{Greek}{3}"];
    let policy =
        ns.policy(json!({"guardrails": patterns.map(|pattern| json!({"pattern": pattern, "message": "no"}))})).await;
    let reason =
        async |code| ns.run(json!({"policyName": policy, "runtime": "bash", "code": format!("# {code}")})).await.reason;
    for code in [":() {", "\u{200d}", "rm -rf /*", "<script>", "αβγ"] {
        assert_eq!(reason(code).await, "Denied", "{code}");
    }
    assert_eq!(reason("a script").await, "Completed");
}
