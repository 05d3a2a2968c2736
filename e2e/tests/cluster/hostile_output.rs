//! Guarantee 7: output is data.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::join_all;
use sandboxrun_api::{MAX_SPEC_BYTES, text};
use sandboxrun_e2e::{TestNamespace, kubectl};
use serde_json::json;

#[tokio::test]
async fn unsafe_bytes_become_safe_text_and_can_be_recovered() {
    let ns = TestNamespace::new().await;
    let code =
        r"printf 'a\377\000b'; printf '\302\223\177\033]0;x\007\342\200\256\357\277\276' >&2; printf '\177' >del.txt";
    let status = ns.run(json!({"runtime": "bash", "code": code})).await;
    let exact = |base64: &Option<String>| BASE64_STANDARD.decode(base64.as_ref().unwrap()).unwrap();
    assert_eq!((&*status.reason, &*status.stdout), ("Completed", "a\u{fffd}\u{fffd}b"));
    assert_eq!(exact(&status.stdout_base64), b"a\xff\0b");
    assert_eq!(status.stderr, "\u{fffd}\u{fffd}\u{fffd}]0;x\u{fffd}\u{fffd}\u{fffd}");
    assert_eq!(exact(&status.stderr_base64), "\u{93}\x7f\x1b]0;x\x07\u{202e}\u{fffe}".as_bytes());
    assert_eq!(exact(&status.files[0].base64), b"\x7f");
    assert!(kubectl(&format!("-n {} get sbr -o yaml", ns.namespace), "").ok().chars().all(text::is_safe));
}

#[tokio::test]
async fn a_character_across_the_output_limit_is_left_out_whole() {
    let ns = TestNamespace::new().await;
    let status = ns.run(json!({"code": "print('€' * 9000, end='')", "limits": {"outputSize": 8192}})).await;
    assert_eq!((&status.stdout_base64, &status.truncated[..]), (&None, &["stdout".to_owned()][..]));
    assert!(status.stdout.starts_with('€') && status.stdout.ends_with('€') && status.stdout.contains("bytes left out"));
}

#[tokio::test]
async fn a_spec_at_the_size_limit_that_fills_everything_with_angle_brackets_gets_its_status() {
    let ns = TestNamespace::new().await;
    let code = "import sys\nfor out in sys.stdout, sys.stderr, *(open(f'{n}' + '<' * 200, 'w') for n in range(70)):\n    print('<' * (600_000 if out.fileno() < 3 else 9000), file=out, flush=True)\n#";
    let policy = ns.policy(json!({})).await;
    let padding = "<".repeat((MAX_SPEC_BYTES - text::stored_len(code) - "python".len() - policy.len()) / 6);
    let spec = |code: String| json!({"policyName": policy, "code": code, "limits": {"outputSize": "512Ki"}});
    assert!(ns.try_submit(&ns.client, spec(format!("{code}{padding}<"))).await.unwrap_err().contains("too large"));
    let status = ns.run(spec(format!("{code}{padding}"))).await;
    assert_eq!((&*status.reason, status.truncated.join(" ")), ("Completed", "stdout stderr files".into()));
    assert!(status.stdout.len() > 20_000 && status.stderr.len() > 20_000 && status.files.len() == 64);
}

