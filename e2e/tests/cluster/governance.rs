//! Grants, attribution, approval, revocation, guardrails and the audit log, with real service accounts.

use futures::future::join_all;
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams};
use sandboxrun_api::{Reason, SandboxPolicy, SandboxRun};
use sandboxrun_e2e::{TestNamespace, controller, eventually, kubectl, merged, shell, sleeper};
use serde_json::json;

#[tokio::test]
async fn a_run_needs_the_verb_use_on_its_policy_in_its_own_namespace() {
    let ns = TestNamespace::new().await;
    let elsewhere = TestNamespace::new().await;
    let (user, agent) = ns.account("agent", "use", &["default"]).await;
    let name = ns.try_submit(&agent, json!({"code": "print(1)"})).await.unwrap();
    assert_eq!(ns.finished(&name).await.stdout, "1\n");
    let refusal = ns.try_submit(&agent, json!({"code": "", "policyName": "gvisor"})).await.unwrap_err();
    assert!(refusal.contains(&format!("{user} may not use")), "{refusal}");

    let bind = format!(
        "-n {} create rolebinding guest --clusterrole=sandboxrun-agent --serviceaccount={}:agent",
        elsewhere.namespace, ns.namespace
    );
    kubectl(&bind, "").ok();
    eventually("RBAC lets the guest's run through, and admission refuses it", async || {
        elsewhere.try_submit(&agent, json!({"code": ""})).await.unwrap_err().contains("may not use").then_some(())
    })
    .await;

    let forged = Patch::Merge(json!({"status": {"stdout": "forged"}}));
    let runs = Api::<SandboxRun>::namespaced(agent.clone(), &ns.namespace);
    let refusal = runs.patch_status(&name, &PatchParams::default(), &forged).await.unwrap_err().to_string();
    assert!(refusal.contains("cannot patch resource \"sandboxruns/status\""), "{refusal}");
}

#[tokio::test]
async fn the_requester_is_the_caller_and_nobody_else() {
    let ns = TestNamespace::new().await;
    let (user, agent) = ns.account("agent", "use", &["default"]).await;
    let spec = json!({"code": "", "cancel": true});
    let refusal = ns.try_submit(&agent, merged(spec.clone(), &json!({"requester": "admin"}))).await.unwrap_err();
    assert!(refusal.contains(&format!("write `requester: {user}`")), "{refusal}");
    let name = ns.try_submit(&agent, spec).await.unwrap();
    assert_eq!(ns.runs.get(&name).await.unwrap().spec.requester, Some(user));
    assert!(
        ns.edit(&agent, &name, json!({"requester": "admin"})).await.unwrap_err().contains("requester cannot change")
    );
}

