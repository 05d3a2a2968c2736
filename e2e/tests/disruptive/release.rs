//! Upgrading, removing and installing again, from the packaged chart and from `manifests/`.

use futures::future::join_all;
use kube::ResourceExt;
use sandboxrun_api::Reason;
use sandboxrun_e2e::{
    CliFixture, PODS, SYSTEM, TestNamespace, Undo, controller, eventually, helm, kubectl, root, shell, sleeper,
};
use serde_json::json;

const REPORT: &str = "sandboxrun run $EXAMPLES/sales/report.py --file $EXAMPLES/sales/sales.csv";

#[tokio::test]
async fn an_upgrade_loses_no_run_uses_no_old_warm_pod_and_restores_the_crds() {
    let ns = TestNamespace::new().await;
    ns.warmed("default").await;
    let warm = ns.pods_of("default").await;
    let old_leader = controller::leader(&ns.client).await;
    let code = "echo before; until [ -e /tmp/go ]; do sleep 0.2; done; echo after";
    let policy = ns.policy(json!({"maxConcurrentRuns": 1})).await;
    let spec = json!({"policyName": policy, "runtime": "bash", "code": code, "limits": {"timeoutSeconds": 300}});
    let names = [ns.submit(spec).await, ns.submit(json!({"policyName": policy, "code": "print('queued')"})).await];
    let pod = ns.until(&names[0], |status| !status.stdout.is_empty()).await.sandbox.unwrap().pod;
    let older =
        r#"[{"op":"remove","path":"/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/hints"}]"#;
    kubectl(&format!("patch crd sandboxruns.sandboxrun.dev --type json -p {older}"), "").ok();

    let upgrade = sandboxrun_e2e::upgrade_line();
    helm(&format!("{upgrade} --set podAnnotations.upgraded={}", ns.namespace)).ok();
    eventually("a new controller leads", async || {
        controller::leader(&ns.client).await.annotations().get("upgraded").filter(|by| **by == ns.namespace).cloned()
    })
    .await;
    assert_ne!(controller::holder(&ns.client).await, Some(old_leader.name_any()));
    assert!(kubectl("get crd sandboxruns.sandboxrun.dev -o json", "").ok().contains("\"hints\""));

    let next = ns.run(json!({"code": ""})).await.sandbox.unwrap().pod;
    assert!(warm.iter().all(|pod| pod.name_any() != next), "whatever protocol they speak, they get no job");
    kubectl(&format!("-n {PODS} exec {pod} -- touch /tmp/go"), "").ok();
    let ends = join_all(names.iter().map(|name| ns.reaches(name, Reason::Completed))).await;
    assert_eq!([&ends[0].stdout, &ends[1].stdout], ["before\nafter\n", "queued\n"]);
    for pod in &warm {
        eventually("the old warm pod is gone", async || {
            ns.pod_api().get_opt(&pod.name_any()).await.ok()?.is_none().then_some(())
        })
        .await;
    }
}

#[test]
fn a_second_release_is_refused_with_the_reason() {
    let second =
        "helm install second charts/sandboxrun --namespace second --set sandboxNamespace=second-pods --dry-run=server";
    let refusal = shell(&second.split(' ').collect::<Vec<_>>(), "").refusal();
    assert!(refusal.contains("a cluster holds one release") && refusal.contains(SYSTEM), "{refusal}");
}

#[tokio::test]
async fn uninstalling_ends_every_sandbox_and_keeps_the_runs_and_both_kinds_of_package_install_again() {
    let ns = TestNamespace::new().await;
    let cli = CliFixture::of_administrator(&ns);
    let report = cli.sh(REPORT).ok();
    let name = ns.submit(sleeper("default")).await;
    ns.reaches(&name, Reason::Running).await;
    cli.sh("sandboxrun workspace create w --policy volumes && sandboxrun run -w w -r bash -c true").ok();
    let volumes = || kubectl("get pv -o jsonpath={.items[*].spec.storageClassName}", "").ok();
    assert!(volumes().contains("workspaces"));
    cli.write("values.yaml", helm("get values sandboxrun -o yaml").ok());
    cli.sh(&format!("helm package {}/charts/sandboxrun", root().display())).ok();
    let home = cli.path("").display().to_string();
    let reinstall = Undo::new(move || {
        // The store's claim goes with the namespace, and this cluster makes no new volume for the next one.
        kubectl(r#"patch pv store --type merge -p {"spec":{"claimRef":null}}"#, "").ok();
        let install =
            format!("helm install sandboxrun sandboxrun-*.tgz -n {SYSTEM} --create-namespace -f values.yaml --wait");
        shell(&["bash", "-c", &format!("cd {home} && {install}")], "").ok();
    });

    helm("uninstall sandboxrun --wait --timeout 2m").ok();
    assert!(kubectl(&format!("get namespace {PODS}"), "").refusal().contains("NotFound"));
    eventually("no workspace's volume is left", async || (!volumes().contains("workspaces")).then_some(())).await;
    cli.sh("sandboxrun doctor -o json").has_check("fail", "policies: there is no SandboxPolicy");
    assert_eq!(ns.runs.list(&kube::api::ListParams::default()).await.unwrap().items.len(), 3);

    // This is what docs/operations.md tells users to write, with this node's stand-ins for Kata and for more cores.
    let images = ["operator", "python", "bash"].map(|name| {
        json!({"name": format!("registry.invalid/sandboxrun/{name}"), "newName": format!("localhost/sandboxrun/{name}"), "newTag": "dev"})
    });
    let gvisor = json!([{"op": "replace", "path": "/spec/isolation/runtimeClassName", "value": "gvisor"}]).to_string();
    let overlay = json!({"resources": ["manifests"], "images": images, "patches": [{"target": {"kind": "SandboxPolicy"}, "patch": gvisor}]});
    cli.write("kustomization.yaml", overlay.to_string());
    cli.sh(&format!("cp -r {}/manifests .", root().display())).ok();
    let rendered = cli.sh("kubectl kustomize .").ok();
    assert!(!rendered.contains("registry.invalid"), "an image is out of kustomize's reach");
    // The CRDs stay, and with them the runs.
    let objects: Vec<_> =
        rendered.split("\n---\n").filter(|object| !object.contains("kind: CustomResourceDefinition")).collect();
    let objects = objects.join("\n---\n");
    let remove = Undo::new(move || drop(kubectl("delete -f -", &objects)));
    cli.sh("kubectl apply -k .").ok();
    ns.policy_is("default", "Ready").await;
    assert_eq!(cli.sh(REPORT).ok(), report);
    assert!(matches!(&*ns.finished(&name).await.reason, "SandboxLost" | "Revoked"));

    drop(remove);
    drop(reinstall);
    ns.policy_is("default", "Ready").await;
    assert_eq!(cli.sh(REPORT).ok(), report);
}
