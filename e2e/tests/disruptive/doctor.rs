//! `doctor` passes on the cluster as installed, and each of its checks fails when what it checks is broken. Those of
//! isolation are in [`super::verify`] and [`super::kata`].

use sandboxrun_e2e::{
    CliFixture, Output, PODS, SYSTEM, TestNamespace, Undo, controller, eventually, kubectl, patched, removed,
};
use serde_json::json;

#[tokio::test]
async fn doctor_passes_and_then_names_each_thing_that_is_wrong() {
    let ns = TestNamespace::new().await;
    let cli = CliFixture::of_administrator(&ns);
    let namespace = &ns.namespace;
    let python = ns.runtime("python", json!({})).await;
    let policy = ns.policy(json!({"runtimes": [python]})).await;
    let doctor = |options: &str| cli.sh(&format!("sandboxrun doctor -o json {options}"));
    let lacks_quota = |output: &Output| {
        output.with_verdict("note").iter().any(|note| note.starts_with(&format!("quota: {namespace}")))
    };
    ns.account("agent", "use", &[]).await;
    let healthy = doctor(&format!("-p {policy}"));
    healthy.fails(&[]);
    assert!(
        lacks_quota(&healthy)
            && healthy.with_verdict("pass").join("\n").contains("enforcement: a sandbox could not reach")
    );

    cli.sh("kubectl create quota runs --hard=count/sandboxruns.sandboxrun.dev=500").ok();
    cli.sh("kubectl create role status --verb patch --resource sandboxruns/status").ok();
    cli.sh(&format!("kubectl create rolebinding status --role status --serviceaccount {namespace}:agent")).ok();
    let absent = ns.runtime("python", json!({"name": "absent", "image": "localhost/absent:dev"})).await;
    ns.edit_policy(&policy, json!({"runtimes": [absent]})).await;
    let faulty = doctor(&format!("-p {policy}"));
    let failed = faulty.with_verdict("fail");
    assert!(failed[0].contains(":agent can patch sandboxruns/status"), "{failed:#?}");
    assert!(failed.last().unwrap().contains("image of absent: StartFailed") && !lacks_quota(&faulty), "{failed:#?}");

    let mend =
        patched("validatingadmissionpolicybinding sandboxrun-admission", &json!({"validationActions": ["Warn"]}));
    let failed =
        doctor(&format!("-p {policy} --system-namespace {PODS} --pods-namespace {namespace}")).with_verdict("fail");
    ns.policy_is("default", "DispatchBlocked").await;
    drop(mend);
    // A namespace takes a while to go, and the next doctor would find this in it.
    cli.sh("kubectl delete rolebinding status").ok();
    for (line, start) in failed[..3].iter().zip([
        "controller: there is no",
        "admission: its binding does not deny",
        "deny-all: there is no",
    ]) {
        assert!(line.starts_with(start), "{failed:#?}");
    }
    eventually("runs are dispatched again", async || (cli.sh("sandboxrun run -c ''").code == Some(0)).then_some(()))
        .await;
}

#[tokio::test]
async fn doctor_names_a_missing_policy_a_pool_that_cannot_fill_and_a_mode_that_cannot_be_proven() {
    let ns = TestNamespace::new().await;
    let doctor = |policy: &str| CliFixture::of_administrator(&ns).sh(&format!("sandboxrun doctor -p {policy} -o json"));
    doctor("absent").fails(&["absent: there is no such policy"]);

    let python =
        ns.runtime("python", json!({"warmPods": 1, "preload": ["absent"], "command": ["python3", "-Z"]})).await;
    let policy = ns.policy(json!({"runtimes": [python], "isolation": {"proofTimeoutSeconds": 6}})).await;
    let message = format!("get sandboxpolicy {policy} -o jsonpath={{.status.pools[0].message}}");
    eventually("the pool has failed", async || (!kubectl(&message, "").ok().is_empty()).then_some(())).await;
    let _dns = sandboxrun_e2e::allowed("udp dport 53");
    doctor(&policy).fails(&[
        &format!("{policy}: pool of python: the interpreter cannot be prepared"),
        &format!("{policy}: mode Loopback: IsolationFailed"),
    ]);
}

#[tokio::test]
async fn doctor_names_each_object_of_the_chart_that_was_weakened() {
    let ns = TestNamespace::new().await;
    let suspended = ns.policy(json!({"suspend": true})).await;
    let doctor = || CliFixture::of_administrator(&ns).sh(&format!("sandboxrun doctor -p {suspended} -o json"));
    let account = format!("system:serviceaccount:{SYSTEM}:sandboxrun-controller");
    ns.policy_is(&suspended, "Suspended").await;
    doctor().fails(&[]);

    let stopped = controller::stop_all(&ns.client).await;
    let admission = "validatingadmissionpolicy sandboxrun-admission";
    kubectl(&format!("create clusterrolebinding too-much --clusterrole=cluster-admin --user={account}"), "").ok();
    let weakened = [
        patched(admission, &json!({"failurePolicy": "Ignore"})),
        patched(&format!("-n {PODS} networkpolicy deny-all"), &json!({"egress": [{}]})),
        Undo::new(|| drop(kubectl("delete clusterrolebinding too-much", ""))),
    ];
    doctor().fails(&[
        "controller: no replica is ready",
        "admission: it ignores failures",
        &format!("deny-all: NetworkPolicy {PODS}/deny-all was edited"),
        &format!("RBAC: controller: {account} can create pods in the whole cluster"),
    ]);
    drop(weakened);

    let gone = [
        removed(admission),
        removed("validatingadmissionpolicybinding sandboxrun-admission"),
        removed(&format!("-n {PODS} rolebinding sandboxrun-controller")),
    ];
    let output = doctor();
    output.has_check("fail", "there is no ValidatingAdmissionPolicy sandboxrun-admission, there is no Validating");
    output.has_check("fail", &format!("{account} cannot create pods in {PODS}"));
    drop(gone);
    drop(stopped);
    controller::settled(&ns.client).await;
    ns.policy_is("default", "Ready").await;
}
