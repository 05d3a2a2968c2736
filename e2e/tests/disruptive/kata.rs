//! What Kata asks of a cluster, with gVisor as a stand-in under kata-deploy's overhead and selector. No Kata runs here.

use sandboxrun_api::{Reason, SandboxPolicy};
use sandboxrun_e2e::{
    CliFixture, TestNamespace, Undo, component, created, kata_stand_in, kubectl, local_state, merged,
};
use serde_json::json;

fn label_node() -> Undo {
    kubectl("label node node1 katacontainers.io/kata-runtime=true", "").ok();
    Undo::new(|| drop(kubectl("label node node1 katacontainers.io/kata-runtime-", "")))
}

#[tokio::test]
async fn the_default_class_is_missing_and_every_message_names_the_one_to_set_and_then_code_runs() {
    let ns = TestNamespace::new().await;
    let cli = CliFixture::of_administrator(&ns);
    let _class = (created(&kata_stand_in("kata-qemu-runtime-rs", "runsc")), label_node());
    let plain = json!({"name": "plain", "image": sandboxrun_e2e::plain_image(), "hasSupervisor": false});
    let runtimes = [ns.runtime("python", json!({})).await, ns.runtime("python", plain).await];
    let policy =
        ns.policy_like("gvisor", json!({"runtimes": runtimes, "isolation": {"runtimeClassName": "kata"}})).await;
    let doctor = || cli.sh(&format!("sandboxrun doctor -p {policy} -o json"));

    let refused = ns.run(json!({"policyName": policy, "code": ""})).await;
    ns.policy_is(&policy, "RuntimeClassMissing").await;
    let condition = kube::Api::<SandboxPolicy>::all(ns.client.clone()).get(&policy).await.unwrap().status.unwrap();
    let notes = sandboxrun_e2e::upgrade_line().replace("--reuse-values", "--reset-values --dry-run=server");
    let notes = sandboxrun_e2e::helm(&notes).ok().split_once("\nNOTES:").unwrap().1.to_owned();
    for said in [&refused.message, &condition.conditions[0].message, &doctor().with_verdict("fail")[0], &notes] {
        assert!(said.contains("gvisor, ") && said.contains("kata-qemu-runtime-rs"), "{said}");
        assert!(said.contains("defaultPolicy.spec.isolation.runtimeClassName"), "{said}");
    }

    ns.edit_policy(&policy, json!({"isolation": {"runtimeClassName": "kata-qemu-runtime-rs"}})).await;
    ns.policy_is(&policy, "Ready").await;
    let checked = doctor();
    checked.fails(&[]);
    checked.has_check("pass", "image of plain");

    ns.edit_policy(&policy, json!({"limits": {"min": {"memory": "256Mi"}, "max": {"scratchSize": "128Mi"}}})).await;
    let small = ns.run(json!({"policyName": policy, "code": "", "limits": {"memory": "64Mi"}})).await;
    assert!(small.reason == "Denied" && small.message.contains("64Mi is below the 256Mi"), "{small:#?}");
    cli.sh(&format!("sandboxrun verify -p {policy} -o json")).fails(&[]);
    let above = merged(ns.spec_of(&policy).await, &json!({"limits": {"min": {"memory": "3Gi"}}}));
    assert!(ns.try_policy(above).await.unwrap_err().contains("min.memory is above max.memory"));
}

#[tokio::test]
async fn a_run_on_a_node_whose_runtime_is_not_installed_yet_waits_for_it_or_for_its_deadline() {
    let ns = TestNamespace::new().await;
    let _class = (created(&kata_stand_in(&ns.namespace, &ns.namespace)), label_node());
    let policy = ns.policy_like("gvisor", json!({"isolation": {"runtimeClassName": ns.namespace}})).await;
    let patient = ns.submit(json!({"policyName": policy, "code": "print(42)"})).await;
    let hasty = ns.run(json!({"policyName": policy, "code": "", "startDeadlineSeconds": 6})).await;
    assert!(hasty.reason == "StartFailed" && hasty.message.contains("node node1 lacks the handler"), "{hasty:#?}");
    ns.reaches(&patient, Reason::Starting).await;

    // Like kata-deploy, this adds the handler and restarts containerd.
    let config = format!("{}/containerd.toml", local_state());
    let handler = format!(
        "[plugins.\"io.containerd.grpc.v1.cri\".containerd.runtimes.{}]\nruntime_type = \"io.containerd.runsc.v1\"\n",
        ns.namespace
    );
    std::fs::write(&config, std::fs::read_to_string(&config).unwrap() + &handler).unwrap();
    drop(component("containerd"));
    assert_eq!(ns.reaches(&patient, Reason::Completed).await.stdout, "42\n");
}
