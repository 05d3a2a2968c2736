//! Bad input gets its cause and its remedy: at creation where that is possible, and otherwise at once.

use futures::future::join_all;
use sandboxrun_api::MAX_SPEC_BYTES;
use sandboxrun_e2e::{TestNamespace, kubectl, merged};
use serde_json::json;

#[tokio::test]
async fn a_bad_spec_is_refused_at_creation() {
    let ns = TestNamespace::new().await;
    let file = |path: &str| json!({"code": "", "files": [{"path": path, "text": ""}]});
    let half = "a".repeat(MAX_SPEC_BYTES / 2 + 1);
    let table = [
        (json!({"code": "", "command": ["true"]}), "exactly one of code, codeBase64 and command"),
        (json!({}), "exactly one of code, codeBase64 and command"),
        (json!({"code": "", "stdin": "", "stdinBase64": ""}), "not both"),
        (file("../x"), "must stay inside /work"),
        (file("/etc/x"), "must stay inside /work"),
        (file("a/../../x"), "must stay inside /work"),
        (file("a/"), "must stay inside /work"),
        (file("a\nb"), "no control character"),
        (
            json!({"code": "", "files": [{"path": "a", "text": ""}, {"path": "a/b", "text": ""}]}),
            "a folder of another's",
        ),
        (json!({"code": "", "files": [{"path": "a"}]}), "exactly one of text, base64 and sha256"),
        (json!({"code": "", "outputs": ["../*"]}), "must stay inside /work"),
        (json!({"code": half, "stdin": half}), "the spec is too large"),
        (json!({"code": "<".repeat(MAX_SPEC_BYTES / 6 + 1)}), "the spec is too large"),
        (json!({"code": "\u{7f}"}), "send that text in codeBase64"),
        (json!({"code": "", "env": {"A": "\u{93}"}}), "send that text in codeBase64"),
        (json!({"code": "", "args": ["\u{fffe}"]}), "send that text in codeBase64"),
        (json!({"code": "", "args": ["a\0b"]}), "NUL"),
        (json!({"code": "", "env": {"A=B": ""}}), "a variable's name"),
        (json!({"codeBase64": "print(1)"}), "is not base64"),
        (json!({"code": "", "limits": {"memory": 512}}), "check its unit"),
        (json!({"code": "", "limits": {"cpu": "lots"}}), "spec.limits.cpu"),
    ];
    for (spec, cause) in table {
        let refusal = ns.try_submit(&ns.client, spec).await.expect_err(cause);
        assert!(refusal.contains(cause), "{cause}: {refusal}");
    }
    let fine =
        json!({"cancel": true, "code": "é".repeat(128 << 10), "files": [{"path": "..a/b..", "base64": "QQ==\n"}]});
    ns.submit(fine).await;
    let largest = "A".repeat(MAX_SPEC_BYTES - 16);
    ns.submit(json!({"cancel": true, "codeBase64": largest})).await;
}

#[tokio::test]
async fn a_spec_cannot_change_and_neither_can_a_finished_status() {
    let ns = TestNamespace::new().await;
    let name = ns.submit(json!({"code": "", "args": ["a"], "cancel": true})).await;
    for (change, field) in
        [(json!({"code": "x"}), "code"), (json!({"stdin": "added"}), "stdin"), (json!({"args": null}), "args")]
    {
        assert!(ns.edit(&ns.client, &name, change).await.unwrap_err().contains(&format!("{field} cannot change")));
    }
    ns.finished(&name).await;
    for status in [r#"{"stdout":"forged"}"#, "null"] {
        let forge = format!(
            r#"-n {} patch sbr/{name} --subresource=status --type=merge -p {{"status":{status}}}"#,
            ns.namespace
        );
        assert!(kubectl(&forge, "").refusal().contains("a finished status is final"));
    }
}

