//! The manifests under `examples/gitops/`, and the values under `examples/values/`.

use sandboxrun_api::Reason;
use sandboxrun_e2e::{CliFixture, SYSTEM, TestNamespace, Undo, eventually, kubectl, root, shell};
use serde_json::json;

#[tokio::test]
async fn each_account_of_the_example_gets_its_level_of_trust_and_no_other() {
    let ns = TestNamespace::new().await;
    let cli = CliFixture::of_administrator(&ns);
    let namespace = &ns.namespace;
    // The example is applied in this test's namespace and with this cluster's RuntimeClass and images.
    let class = ns.spec_of("gvisor").await["isolation"]["runtimeClassName"].as_str().unwrap().to_owned();
    let mut example = kubectl("kustomize examples/gitops", "").ok();
    example = example
        .replace(": agents\n", &format!(": {namespace}\n"))
        .replace(": kata-qemu-runtime-rs\n", &format!(": {class}\n"));
    for name in ["python", "python-data"] {
        let image = ns.runtime(name, json!({})).await["image"].as_str().unwrap().to_owned();
        example =
            example.replace(&format!("registry.example.com/sandboxrun/{name}:{}", env!("CARGO_PKG_VERSION")), &image);
    }
    kubectl("apply -f -", &example.replace("warmPods: 1", "warmPods: 0")).ok();
    let _remove = Undo::new(|| drop(kubectl("delete sandboxpolicies untrusted standard approval-gated", "")));

    let submit = |account: &str, policy: &str| {
        let run = json!({"apiVersion": "sandboxrun.dev/v1alpha1", "kind": "SandboxRun", "metadata": {"name": policy},
            "spec": {"policyName": policy, "runtime": "python", "code": "print(6 * 7)", "requester": format!("system:serviceaccount:{namespace}:{account}")}});
        kubectl(
            &format!("-n {namespace} --as system:serviceaccount:{namespace}:{account} create -f -"),
            &run.to_string(),
        )
    };
    eventually("the quota is counted", async || (submit("support-bot", "untrusted").code == Some(0)).then_some(()))
        .await;
    assert!(submit("support-bot", "standard").refusal().contains("may not use"));
    submit("analyst", "standard").ok();
    submit("analyst", "approval-gated").ok();
    ns.reaches("approval-gated", Reason::AwaitingApproval).await;
    let approve = r#"kubectl patch sbr approval-gated --type merge -p '{"spec": {"approvedBy": "lead"}}' --as lead"#;
    cli.sh(approve).ends(1, "Forbidden");
    cli.sh(&format!("{approve} --as-group data-leads")).ok();
    for name in ["untrusted", "standard", "approval-gated"] {
        assert_eq!(ns.reaches(name, Reason::Completed).await.stdout, "42\n");
    }
}

#[test]
fn each_platforms_values_give_a_policy_that_the_api_server_accepts() {
    let files: Vec<_> =
        std::fs::read_dir(root().join("examples/values")).unwrap().map(|file| file.unwrap().path()).collect();
    assert_eq!(files.len(), 4);
    for file in files {
        let template = [
            "helm",
            "template",
            "sandboxrun",
            "charts/sandboxrun",
            "-n",
            SYSTEM,
            "-s",
            "templates/policies.yaml",
            "-f",
        ];
        let policy = shell(&[&template[..], &[file.to_str().unwrap()]].concat(), "").ok();
        kubectl("create --dry-run=server -f -", &policy.replace("name: \"default\"", "name: example")).ok();
    }
}
