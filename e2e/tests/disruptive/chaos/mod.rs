//! Guarantees 1 and 8 under faults. Each fault is aimed at one run, at one step, and hits bystanders wherever they are.

mod executions;
mod fault;
mod stage;
mod workspace;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};

use executions::Executions;
use fault::{Fault, PLAN};
use futures::StreamExt;
use kube::ResourceExt;
use kube::api::ListParams;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use sandboxrun_e2e::{Task, TestNamespace, controller, eventually};
use serde_json::json;
use stage::{Stage, Step};

const BYSTANDERS_FOR_EACH_FAULT: usize = 11;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_fault_runs_code_twice_shares_a_pod_or_loses_a_result() {
    let seed = std::env::var("SANDBOXRUN_E2E_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut faults: Vec<_> = PLAN.iter().flat_map(|(fault, steps)| steps.iter().map(|step| (*fault, *step))).collect();
    faults.shuffle(&mut rand::rngs::StdRng::seed_from_u64(seed));
    let (ns, executions, _barrier) = (TestNamespace::new().await, Executions::start().await, stage::barrier());
    let patient = json!({"proofTimeoutSeconds": 100});
    let aimed = ns.policy(json!({"isolation": patient})).await;
    let pooled = json!([ns.runtime("bash", json!({"warmPods": 2})).await]);
    let crowd = ns.policy(json!({"isolation": patient, "runtimes": pooled, "maxConcurrentRuns": 5})).await;

    // By run, the reason that it must end with. A deleted run has none.
    let (mut expected, count) = (BTreeMap::new(), AtomicUsize::new(0));
    for (fault, step) in faults {
        println!("seed {seed}: {fault:?} at {step:?}");
        let name = format!("{fault:?}-{step:?}").to_lowercase();
        let bystanders = futures::stream::iter(0..BYSTANDERS_FOR_EACH_FAULT).then(async |_| {
            let name = format!("bystander-{}", count.fetch_add(1, Ordering::Relaxed));
            ns.create(&ns.client, &name, executions.spec(&crowd, &name)).await.unwrap();
            (name, Some("Completed"))
        });
        expected.extend(bystanders.collect::<Vec<_>>().await);
        let stage = Stage { ns: &ns, executions: &executions, policy: &aimed, name: &name, workspace: None };
        let leader = Task::of(&controller::leader(&ns.client).await).await;
        let held = stage.reach(step).await;
        let frozen = fault.strike(&stage, leader).await;
        stage.release(held).await;
        drop(frozen);
        let reason = match (fault, step) {
            (Fault::DeleteRun, _) => None,
            (Fault::DeletePod, Step::Running) => Some("SandboxLost"),
            _ => Some("Completed"),
        };
        if reason.is_some() {
            ns.finished(&name).await;
        }
        expected.insert(name, reason);
    }

    assert!(expected.len() >= 200);
    for name in expected.iter().filter(|(_, reason)| reason.is_some()).map(|(name, _)| name) {
        ns.finished(name).await;
    }
    let runs = ns.runs.list(&ListParams::default()).await.unwrap();
    let mut ends: BTreeMap<_, _> = runs.into_iter().map(|run| (run.name_any(), run.status.unwrap())).collect();
    let mut pods = BTreeSet::new();
    for (name, reason) in &expected {
        let (ran_in, end) = (executions.pods_that_ran(name), ends.remove(name));
        assert!(ran_in.len() <= 1, "{name} ran in {ran_in:?}");
        assert!(ran_in.iter().all(|pod| pods.insert(pod.clone())), "{name} shared {ran_in:?}");
        assert_eq!(end.as_ref().map(|end| &*end.reason), *reason, "{name}: {:?}", end.as_ref().map(|end| &end.message));
        let Some(end) = end else { continue };
        assert_eq!(ran_in, [end.sandbox.unwrap().pod], "{name}");
        if end.reason == "Completed" {
            assert!(
                end.stdout == Executions::whole_output(name) && end.truncated.is_empty(),
                "{name} has other output"
            );
            assert_eq!(end.files[0].text, Some(format!("{name}\n")));
        }
    }
    ns.edit_policy(&crowd, json!({"runtimes": [ns.runtime("bash", json!({})).await]})).await;
    for policy in [&aimed, &crowd] {
        eventually("no pod is left", async || ns.pods_of(policy).await.is_empty().then_some(())).await;
    }
    controller::settled(&ns.client).await;
}

#[tokio::test]
async fn twenty_runs_on_a_pool_of_two_are_each_executed_once_in_a_pod_of_their_own() {
    let (ns, executions) = (TestNamespace::new().await, Executions::start().await);
    let policy = ns.policy(json!({"runtimes": [ns.runtime("bash", json!({"warmPods": 2})).await]})).await;
    ns.warmed(&policy).await;
    let run = async |name: String| {
        ns.create(&ns.client, &name, executions.spec(&policy, &name)).await.unwrap();
        (ns.finished(&name).await, name)
    };
    let mut pods = std::collections::BTreeSet::new();
    for (status, name) in futures::future::join_all((0..20).map(|number| run(format!("run-{number}")))).await {
        assert_eq!(status.reason, "Completed", "{status:#?}");
        let ran_in = executions.pods_that_ran(&name);
        assert_eq!(ran_in, [status.sandbox.unwrap().pod]);
        pods.extend(ran_in);
    }
    assert_eq!(pods.len(), 20);
}
