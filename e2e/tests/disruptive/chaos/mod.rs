//! Guarantees 1 and 8 under faults. Each fault is aimed at one run, at one step, and hits bystanders wherever they are.

mod executions;
mod fault;
mod stage;
mod workspace;

use std::collections::{BTreeMap, BTreeSet};

use executions::Executions;
use fault::{Fault, Plan, strikes};
use kube::ResourceExt;
use kube::api::ListParams;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use sandboxrun_e2e::{Task, TestNamespace, controller, eventually};
use serde_json::json;
use stage::Step::{Bound, Claimed, Created, Exited, Finished, Running, Starting};
use stage::{Stage, Step};

/// These are the steps on either side of the code's start and of its end, where a mistake would run it again.
const SHORT_PLAN: Plan = &[
    (Fault::KillLeader, &[Claimed, Bound, Running, Exited]),
    (Fault::DeletePod, &[Claimed, Running]),
    (Fault::DeleteRun, &[Running]),
];

const FULL_PLAN: Plan = &[
    (Fault::KillLeader, &[Created, Starting, Claimed, Bound, Running, Exited, Finished]),
    (Fault::FreezeLeader, &[Claimed, Running]),
    (Fault::RestartApiServer, &[Running]),
    (Fault::CutStreams, &[Running]),
    (Fault::DeletePod, &[Starting, Claimed, Running]),
    (Fault::DeleteRun, &[Starting, Claimed, Running]),
];

/// Maps each run's name to the reason that it must end with. A deleted run has none.
type Expected = BTreeMap<String, Option<&'static str>>;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_fault_runs_code_twice_shares_a_pod_or_loses_a_result() {
    strike_among_bystanders(SHORT_PLAN, 3).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_fault_at_any_step_runs_code_twice_shares_a_pod_or_loses_a_result() {
    strike_among_bystanders(FULL_PLAN, 11).await;
}

async fn strike_among_bystanders(plan: Plan, bystanders_for_each_fault: usize) {
    let seed = std::env::var("SANDBOXRUN_E2E_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut faults = strikes(plan);
    faults.shuffle(&mut rand::rngs::StdRng::seed_from_u64(seed));

    let ns = TestNamespace::new().await;
    let executions = Executions::start().await;
    let _barrier = stage::barrier();
    let patient = json!({"proofTimeoutSeconds": 100});
    let aimed = ns.policy(json!({"isolation": patient})).await;
    let pooled = json!([ns.runtime("bash", json!({"warmPods": 2})).await]);
    let crowd = ns.policy(json!({"isolation": patient, "runtimes": pooled, "maxConcurrentRuns": 5})).await;

    let mut expected = Expected::new();
    for (fault, step) in faults {
        println!("seed {seed}: {fault:?} at {step:?}");
        for _ in 0..bystanders_for_each_fault {
            let name = format!("bystander-{}", expected.len());
            ns.create(&ns.client, &name, executions.spec(&crowd, &name)).await.unwrap();
            expected.insert(name, Some("Completed"));
        }

        let name = format!("{fault:?}-{step:?}").to_lowercase();
        let stage = Stage { ns: &ns, executions: &executions, policy: &aimed, name: &name, workspace: None };
        let leader = Task::of(&controller::leader(&ns.client).await).await;
        let held = stage.reach(step).await;
        let frozen = fault.strike(&stage, leader).await;
        stage.release(held).await;
        drop(frozen);

        let reason = reason_after(fault, step);
        if reason.is_some() {
            ns.finished(&name).await;
        }
        expected.insert(name, reason);
    }
    check_ends(&ns, &executions, &expected).await;

    ns.edit_policy(&crowd, json!({"runtimes": [ns.runtime("bash", json!({})).await]})).await;
    for policy in [&aimed, &crowd] {
        eventually("no pod is left", async || ns.pods_of(policy).await.is_empty().then_some(())).await;
    }
    controller::settled(&ns.client).await;
}

fn reason_after(fault: Fault, step: Step) -> Option<&'static str> {
    match (fault, step) {
        (Fault::DeleteRun, _) => None,
        (Fault::DeletePod, Running) => Some("SandboxLost"),
        _ => Some("Completed"),
    }
}

/// Asserts that each run's code ran at most once, in a pod of its own, and that its status has the whole result.
async fn check_ends(ns: &TestNamespace, executions: &Executions, expected: &Expected) {
    for (name, reason) in expected {
        if reason.is_some() {
            ns.finished(name).await;
        }
    }
    let runs = ns.runs.list(&ListParams::default()).await.unwrap();
    let mut ends: BTreeMap<_, _> = runs.into_iter().map(|run| (run.name_any(), run.status.unwrap())).collect();

    let mut pods = BTreeSet::new();
    for (name, reason) in expected {
        let ran_in = executions.pods_that_ran(name);
        assert!(ran_in.len() <= 1, "{name} ran in {ran_in:?}");
        assert!(ran_in.iter().all(|pod| pods.insert(pod.clone())), "{name} shared {ran_in:?}");

        let end = ends.remove(name);
        assert_eq!(end.as_ref().map(|end| &*end.reason), *reason, "{name}: {:?}", end.as_ref().map(|end| &end.message));
        let Some(end) = end else { continue };
        assert_eq!(ran_in, [end.sandbox.unwrap().pod], "{name}");
        if end.reason == "Completed" {
            let is_whole = end.stdout == Executions::whole_output(name) && end.truncated.is_empty();
            assert!(is_whole, "{name} has other output");
            assert_eq!(end.files[0].text, Some(format!("{name}\n")));
        }
    }
}

#[tokio::test]
async fn twenty_runs_on_a_pool_of_two_are_each_executed_once_in_a_pod_of_their_own() {
    let ns = TestNamespace::new().await;
    let executions = Executions::start().await;
    let policy = ns.policy(json!({"runtimes": [ns.runtime("bash", json!({"warmPods": 2})).await]})).await;
    ns.warmed(&policy).await;

    let expected: Expected = (0..20).map(|number| (format!("run-{number}"), Some("Completed"))).collect();
    let creates = expected.keys().map(|name| ns.create(&ns.client, name, executions.spec(&policy, name)));
    futures::future::try_join_all(creates).await.unwrap();

    check_ends(&ns, &executions, &expected).await;
}