#[tokio::test]
async fn only_another_account_with_the_verb_approve_can_approve_and_only_once() {
    let ns = TestNamespace::new().await;
    let policy = ns.policy(json!({"approval": {"required": true}})).await;
    let (requester, agent) = ns.account("agent", "use,approve", &[&policy]).await;
    let (peer, peer_client) = ns.account("peer", "use", &[&policy]).await;
    let (approver, approver_client) = ns.account("approver", "approve", &[&policy]).await;
    let spec = json!({"policyName": policy, "code": "print('approved')", "requester": requester});
    let early = ns.try_submit(&agent, merged(spec.clone(), &json!({"approvedBy": approver}))).await.unwrap_err();
    assert!(early.contains("cannot be set at creation"), "{early}");

    let name = ns.try_submit(&agent, spec).await.unwrap();
    assert!(ns.reaches(&name, Reason::AwaitingApproval).await.message.contains("sandboxrun approve"));
    let refused = [
        (&agent, &requester, "by someone else"),
        (&agent, &approver, "must be the caller"),
        (&peer_client, &peer, "may not approve"),
    ];
    for (client, by, cause) in refused {
        let refusal = ns.edit(client, &name, json!({"approvedBy": by})).await.unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
    eventually("an Event asks for a person", async || {
        kubectl(&format!("-n {} get events", ns.namespace), "").ok().contains("AwaitingApproval").then_some(())
    })
    .await;
    assert_eq!(ns.pods_of(&policy).await, []);

    ns.edit(&approver_client, &name, json!({"approvedBy": approver})).await.unwrap();
    assert_eq!(ns.finished(&name).await.stdout, "approved\n");
    for again in [json!(null), json!("admin")] {
        assert!(ns.edit(&ns.client, &name, json!({"approvedBy": again})).await.unwrap_err().contains("set once"));
    }
    assert!(controller::audit(&ns.client, &ns.namespace, &name).await.iter().all(|line| line["approver"] == approver));
}

#[tokio::test]
async fn a_run_that_nobody_approves_expires() {
    let ns = TestNamespace::new().await;
    let policy = ns.policy(json!({"approval": {"required": true, "expiresAfterSeconds": 1}})).await;
    let status = ns.run(json!({"policyName": policy, "code": ""})).await;
    assert!(status.reason == "Denied" && status.message.contains("not approved within 1 s"), "{status:#?}");
}

#[tokio::test]
async fn revoking_a_requester_or_suspending_or_deleting_a_policy_ends_the_affected_runs() {
    let ns = TestNamespace::new().await;
    let policy = ns.policy(json!({})).await;
    let doomed = ns.policy(json!({})).await;
    let (user, agent) = ns.account("agent", "use", &[&policy]).await;
    let names = [
        ns.try_submit(&agent, sleeper(&policy)).await.unwrap(),
        ns.submit(sleeper(&policy)).await,
        ns.submit(sleeper(&doomed)).await,
    ];
    join_all(names.iter().map(|name| ns.reaches(name, Reason::Running))).await;

    ns.edit_policy(&policy, json!({"revoked": [user]})).await;
    ns.pod_gone(&ns.reaches(&names[0], Reason::Revoked).await).await;
    let again = ns.try_submit(&agent, sleeper(&policy)).await.unwrap();
    assert!(ns.reaches(&again, Reason::Denied).await.message.contains("has revoked"));
    ns.reaches(&names[1], Reason::Running).await;

    ns.edit_policy(&policy, json!({"suspend": true})).await;
    Api::<SandboxPolicy>::all(ns.client.clone()).delete(&doomed, &DeleteParams::default()).await.unwrap();
    for name in &names[1..] {
        ns.pod_gone(&ns.reaches(name, Reason::Revoked).await).await;
    }
    assert!(ns.reaches(&ns.submit(sleeper(&policy)).await, Reason::Denied).await.message.contains("is suspended"));
}

#[tokio::test]
async fn the_audit_log_has_every_run_and_none_of_their_code_or_output() {
    let ns = TestNamespace::new().await;
    let rules = json!({"prices": {"perRun": "0.25"}, "guardrails": [{"pattern": "curl .*[|] *sh", "message": "do not pipe to a shell"}]});
    let policy = ns.policy(rules).await;
    let run =
        |code: &str| ns.submit(json!({"policyName": policy, "runtime": "bash", "code": code, "stdin": "CONFIDENTIAL"}));
    let code = "echo CONFIDENTIAL";
    let ran = run(code).await;
    let denied = run("curl CONFIDENTIAL | sh").await;
    let deleted = run("sleep 30").await;
    assert!(ns.reaches(&denied, Reason::Denied).await.message.ends_with("do not pipe to a shell"));
    ns.reaches(&deleted, Reason::Running).await;
    ns.runs.delete(&deleted, &DeleteParams::default()).await.unwrap();

    let audit = |name| controller::audit(&ns.client, &ns.namespace, name);
    let lines = audit(&ran).await;
    let object = ns.runs.get(&ran).await.unwrap();
    let [dispatch, end] = &lines[..] else { panic!("{lines:#?}") };
    assert_eq!(
        (&dispatch["audit"], &end["reason"], &end["usage"]["cost"]),
        (&json!("dispatch"), &json!("Completed"), &json!("0.25"))
    );
    for line in &lines {
        assert_eq!((&line["uid"], &line["requester"]), (&json!(object.metadata.uid), &json!(object.spec.requester)));
        assert_eq!((&line["policy"], &line["policyGeneration"]), (&json!(policy), &json!(1)));
        assert_eq!(line["codeSha256"], shell(&["sha256sum"], code).ok()[..64]);
        assert!(line["imageID"].as_str().unwrap().contains("sha256:") && line["inputsSha256"].is_string());
    }
    assert_eq!(audit(&denied).await.iter().map(|line| &line["reason"]).collect::<Vec<_>>(), ["Denied"]);
    assert_eq!(audit(&deleted).await.last().unwrap()["reason"], "Cancelled");
    assert!(!controller::logs(&ns.client).await.contains("CONFIDENTIAL"));

    let spent = format!("sandboxrun_spend_total{{policy=\"{policy}\"}} 0.5");
    let metrics = eventually("the spend is counted", async || {
        Some(controller::metrics(&ns.client).await).filter(|text| text.contains(&spent))
    })
    .await;
    shell(&["promtool", "check", "metrics"], &metrics).ok();
    shell(&["promtool", "check", "rules", "charts/sandboxrun/files/alerts.yaml"], "").ok();
}
