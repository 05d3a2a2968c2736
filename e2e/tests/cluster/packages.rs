//! Pinned packages, from a lock file to an import in a sandbox that has no network.

use sandboxrun_api::Reason;
use sandboxrun_e2e::{Internet, TestNamespace, merged, shell};
use serde_json::{Value, json};

/// The part of a policy that `sandboxrun catalogue` prints.
fn catalogue() -> Value {
    let command = ["sandboxrun", "catalogue", &Internet::shared().lock_file(), "--arch", std::env::consts::ARCH];
    serde_saphyr::from_str(&shell(&command, "").ok()).unwrap()
}

#[tokio::test]
async fn a_package_and_its_native_dependency_load_in_one_warm_pod_with_no_network() {
    let ns = TestNamespace::new().await;
    let warm = merged(catalogue(), &json!({"runtimes": [ns.runtime("python", json!({"warmPods": 1})).await]}));
    let code = "import socket, top\nprint(top.WORD)\ntry: socket.socket()\nexcept OSError: print('no network')";
    for kernel in TestNamespace::kernels() {
        let policy = ns.policy_like(&kernel, warm.clone()).await;
        ns.warmed(&policy).await;
        let status = ns.run(json!({"policyName": policy, "packages": ["Top==1.0"], "code": code})).await;
        assert_eq!(status.stdout, "compiled\nno network\n", "{status:#?}");
        assert!(status.files.is_empty() && status.sandbox.unwrap().warm);

        let next = ns.run(json!({"policyName": policy, "code": code})).await;
        assert!(next.stderr.contains("No module named 'top'"), "{next:#?}");
    }
}

#[tokio::test]
async fn a_package_that_is_not_as_vetted_fails_by_its_name_and_no_code_runs() {
    let ns = TestNamespace::new().await;
    let policy = ns.policy(catalogue()).await;
    for (package, reason, expected) in [
        ("unlisted", Reason::Denied, "\"unlisted\" is not in the policy's catalogue"),
        ("top>=1", Reason::Denied, "\"top>=1\" is not what the policy pins"),
        ("altered", Reason::StartFailed, "package \"altered\" was altered"),
    ] {
        let status =
            ns.run(json!({"policyName": policy, "packages": ["native", package], "code": "print('ran')"})).await;
        assert_eq!((status.known_reason(), &*status.stdout), (Some(reason), ""), "{status:#?}");
        assert!(status.message.contains(expected), "{status:#?}");
    }
    for (pointer, value) in
        [("catalogue/0/sha256", ""), ("catalogue/0/wheel", "altered-1.0.tar.gz"), ("mirror", "https://a:b@c.test")]
    {
        let mut spec = merged(ns.spec_of("default").await, &catalogue());
        *spec.pointer_mut(&format!("/packages/{pointer}")).unwrap() = value.into();
        let refusal = ns.try_policy(spec).await.unwrap_err();
        assert!(refusal.contains(&pointer.replace("/0/", "[0].")), "{refusal}");
    }
}

#[tokio::test]
async fn a_wheel_that_the_image_has_at_the_pinned_version_is_not_fetched() {
    let ns = TestNamespace::new().await;
    let version = ns.run(json!({"code": "import requests; print(requests.__version__, end='')"})).await.stdout;
    // The mirror has no such wheel, so a run that asks it for one fails.
    for (version, reason) in [(&*version, "Completed"), ("0.1", "StartFailed")] {
        let mut packages = catalogue();
        let wheel = format!("requests-{version}-py3-none-any.whl");
        let entry = json!({"name": "requests", "version": version, "wheel": wheel, "sha256": "0".repeat(64), "dependencies": ["top"]});
        packages["packages"]["catalogue"].as_array_mut().unwrap().push(entry);
        let spec =
            json!({"policyName": ns.policy(packages).await, "packages": ["requests"], "code": "import requests, top"});
        let status = ns.run(spec).await;
        assert_eq!(status.reason, reason, "{status:#?}");
    }
}
