//! A company's network: a private CA, a mirror with a login, a bucket with no stored key, and an upstream proxy. The
//! bucket and its token service are SeaweedFS, and the upstream proxy is tinyproxy.

use std::process::Command;

use sandboxrun_e2e::{
    BucketServer, Internet, SYSTEM, TestNamespace, Undo, controller, created, eventually, helm, kubectl, merged, shell,
    upgrade_line,
};
use serde_json::{Value, json};

const BUCKET: &str = "https://192.0.2.25:9254";
const ROLE: &str = "arn:aws:iam::role/controller";
const UPSTREAM: &str = "192.0.2.24";

/// Upgrades the release with these values, and with the CA of [`Internet`].
async fn upgraded(ns: &TestNamespace, values: &Value) {
    let file = Internet::shared().folder().join("values.json");
    std::fs::write(&file, merged(json!({"caBundle": Internet::shared().ca()}), values).to_string()).unwrap();
    helm(&format!("{} --values {}", upgrade_line(), file.display())).ok();
    controller::settled(&ns.client).await;
    eventually("the old pods are gone", async || {
        let leaving = "get pods -o jsonpath={.items[*].metadata.deletionTimestamp}";
        kubectl(&format!("-n {SYSTEM} {leaving}"), "").ok().is_empty().then_some(())
    })
    .await;
}

fn values_restored() -> Undo {
    let file = Internet::shared().folder().join("before.json");
    std::fs::write(&file, helm("get values sandboxrun -o json").ok()).unwrap();
    let line = format!("{} --values {}", upgrade_line().replace("--reuse-values", "--reset-values"), file.display());
    Undo::new(move || drop(helm(&line)))
}

fn login(name: &str, password: &str) -> Undo {
    let data = json!({"username": "reader", "password": password});
    created(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": SYSTEM}, "stringData": data}),
    )
}

/// Its token service trusts the cluster's tokens, for the controller's service account alone.
fn bucket_with_token_service() -> BucketServer {
    let folder = Internet::shared().folder();
    std::fs::write(folder.join("public/jwks"), kubectl("get --raw /openid/v1/jwks", "").ok()).unwrap();
    let document = |statement: Value| json!({"Version": "2012-10-17", "Statement": [merged(json!({"Effect": "Allow"}), &statement)]});
    let provider = json!({
        "issuer": "https://kubernetes.default.svc", "clientId": "sts.amazonaws.com",
        "jwksUri": format!("http://{}/jwks", Internet::PUBLIC),
    });
    let trust = json!({
        "Principal": {"Federated": "*"}, "Action": ["sts:AssumeRoleWithWebIdentity"],
        "Condition": {"StringEquals": {"oidc:sub": format!("system:serviceaccount:{SYSTEM}:sandboxrun-controller")}},
    });
    let iam = json!({
        "sts": {"tokenDuration": "1h", "maxSessionLength": "12h", "issuer": "test", "signingKey": "A".repeat(44)},
        "providers": [{"name": "cluster", "type": "oidc", "enabled": true, "config": provider}],
        "policy": {"defaultEffect": "Deny"},
        "policies": [{"name": "all", "document": document(json!({"Action": ["s3:*"], "Resource": ["*"]}))}],
        "roles": [{"roleName": "controller", "roleArn": ROLE, "attachedPolicies": ["all"], "trustPolicy": document(trust)}],
    });
    std::fs::write(folder.join("iam.json"), iam.to_string()).unwrap();
    BucketServer::start_with(&["192.0.2.25", folder.to_str().unwrap()])
}