#[tokio::test]
async fn an_invalid_policy_is_refused_when_it_is_applied() {
    let ns = TestNamespace::new().await;
    let valid = ns.spec_of("default").await;
    let shell = ns.runtime("bash", json!({})).await;
    let table = [
        (
            json!({"isolation": {"sharedKernel": null, "runtimeClassName": null}}),
            "either runtimeClassName or sharedKernel",
        ),
        (
            json!({"isolation": {"sharedKernel": true, "runtimeClassName": "kata"}}),
            "either runtimeClassName or sharedKernel",
        ),
        (json!({"isolation": {"waiveNetworkProof": true}, "networkModes": ["Loopback"]}), "only the network mode None"),
        (json!({"limits": {"default": {"memory": "3Gi"}}}), "default.memory is above max.memory"),
        (json!({"limits": {"default": {"timeoutSeconds": 601}}}), "default.timeoutSeconds is above"),
        (json!({"runtimes": [shell, shell]}), "Duplicate value"),
        (json!({"runtimes": [merged(shell.clone(), &json!({"preload": ["numpy"]}))]}), "preload needs"),
        (json!({"budget": {"total": {"maxCost": "5"}}}), "needs prices"),
        (json!({"guardrails": [{"pattern": "(", "message": "m"}]}), "not a regular expression"),
    ];
    for (change, cause) in table {
        let refusal = ns.try_policy(merged(valid.clone(), &change)).await.expect_err(cause);
        assert!(refusal.contains(cause), "{cause}: {refusal}");
    }
    ns.try_policy(valid).await.unwrap();
}

#[tokio::test]
async fn what_waiting_cannot_mend_fails_long_before_the_start_deadline() {
    let ns = TestNamespace::new().await;
    let under = async |change| json!({"policyName": ns.policy(change).await});
    let isolated = |class: &str| json!({"isolation": {"sharedKernel": null, "runtimeClassName": class}});
    let image = async |image: &str| json!({"runtimes": [ns.runtime("python", json!({"image": image})).await]});
    let table = [
        (json!({"policyName": "absent"}), "Denied", "there is no SandboxPolicy \"absent\""),
        (json!({"runtime": "ruby"}), "Denied", "set spec.runtime to one of: python, bash"),
        (
            json!({"limits": {"memory": "8Gi"}}),
            "Denied",
            "limits.memory 8Gi is above the 2Gi that policy \"default\" allows",
        ),
        (json!({"resultSchema": "{"}), "Denied", "resultSchema is not JSON"),
        (under(isolated("absent")).await, "IsolationFailed", "the RuntimeClass \"absent\" does not exist"),
        (under(image("localhost/absent:dev").await).await, "StartFailed", "\"localhost/absent:dev\" cannot be pulled"),
        (under(image(&sandboxrun_e2e::plain_image()).await).await, "StartFailed", "unset the runtime's hasSupervisor"),
        (under(json!({"limits": {"default": {"cpu": 999}, "max": {"cpu": 999}}})).await, "StartFailed", "whole quota"),
    ];
    let patient = json!({"code": "", "startDeadlineSeconds": 86400});
    let ends = join_all(table.iter().map(|(spec, ..)| ns.run(merged(patient.clone(), spec)))).await;
    for ((_, reason, cause), status) in table.iter().zip(ends) {
        assert!(status.reason == *reason && status.message.contains(cause), "{cause}: {status:#?}");
        assert_eq!(status.sandbox, None);
    }
}

#[tokio::test]
async fn one_malformed_object_stops_no_other() {
    let ns = TestNamespace::new().await;
    let name =
        ns.submit(json!({"code": "", "policyName": ns.policy(json!({"approval": {"required": true}})).await})).await;
    ns.until(&name, |status| !status.reason.is_empty()).await;
    // The API server takes this line number, which does not fit the controller's type.
    let forge = format!(
        r#"-n {} patch sbr/{name} --subresource=status --type=merge -p {{"status":{{"error":{{"type":"t","message":"m","line":9999999999}}}}}}"#,
        ns.namespace
    );
    kubectl(&forge, "").ok();
    kubectl(&format!("-n {} wait --for=jsonpath={{.status.reason}}=Denied sbr/{name} --timeout=2m", ns.namespace), "")
        .ok();
    assert!(ns.finished(&name).await.message.contains("the run cannot be read"));
    assert_eq!(ns.run(json!({"code": "print(1)"})).await.stdout, "1\n");
}
