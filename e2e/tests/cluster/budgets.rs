//! No burst, deletion or TTL gets past a budget.

use futures::future::join_all;
use kube::api::{DeleteParams, ListParams};
use sandboxrun_api::Reason;
use sandboxrun_e2e::{SYSTEM, TestNamespace, kubectl, sleeper};
use serde_json::json;

fn has_ledger(policy: &str) -> bool {
    kubectl(&format!("-n {SYSTEM} get configmaps -o json"), "").ok().contains(policy)
}

#[tokio::test]
async fn a_burst_gets_exactly_the_requesters_count_and_deleting_the_runs_gives_none_back() {
    let ns = TestNamespace::new().await;
    let policy = ns.policy(json!({"budget": {"perRequester": {"maxRuns": 3}}})).await;
    let (user, agent) = ns.account("agent", "use", &[&policy]).await;
    let spec = json!({"policyName": policy, "runtime": "bash", "code": "true"});
    let run = async || ns.finished(&ns.try_submit(&agent, spec.clone()).await.unwrap()).await;
    let ends = join_all((0..12).map(|_| run())).await;
    let count = |reason: &str| ends.iter().filter(|status| status.reason == reason).count();
    assert_eq!((count("Completed"), count("Denied")), (3, 9), "{ends:#?}");

    ns.runs.delete_collection(&DeleteParams::default(), &ListParams::default()).await.unwrap();
    let denial = run().await.message;
    assert!(
        denial.contains(&format!("{user:?} allows 3 runs in 3600 s")) && denial.contains("it returns at 20"),
        "{denial}"
    );
    assert_eq!(ns.run(spec.clone()).await.reason, "Completed", "another requester has a budget of its own");
    assert!(has_ledger(&policy));
}

#[tokio::test]
async fn cost_is_reserved_for_the_whole_timeout_and_settled_by_the_clock() {
    let ns = TestNamespace::new().await;
    // One core for one second costs 1.
    let policy = ns.policy(json!({"prices": {"perCpuHour": "3600"}, "budget": {"total": {"maxCost": "1000"}}})).await;
    let first = ns.submit(sleeper(&policy)).await;
    ns.reaches(&first, Reason::Running).await;
    assert!(ns.run(sleeper(&policy)).await.message.contains("allows a cost of 1000"));
    ns.edit(&ns.client, &first, json!({"cancel": true})).await.unwrap();
    let usage = ns.finished(&first).await.usage.unwrap();
    let cost: sandboxrun_api::Quantity = usage.cost.unwrap().parse().unwrap();
    assert_eq!(Some(cost.millis()), usage.wall_millis);
    ns.reaches(&ns.submit(sleeper(&policy)).await, Reason::Running).await;
}

#[tokio::test]
async fn a_requester_at_its_concurrency_waits_while_another_runs_and_no_ledger_is_written() {
    let ns = TestNamespace::new().await;
    let policy = ns.policy(json!({"budget": {"perRequester": {"maxConcurrent": 1}}})).await;
    let (_, agent) = ns.account("agent", "use", &[&policy]).await;
    let quick = json!({"policyName": policy, "runtime": "bash", "code": "true"});
    let first = ns.try_submit(&agent, sleeper(&policy)).await.unwrap();
    ns.reaches(&first, Reason::Running).await;
    let second = ns.try_submit(&agent, quick.clone()).await.unwrap();
    assert_eq!(ns.run(quick).await.reason, "Completed");
    ns.reaches(&second, Reason::Queued).await;
    ns.edit(&agent, &first, json!({"cancel": true})).await.unwrap();
    ns.reaches(&second, Reason::Completed).await;
    assert!(!has_ledger(&policy));
}
