//! What becomes of runs when one of the chart's admission policies is missing.

use sandboxrun_e2e::{CliFixture, TestNamespace, eventually, merged, removed};
use serde_json::json;

#[tokio::test]
async fn once_admission_lets_a_forged_run_through_no_code_is_sent() {
    let ns = TestNamespace::new().await;
    let (_, agent) = ns.account("agent", "use", &[]).await;
    assert!(ns.try_submit(&agent, json!({"code": ""})).await.unwrap_err().contains("may not use"));
    let open = removed("validatingadmissionpolicybinding sandboxrun-admission");
    ns.policy_is("default", "DispatchBlocked").await;
    let status = ns.finished(&ns.try_submit(&agent, json!({"code": "", "requester": "admin"})).await.unwrap()).await;
    assert!(status.reason == "IsolationFailed" && status.message.contains("forged run"), "{status:#?}");
    drop(open);
    ns.policy_is("default", "Ready").await;
}

#[tokio::test]
async fn without_the_mutating_policy_a_requester_is_needed_only_where_the_policy_uses_it() {
    let ns = TestNamespace::new().await;
    let needs = [
        json!({"budget": {"perRequester": {"maxRuns": 9}}}),
        json!({"approval": {"required": true}}),
        json!({"revoked": ["somebody"]}),
    ];
    let policies = futures::future::join_all(needs.map(|rules| ns.policy(rules))).await;
    let (user, agent) = ns.account("agent", "use", &["default", &policies[0], &policies[1], &policies[2]]).await;
    let _unfilled = removed("mutatingadmissionpolicybinding sandboxrun-requester");
    let plain = eventually("the requester is no longer filled in", async || {
        let name = ns.try_submit(&agent, json!({"code": "print(1)"})).await.ok()?;
        ns.finished(&name).await;
        ns.runs.get(&name).await.ok().filter(|run| run.spec.requester.is_none())
    })
    .await;
    assert_eq!(plain.status.unwrap().stdout, "1\n");
    for policy in &policies {
        let spec = json!({"policyName": policy, "code": "", "cancel": true});
        // The API server takes a while to find the kind SandboxPolicy. Until then the controller denies such a run.
        let refusal = eventually("the run is refused", async || ns.try_submit(&agent, spec.clone()).await.err()).await;
        assert!(refusal.contains(&format!("add the line `requester: {user}`")), "{refusal}");
        ns.try_submit(&agent, merged(spec, &json!({"requester": user}))).await.unwrap();
    }
    let cli = CliFixture::of_agent(&ns, "person", "use", &[&policies[0]]).await;
    assert_eq!(cli.sh(&format!("sandboxrun run -p {} -c 'print(2)'", policies[0])).ok(), "2\n");
}
