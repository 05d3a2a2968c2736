//! What goes into a run arrives, and what it makes comes back.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::join_all;
use sandboxrun_api::Phase;
use sandboxrun_e2e::{TestNamespace, kubectl};
use serde_json::json;
use sha2::{Digest, Sha256};

#[tokio::test]
async fn every_input_arrives_and_every_output_returns() {
    let ns = TestNamespace::new().await;
    let code = r#"
import os, sys
print(sys.argv[1:], sys.stdin.read(), os.environ["MODE"], open("in/a.txt").read(), list(open("b.bin", "rb").read()))
print("$$ $(HOME)", os.access("b.bin", os.R_OK), oct(os.stat("tool").st_mode & 0o100), file=sys.stderr)
open("out.txt", "w").write("résumé")
open("out.png", "wb").write(b"\x89PNG\r\n\x1a\n\0")
open(".hidden", "w").close()
"#;
    let files = json!([{"path": "in/a.txt", "text": "A"}, {"path": "b.bin", "base64": "AP8="}, {"path": "tool", "text": "", "executable": true}]);
    let name = "a".repeat(253);
    let spec = json!({"code": code, "args": ["x y", "$(HOME)"], "stdin": "in", "env": {"MODE": "$$"}, "files": files});
    ns.create(&ns.client, &name, spec).await.unwrap();
    kubectl(&format!("-n {} wait --for=condition=Finished sbr/{name} --timeout=2m", ns.namespace), "").ok();
    let status = ns.finished(&name).await;
    assert_eq!(
        (status.phase, &*status.reason, status.exit_code),
        (Phase::Succeeded, "Completed", Some(0)),
        "{status:#?}"
    );
    assert_eq!(status.stdout, "['x y', '$(HOME)'] in $$ A [0, 255]\n");
    assert_eq!(status.stderr, "$$ $(HOME) True 0o100\n");
    let mut files = status.files.clone();
    files.sort_by_key(|file| file.path.clone());
    let [image, text] = &files[..] else { panic!("{files:#?}") };
    assert_eq!(
        (image.media_type.as_deref(), image.base64.as_deref(), image.size),
        (Some("image/png"), Some("iVBORw0KGgoA"), 9)
    );
    assert_eq!(text.text.as_deref(), Some("résumé"));
    let digest: Vec<String> = Sha256::digest("résumé").iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(text.sha256, Some(digest.concat()));
    let usage = status.usage.clone().unwrap();
    assert!(
        usage.wall_millis > Some(0) && usage.cpu_millis.is_some() && usage.peak_memory_bytes > Some(1 << 20),
        "{usage:?}"
    );
    assert!(status.truncated.is_empty() && status.started_at.is_some() && status.finished_at.is_some());
    let table = kubectl(&format!("-n {} get sbr", ns.namespace), "").ok();
    assert_eq!(table.split_whitespace().skip(7).take(4).collect::<Vec<_>>(), ["python", "Succeeded", "Completed", "0"]);
    ns.pod_gone(&status).await;
}

#[tokio::test]
async fn scripts_that_broke_other_sandboxes_end_as_they_should() {
    let ns = TestNamespace::new().await;
    let euro = format!("{}€", "a".repeat(8191));
    let crlf = BASE64_STANDARD.encode("\u{feff}echo one\r\necho two");
    let table = [
        (json!({"code": "sleep 600 & echo hi"}), "Completed", "hi\n"),
        (json!({"code": format!("printf {euro}")}), "Completed", &*euro),
        (json!({"command": ["true"], "stdin": "x".repeat(200_000)}), "Completed", ""),
        (json!({"code": "read x; echo $?"}), "Completed", "1\n"),
        (json!({"codeBase64": crlf}), "Completed", "one\ntwo\n"),
        (json!({"code": "exit 137"}), "NonZeroExit", ""),
        (json!({"code": "kill -9 $$"}), "Signaled", ""),
        (json!({"command": ["no-such-program"]}), "StartFailed", ""),
    ];
    let ends =
        join_all(table.iter().map(|(spec, ..)| ns.run(sandboxrun_e2e::merged(json!({"runtime": "bash"}), spec)))).await;
    for ((_, reason, stdout), status) in table.iter().zip(&ends) {
        assert_eq!((&*status.reason, &*status.stdout), (*reason, *stdout), "{status:#?}");
    }
    assert_eq!((ends[5].exit_code, ends[6].exit_code, ends[6].signal), (Some(137), None, Some(9)));
    assert!(ends[7].message.contains("no-such-program"), "{}", ends[7].message);
}

#[tokio::test]
async fn an_image_without_the_supervisor_gets_it_from_an_init_container() {
    let ns = TestNamespace::new().await;
    let plain = ns.runtime("python", json!({"image": sandboxrun_e2e::plain_image(), "hasSupervisor": null})).await;
    let policy = ns.policy(json!({"runtimes": [plain]})).await;
    assert_eq!(ns.run(json!({"policyName": policy, "code": "print(6 * 7)"})).await.stdout, "42\n");
}

#[tokio::test]
async fn a_long_run_shows_its_latest_output() {
    let ns = TestNamespace::new().await;
    let name = ns.submit(json!({"code": "import time\nprint('x' * 99999, 'latest')\ntime.sleep(600)", "limits": {"timeoutSeconds": 600}})).await;
    let status = ns.until(&name, |status| status.stdout.ends_with("latest\n")).await;
    assert_eq!((status.phase, status.stdout_bytes), (Phase::Running, Some(100_007)));
}

#[tokio::test]
async fn each_usual_wall_gets_its_own_hint_and_code_that_only_prints_the_words_gets_none() {
    let ns = TestNamespace::new().await;
    let offline = "This run has no network";
    let read_only = "Only /work, /tmp, $HOME and /dev/shm can be written";
    let table = [
        ("python", "import socket; socket.create_connection(('127.0.0.1', 9))", vec![offline]),
        ("python", "import absent_module", vec!["A module is missing"]),
        ("python", "open('/usr/new', 'w')", vec![read_only]),
        ("bash", "echo >/usr/new", vec![read_only]),
        ("node", "require('fs').writeFileSync('/usr/new', '')", vec![read_only]),
        ("python", "print('No module named x')", vec![]),
    ];
    for policy in TestNamespace::kernels() {
        let runs =
            table.iter().map(|(runtime, code, _)| json!({"policyName": policy, "runtime": runtime, "code": code}));
        for ((.., hints), status) in table.iter().zip(join_all(runs.map(|spec| ns.run(spec))).await) {
            let matching = status.hints.iter().zip(hints).all(|(hint, opening)| hint.starts_with(opening));
            assert!(matching && status.hints.len() == hints.len(), "{status:#?}");
        }
    }
}
