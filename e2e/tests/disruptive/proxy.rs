//! The egress proxy goes away under a run.

use sandboxrun_api::Reason;
use sandboxrun_e2e::{Internet, SYSTEM, TestNamespace, kubectl};
use serde_json::json;

/// Holds a tunnel until the proxy's end cuts it, and then asks again until the next proxy answers.
const CODE: &str = r#"
import select, subprocess, requests
session = requests.Session()
held = session.get("https://api.test/", stream=True)
tunnel = held.raw.connection.sock
held.content
print("open")
select.select([tunnel], [], [])
print("cut")
subprocess.run("curl -s --retry 90 --retry-delay 1 --retry-all-errors --max-time 5 https://api.test/".split())
"#;

#[tokio::test]
async fn a_run_outlives_its_proxy_and_its_summary_says_so() {
    let ns = TestNamespace::new().await;
    let internet = Internet::shared();
    let policy = ns.policy(json!({"networkModes": ["Proxy"], "egress": {"allow": [{"host": "api.test"}]}})).await;
    let name = ns.submit(internet.run(&policy, "python", CODE)).await;
    ns.until(&name, |status| status.stdout == "open\n").await;

    kubectl(&format!("-n {SYSTEM} delete pods -l app.kubernetes.io/component=proxy --grace-period=1"), "").ok();
    let status = ns.finished(&name).await;
    assert_eq!(
        (status.known_reason(), &*status.stdout),
        (Some(Reason::Completed), "open\ncut\nhello\n"),
        "{status:#?}"
    );
    let summary = status.egress.unwrap();
    assert!(summary.incomplete && summary.requests > 0, "{summary:#?}");
}

#[tokio::test]
async fn with_no_nameservers_given_the_proxy_resolves_through_a_dns_that_listens_on_the_node() {
    let ns = TestNamespace::new().await;
    let decoy = sandboxrun_e2e::Decoy::start("203.0.113.10");
    let upgrade = |nameservers: &str| {
        sandboxrun_e2e::helm(&format!("{} --set-json proxy.nameservers={nameservers}", sandboxrun_e2e::upgrade_line()))
    };
    upgrade("[]").ok();
    let _restore = sandboxrun_e2e::Undo::new(move || drop(upgrade(&json!([Internet::NAMESERVER]).to_string())));
    let port = decoy.address.port();
    let egress = json!({"allow": [{"host": "decoy.test", "ports": [port]}]});
    let policy = ns.policy(json!({"networkModes": ["Proxy"], "egress": egress})).await;
    let code = format!("curl --max-time 3 --proxytunnel http://decoy.test:{port}");
    let spec = json!({"policyName": policy, "runtime": "bash", "code": code, "network": {"mode": "Proxy"}});
    // The old proxy goes on serving for a moment.
    sandboxrun_e2e::eventually("the proxy connects to the decoy", async || {
        ns.run(spec.clone()).await;
        (decoy.visits() > 0).then_some(())
    })
    .await;
}
