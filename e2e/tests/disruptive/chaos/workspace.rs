//! Faults in the life of a run that writes a workspace.

use kube::Api;
use sandboxrun_api::{SandboxPolicy, SandboxWorkspace};
use sandboxrun_e2e::{CliFixture, Task, TestNamespace, controller, eventually};
use serde_json::{Value, json};

use super::executions::Executions;
use super::fault::{Fault, Plan, strikes};
use super::stage::Step::{Bound, Claimed, Exited, Finished, Running, Starting, Stored};
use super::stage::{self, Stage};

/// Each kind of fault strikes once between the code's end and the commit, where it could split the snapshot.
const SHORT_PLAN: Plan = &[
    (Fault::KillLeader, &[Stored, Exited]),
    (Fault::DeletePod, &[Running, Stored]),
    (Fault::DeleteRun, &[Stored]),
    (Fault::KillStore, &[Stored]),
];

const FULL_PLAN: Plan = &[
    (Fault::KillLeader, &[Starting, Claimed, Bound, Running, Stored, Exited, Finished]),
    (Fault::DeletePod, &[Claimed, Running, Stored, Exited]),
    (Fault::DeleteRun, &[Running, Stored, Exited]),
    (Fault::KillStore, &[Bound, Running, Stored]),
];

const VOLUME_PLAN: Plan = &[
    (Fault::KillAgent, &[Starting, Claimed, Bound, Running, Stored, Exited, Finished]),
    (Fault::BreakVolume, &[Claimed, Bound, Running, Stored, Finished]),
];

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_fault_leaves_a_workspace_between_two_snapshots_or_at_odds_with_its_run() {
    strike_runs_in_one_workspace(SHORT_PLAN, in_memory()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_fault_at_any_step_leaves_a_workspace_between_two_snapshots_or_at_odds_with_its_run() {
    strike_runs_in_one_workspace(FULL_PLAN, in_memory()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_fault_at_any_step_leaves_a_workspace_on_a_volume_between_two_snapshots() {
    strike_runs_in_one_workspace(FULL_PLAN, on_a_volume()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_fault_at_any_step_of_a_volume_or_its_agent_shows_a_run_more_than_the_snapshot() {
    strike_runs_in_one_workspace(VOLUME_PLAN, on_a_volume()).await;
}

fn in_memory() -> Value {
    json!({"loadedPods": 0})
}

fn on_a_volume() -> Value {
    json!({"maxSize": "1Mi", "maxFiles": 1000, "volume": {"storageClassName": "workspaces"}})
}

async fn strike_runs_in_one_workspace(plan: Plan, workspaces: Value) {
    let ns = TestNamespace::new().await;
    let executions = Executions::start().await;
    let _barrier = stage::barrier();
    let storage = Api::<SandboxPolicy>::all(ns.client.clone()).get("default").await.unwrap().spec.storage;
    let has_volume = workspaces.get("volume").is_some();
    let change = json!({"isolation": {"proofTimeoutSeconds": 100}, "storage": storage, "workspaces": workspaces});
    let policy = ns.policy(change).await;

    let cli = CliFixture::of_administrator(&ns);
    cli.write("first/out", "first\n");
    cli.write("first/copy", "first\n");
    cli.sh(&format!("sandboxrun workspace create w --policy {policy} && sandboxrun workspace push w first")).ok();
    let workspaces = Api::<SandboxWorkspace>::namespaced(ns.client.clone(), &ns.namespace);

    let mut last = "first".to_owned();
    for (fault, step) in strikes(plan) {
        println!("{fault:?} at {step:?}");
        let name = format!("{fault:?}-{step:?}").to_lowercase();
        let stage = Stage { ns: &ns, executions: &executions, policy: &policy, name: &name, workspace: Some("w") };
        let leader = Task::of(&controller::leader(&ns.client).await).await;
        let held = stage.reach(step).await;
        fault.strike(&stage, leader).await;
        stage.release(held).await;

        let end = if fault == Fault::DeleteRun { None } else { Some(ns.finished(&name).await) };
        stage.until_no_run_has_a_pod().await;
        let read = "sandboxrun workspace cat w out && sandboxrun workspace cat w copy";
        let found =
            eventually("the files can be read", async || Some(cli.sh(read)).filter(|it| it.code == Some(0))).await;

        let now = workspaces.get("w").await.unwrap().status.unwrap();
        let is_saved = now.last_run.as_ref() == Some(&name);
        let lost_its_volume = matches!(fault, Fault::KillAgent | Fault::BreakVolume) && step != Finished;
        if let Some(end) = end {
            let told = end.workspace.as_ref().unwrap();
            assert_eq!((&told.after, told.after != told.before), (&now.snapshot, is_saved), "{end:#?}");
            assert!(is_saved || lost_its_volume || (fault, step) == (Fault::DeletePod, Running), "{end:#?}");
            assert!(is_saved || end.reason != "Completed" || told.not_saved.is_some(), "{end:#?}");
        }
        if is_saved {
            last.clone_from(&name);
        }
        assert_eq!(found.stdout, format!("{last}\n{last}\n"));
        let ran = executions.pods_that_ran(&name).len();
        assert!(ran == 1 || (ran == 0 && lost_its_volume && !is_saved), "it ran {ran} times");

        if has_volume {
            let next = json!({"policyName": policy, "runtime": "bash", "code": "cat *", "workspace": {"name": "w"}});
            let next = ns.run(next).await;
            assert_eq!(next.stdout, found.stdout, "{next:#?}");
        }
    }
    controller::settled(&ns.client).await;
}
