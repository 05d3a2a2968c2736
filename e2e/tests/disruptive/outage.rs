//! What holds while no controller runs, and what the next one finds.

use futures::future::join_all;
use sandboxrun_api::{Reason, RunStatus};
use sandboxrun_e2e::{PODS, Task, TestNamespace, Undo, controller, eventually, kubectl};
use serde_json::json;

fn pod_of(status: &RunStatus) -> &str {
    &status.sandbox.as_ref().unwrap().pod
}

#[tokio::test]
async fn the_time_limit_holds_with_no_controller_even_if_the_supervisor_is_stopped() {
    let ns = TestNamespace::new().await;
    let spec = |policy: &str| json!({"policyName": policy, "runtime": "bash", "code": "echo started; kill -STOP 1; exec sleep 600", "limits": {"timeoutSeconds": 20}});
    // With a bucket, as the cluster's own policies have, the pod's deadline would allow for transfers too.
    let runc = ns.policy(json!({})).await;
    let gvisor = ns.policy_like("gvisor", json!({})).await;
    // Each kernel gets two runs. The code cannot stop its own supervisor, so the test stops that of the second.
    let names = join_all([&runc, &gvisor, &runc, &gvisor].map(|policy| ns.submit(spec(policy)))).await;
    let running = join_all(names.iter().map(|name| ns.reaches(name, Reason::Running))).await;
    let processes = |status| kubectl(&format!("-n {PODS} exec {} -- ps -eo stat,comm", pod_of(status)), "").stdout;
    for status in &running {
        eventually("the code runs", async || processes(status).contains("sleep").then_some(())).await;
    }
    for status in &running[2..] {
        Task::of(&ns.pod_api().get(pod_of(status)).await.unwrap()).await.signal("STOP");
    }
    let outage = controller::stop_all(&ns.client).await;

    for status in &running[..2] {
        eventually("the supervisor has ended the code", async || {
            Some(processes(status)).filter(|left| left.contains("supervisor") && !left.contains("sleep"))
        })
        .await;
    }
    for status in &running[2..] {
        eventually("the kubelet has ended the pod", async || {
            let status = json!(ns.pod_api().get(pod_of(status)).await.ok()?.status);
            (status["reason"] == "DeadlineExceeded" && status["phase"] == "Failed").then_some(())
        })
        .await;
    }
    drop(outage);
    for name in &names {
        let status = ns.finished(name).await;
        assert!(matches!(&*status.reason, "TimedOut" | "SandboxLost"), "{status:#?}");
        ns.pod_gone(&status).await;
    }
    controller::settled(&ns.client).await;
}

#[tokio::test]
async fn the_next_controller_keeps_the_budget_delivers_the_result_and_removes_the_orphan() {
    let ns = TestNamespace::new().await;
    let policy = ns.policy(json!({"budget": {"total": {"maxRuns": 2}}})).await;
    let code = "echo before; until [ -e /tmp/go ]; do sleep 0.2; done; echo after; echo file >out";
    let spec = json!({"policyName": policy, "runtime": "bash", "code": code, "limits": {"timeoutSeconds": 200}});
    let kept = ns.submit(spec.clone()).await;
    let deleted = ns.submit(spec.clone()).await;
    let running = join_all([&kept, &deleted].map(|name| ns.until(name, |status| !status.stdout.is_empty()))).await;

    let outage = controller::stop_all(&ns.client).await;
    kubectl(&format!("-n {PODS} exec {} -- touch /tmp/go", pod_of(&running[0])), "").ok();
    kubectl(&format!("-n {} delete sbr {deleted}", ns.namespace), "").ok();
    let third = ns.submit(spec).await;
    drop(outage);

    let status = ns.reaches(&kept, Reason::Completed).await;
    assert_eq!((&*status.stdout, status.files[0].text.as_deref()), ("before\nafter\n", Some("file\n")));
    assert!(ns.reaches(&third, Reason::Denied).await.message.contains("allows 2 runs"));
    ns.pod_gone(&running[1]).await;
    assert_eq!(controller::audit(&ns.client, &ns.namespace, &deleted).await[0]["reason"], "Cancelled");
    controller::settled(&ns.client).await;
}

#[tokio::test]
async fn a_container_that_dies_before_the_controller_has_reached_it_is_replaced() {
    let ns = TestNamespace::new().await;
    let policy = ns.policy(json!({"scheduling": {"nodeSelector": {"held": "no"}}})).await;
    let name = ns.submit(json!({"policyName": policy, "code": "print(42)"})).await;
    ns.until(&name, |status| status.message.contains("no node can take")).await;

    let frozen = Task::of(&controller::leader(&ns.client).await).await.freeze();
    kubectl("label node node1 held=no", "").ok();
    let _label = Undo::new(|| drop(kubectl("label node node1 held-", "")));
    let pod_in = async |phase: &str| {
        let is = |pod: &_| json!(pod)["status"]["phase"] == phase;
        eventually(&format!("the pod is {phase}"), async || ns.pods_of(&policy).await.pop().filter(is)).await
    };
    Task::of(&pod_in("Running").await).await.signal("KILL");
    let dead = pod_in("Failed").await;
    drop(frozen);

    let status = ns.reaches(&name, Reason::Completed).await;
    assert_eq!(status.stdout, "42\n");
    assert_ne!(Some(pod_of(&status)), dead.metadata.name.as_deref());
    controller::settled(&ns.client).await;
}

#[tokio::test]
async fn a_run_outlives_leaders_that_are_killed_as_soon_as_they_lead() {
    let ns = TestNamespace::new().await;
    let code = "echo before; until [ -e /tmp/go ]; do sleep 0.2; done; echo after";
    let name = ns.submit(json!({"runtime": "bash", "code": code, "limits": {"timeoutSeconds": 200}})).await;
    let running = ns.until(&name, |status| !status.stdout.is_empty()).await;

    let mut killed = Vec::new();
    while killed.len() < 3 {
        let leader = eventually("a new process leads", async || {
            Some(Task::of(&controller::leader(&ns.client).await).await).filter(|task| !killed.contains(task))
        })
        .await;
        leader.signal("KILL");
        killed.push(leader);
    }
    kubectl(&format!("-n {PODS} exec {} -- touch /tmp/go", pod_of(&running)), "").ok();
    assert_eq!(ns.reaches(&name, Reason::Completed).await.stdout, "before\nafter\n");
    controller::settled(&ns.client).await;
}