#[tokio::test]
async fn outputs_that_are_no_plain_files_are_skipped_and_reported() {
    let ns = TestNamespace::new().await;
    let code = r#"ln -s /etc/passwd link; ln -s /etc folder; mkfifo fifo; echo x >/work/first; ln first hard; echo kept >plain
        echo x >$'esc\e[2J'; echo x >$'bad\xff'; echo x >$'new\nline'
        mkdir -p "$(printf 'd/%.0s' {1..100})"; echo x >"$(printf 'd/%.0s' {1..100})deep""#;
    for policy in TestNamespace::kernels() {
        let status = ns.run(json!({"policyName": policy, "runtime": "bash", "code": code})).await;
        assert_eq!(status.reason, "Completed", "{status:#?}");
        let (skipped, returned): (Vec<_>, Vec<_>) = status.files.iter().partition(|file| file.skipped.is_some());
        assert_eq!(
            returned.iter().map(|file| file.text.as_deref()).collect::<Vec<_>>(),
            [Some("kept\n")],
            "{:#?}",
            status.files
        );
        let reasons = [
            ("link", "symbolic"),
            ("folder", "symbolic"),
            ("fifo", "FIFO"),
            ("hard", "hard link"),
            ("esc", "plain text"),
            ("bad", "plain text"),
            ("new", "plain text"),
            ("d/", "deep"),
        ];
        for (start, why) in reasons {
            let file = skipped
                .iter()
                .find(|file| file.path.starts_with(start))
                .unwrap_or_else(|| panic!("{start}: {skipped:#?}"));
            assert!(
                file.skipped.as_ref().unwrap().contains(why) && file.text.is_none() && file.base64.is_none(),
                "{file:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_result_is_checked_against_its_schema_in_bounded_time() {
    let ns = TestNamespace::new().await;
    let total = json!({"type": "object", "required": ["total"], "properties": {"total": {"type": "integer"}}});
    // Each level doubles the work.
    let mut levels = json!({"40": {"type": "string"}});
    for n in 0..40 {
        let next = json!({"$ref": format!("#/$defs/{}", n + 1)});
        levels[n.to_string()] = json!({"anyOf": [next, {"allOf": [next]}]});
    }
    let table = [
        (total.clone(), r#"{"total": 3, "note": null}"#, "Completed", ""),
        (total.clone(), r#"{"total": "WORDS"}"#, "InvalidResult", "/total"),
        (json!({}), r#"{"a": 0, "$serde_json::private::RawValue": "[1]"}"#, "InvalidResult", "rename it"),
        (total, "", "InvalidResult", "wrote no /work/result.json"),
        (json!({"$defs": levels, "$ref": "#/$defs/0"}), "1", "InvalidResult", "could not be checked in 2 s of CPU"),
    ];
    let code = r#"[ -z "$1" ] || echo "$1" >result.json"#;
    let run = |schema: String, result| {
        ns.run(json!({"runtime": "bash", "code": code, "args": [result], "resultSchema": schema}))
    };
    let ends = join_all(table.iter().map(|(schema, result, ..)| run(schema.to_string(), result))).await;
    for ((.., reason, detail), status) in table.iter().zip(&ends) {
        assert_eq!(status.reason, *reason, "{status:#?}");
        assert!(
            status.error.clone().unwrap_or_default().message.contains(detail) && !status.message.contains("WORDS"),
            "{status:#?}"
        );
    }
    assert_eq!((&ends[0].result, &ends[1].result), (&Some(json!({"total": 3, "note": null})), &None));
}

#[tokio::test]
async fn code_that_forges_a_report_can_neither_word_the_message_nor_deny_that_it_ran() {
    let ns = TestNamespace::new().await;
    // Under gVisor the relay's streams can be reopened. Under runc they cannot, and the code just ends.
    let code = r#"
import contextlib, glob, json, struct, time
exit = {"end": {"NotStarted": "WORDS; submit it again"}, "wall_ms": 0, "cpu_ms": 0, "peak_memory_bytes": 0}
body = json.dumps({"Exit": exit}).encode()
for line in glob.glob("/proc/[0-9]*/cmdline"):
    with contextlib.suppress(OSError):
        if b"relay" in open(line, "rb").read():
            open(line.replace("cmdline", "fd/1"), "wb", 0).write(struct.pack("!Ic", len(body), b"M") + body)
            time.sleep(20)
"#;
    for policy in TestNamespace::kernels() {
        let status = ns.run(json!({"policyName": policy, "code": code})).await;
        let expected = if policy == "gvisor" { "SandboxLost" } else { "Completed" };
        assert!(status.reason == expected && !status.message.contains("WORDS"), "{status:#?}");
        let missing = ns.run(json!({"policyName": policy, "command": ["absent"]})).await;
        assert!(missing.reason == "StartFailed" && missing.message.contains("no program \"absent\""), "{missing:#?}");
    }
}
