//! The example policy that lets pip and npm reach a mirror.

use kube::Api;
use sandboxrun_api::SandboxPolicy;
use sandboxrun_e2e::{CliFixture, Internet, TestNamespace, merged, root};
use serde_json::{Value, json};

#[tokio::test]
async fn what_pip_and_npm_install_from_the_mirror_lasts_and_later_runs_need_no_network() {
    let ns = TestNamespace::new().await;
    let internet = Internet::shared();
    let cli = CliFixture::of_administrator(&ns);
    let tarball = "https://api.test/tiny.tgz";
    let public = internet.folder().join("public");
    cli.write("package/package.json", r#"{"name": "tiny", "version": "1.0.0"}"#);
    cli.write("package/index.js", "module.exports = 'from npm'");
    cli.sh(&format!("tar czf {}/tiny.tgz package", public.display())).ok();
    let version = json!({"name": "tiny", "version": "1.0.0", "dist": {"tarball": tarball}});
    let listed = json!({"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
    std::fs::write(public.join("tiny"), listed.to_string()).unwrap();

    // The example is applied with this cluster's mirror, image, kernel and store.
    let example = std::fs::read_to_string(root().join("examples/workspace/policy.yaml")).unwrap();
    let example = example.replace("/pypi/", "/").replace("mirror.example.com", "api.test");
    let mut spec = serde_saphyr::from_str::<Value>(&example).unwrap()["spec"].take();
    let local = json!(Api::<SandboxPolicy>::all(ns.client.clone()).get("default").await.unwrap().spec);
    let dev = json!({"image": ns.runtime("dev", json!({})).await["image"], "warmPods": 0});
    spec["runtimes"][0] = merged(spec["runtimes"][0].take(), &dev);
    spec["isolation"] = local["isolation"].clone();
    let policy = ns.try_policy(merged(spec, &json!({"storage": local["storage"]}))).await.unwrap();
    cli.sh(&format!("sandboxrun workspace create w --policy {policy}")).ok();

    let code =
        "set -e; python3 -m venv .venv; .venv/bin/pip install -q top; npm install tiny; ! curl -sf https://other.test";
    let in_workspace = json!({"workspace": {"name": "w"}});
    let installed = ns.run(merged(internet.run(&policy, "dev", code), &in_workspace)).await;
    assert_eq!(installed.reason, "Completed", "{installed:#?}");
    let code = ".venv/bin/python -c 'import top; print(top.WORD)'; node -p 'require(\"tiny\")'";
    let later = ns.run(merged(json!({"policyName": policy, "runtime": "dev", "code": code}), &in_workspace)).await;
    assert_eq!(later.stdout, "compiled\nfrom npm\n", "{later:#?}");
}