#[tokio::test]
async fn one_ca_serves_a_mirror_with_a_login_a_bucket_with_no_stored_key_and_a_route() {
    let ns = TestNamespace::new().await;
    let internet = Internet::shared();
    let bucket = bucket_with_token_service();
    kubectl(&format!("-n {SYSTEM} delete secret sandboxrun-storage"), "").ok();
    let _secrets = [login("mirror", "p@ss:word\n"), login("wrong", "other"), login("route-test", "token")];
    let mirror = format!("https://{}/private/simple", Internet::PUBLIC);
    let catalogue =
        ["sandboxrun", "catalogue", &internet.lock_file(), "--mirror", &mirror, "--arch", std::env::consts::ARCH];
    let route = json!({
        "name": "r", "host": "route.test", "methods": ["GET"], "pathPrefix": "/", "secret": {"name": "route-test", "key": "password"},
    });
    let change = json!({
        "packages": {"secretName": "mirror"}, "networkModes": ["Proxy"], "egress": {"routes": [route]},
        "storage": {"bucket": "runs", "endpoint": BUCKET, "workloadIdentity": true},
    });
    let policy = ns.policy(merged(serde_saphyr::from_str(&shell(&catalogue, "").ok()).unwrap(), &change)).await;
    let code = "import requests\nprint(requests.get('http://route.test/').text, end='')\nopen('out', 'w').write('x' * 6_000_000)";
    let plain = json!({"policyName": policy, "code": code, "network": {"mode": "Proxy"}});
    let with_package = merged(plain.clone(), &json!({"packages": ["top"], "code": format!("import top\n{code}")}));

    let before = ns.run(plain).await;
    assert!(before.stdout.contains("does not trust") && before.message.contains("no workload identity"), "{before:#?}");
    assert!(ns.run(with_package.clone()).await.message.contains("may not read Secret sandboxrun-system/mirror"));

    let _restored = values_restored();
    let identity = json!({"roleArn": ROLE, "stsEndpoint": BUCKET});
    upgraded(&ns, &json!({"controller": {"mirrorSecrets": ["mirror", "wrong"], "workloadIdentity": identity}})).await;
    let status = ns.run(with_package.clone()).await;
    assert_eq!((&*status.reason, &*status.message, &*status.stdout), ("Completed", "", "hello\n"), "{status:#?}");
    assert_eq!(bucket.get(status.files[0].key.as_ref().unwrap()).map(|content| content.len()), Some(6_000_000));

    ns.edit_policy(&policy, json!({"packages": {"secretName": "wrong"}})).await;
    let refused = ns.run(with_package).await;
    assert!(refused.reason == "StartFailed" && refused.message.contains("401"), "{refused:#?}");
}

#[tokio::test]
async fn public_hosts_are_reached_through_an_upstream_proxy_and_the_address_rules_hold() {
    let ns = TestNamespace::new().await;
    let internet = Internet::shared();
    let config = internet.folder().join("tinyproxy.conf");
    let log = internet.folder().join("tinyproxy.log");
    let settings = format!(
        "Port 8888\nListen {UPSTREAM}\nBind {UPSTREAM}\nTimeout 60\nBasicAuth reader secret\nLogFile {log:?}\n"
    );
    std::fs::write(&config, settings).unwrap();
    let mut tinyproxy = Command::new("tinyproxy").arg("-d").arg("-c").arg(config).spawn().unwrap();
    let _ended = Undo::new(move || sandboxrun_e2e::kill_and_wait(&mut tinyproxy));
    let _secret = login("upstream", "secret");
    let _restored = values_restored();
    let upstream = json!({"url": format!("http://{UPSTREAM}:8888"), "ranges": [format!("{UPSTREAM}/32")], "secretName": "upstream"});
    upgraded(&ns, &json!({"proxy": {"upstream": upstream}})).await;

    let allow =
        json!([{"host": "*.test"}, {"host": "internal.test", "privateRanges": [format!("{}/32", Internet::INTERNAL)]}]);
    let policy = ns.policy(json!({"networkModes": ["Proxy"], "egress": {"allow": allow}})).await;
    let ask = async |urls: &str| ns.run(internet.run(&policy, "bash", &format!("curl -s {urls}"))).await.stdout;
    let answers =
        ask("https://api.test/via-a http://api.test/via-b http://internal.test/direct http://internal.x.test/barred")
            .await;
    assert!(answers.starts_with("hello\nhello\nhello\n") && answers.contains("is in a cluster range"), "{answers}");
    let is_by_upstream =
        |path| internet.seen(path).iter().map(|request| request["peer"] == UPSTREAM).collect::<Vec<_>>();
    assert_eq!(["/via-", "/direct", "/barred"].map(is_by_upstream), [vec![true, true], vec![false], vec![]]);
    let asked_for = |target: &str| std::fs::read_to_string(&log).unwrap().contains(&format!("CONNECT {target} "));
    assert!(asked_for(&format!("{}:443", Internet::PUBLIC)) && !asked_for("api.test:443"));

    // tinyproxy has no DNS here, so it is given the name and fails on it.
    upgraded(&ns, &json!({"proxy": {"upstream": {"resolvesNames": true}}})).await;
    let answers = ask("--max-time 20 http://internal.x.test/barred http://missing.test/").await;
    assert!(answers.contains("is in a cluster range") && answers.contains("the upstream proxy"), "{answers}");
    assert!(asked_for("missing.test:80") && !asked_for("internal.x.test:80"));
}
