//! Judges the soak by what its client was told, by the bytes that reached the pods and by the workspaces' files.

use std::collections::{HashMap, HashSet};

use reqwest::Method;
use sandboxrun_api::RunStatus;
use sandboxrun_e2e::report::{Target, figure};

use super::faults::Faults;
use super::service::Service;
use super::{MARK, WORKSPACES};

pub struct Ended {
    pub number: usize,
    pub name: String,
    pub workspace: Option<usize>,
    /// This is `None` if the run was deleted first.
    pub status: Option<RunStatus>,
}

/// Maps each run's number to the one pod that was sent its code.
fn pods_sent(faults: &Faults) -> HashMap<usize, String> {
    let mut sent = HashMap::new();
    for (pod, bytes) in faults.test.streams.received.lock().unwrap().iter() {
        let text = String::from_utf8_lossy(bytes);
        let numbers: HashSet<usize> =
            text.split(MARK).skip(1).filter_map(|rest| rest.split_once('.')?.0.parse().ok()).collect();
        assert!(numbers.len() <= 1, "the pod {pod} was sent the runs {numbers:?}");
        for number in numbers {
            assert_eq!(sent.insert(number, pod.clone()), None, "run {number} was also sent to {pod}");
        }
    }
    sent
}

pub fn check_runs(runs: &[Ended], faults: &Faults) {
    let sent = pods_sent(faults);
    let mut completed = 0_u32;
    let mut deleted = 0;
    let mut lost_pod = 0;
    let mut not_started = 0;
    for Ended { number, name, workspace, status } in runs {
        let Some(status) = status else {
            assert!(faults.deleted_runs.contains(name), "{name} was lost");
            deleted += 1;
            continue;
        };
        let pod = status.sandbox.as_ref().map(|sandbox| &sandbox.pod);
        if status.reason == "Completed" {
            assert_eq!((&status.stdout, pod), (&format!("{number}\n"), sent.get(number)), "{name}");
            completed += 1;
        } else if pod.is_some_and(|pod| faults.deleted_pods.contains(pod)) {
            assert!(status.reason == "SandboxLost" || status.reason == "StartFailed", "{name}: {status:#?}");
            lost_pod += 1;
        } else {
            let is_explained = ["cannot be read", "volume was lost"].iter().any(|why| status.message.contains(why));
            let had_no_files = workspace.is_some() && status.reason == "StartFailed" && is_explained;
            assert!(had_no_files && !sent.contains_key(number), "{name}: {status:#?}");
            not_started += 1;
        }
    }

    let ends = [
        ("Completed, each in one pod and with its own output", completed),
        ("Deleted by a fault", deleted),
        ("Ended with the reason, when a fault deleted their pod", lost_pod),
        ("Not started, with the reason, while the store was down or their volume lost", not_started),
    ];
    for (end, count) in ends {
        figure(end, count.into(), "runs", Target::None);
    }
}

/// A workspace's file has one line for each run whose status says that it was saved, and no other.
pub async fn check_workspaces(runs: &[Ended], service: &Service) {
    let mut total = 0;
    for workspace in 0..WORKSPACES {
        let was_saved = |run: &&Ended| {
            let change = run.status.as_ref().and_then(|status| status.workspace.as_ref());
            run.workspace == Some(workspace) && change.is_some_and(|change| change.before != change.after)
        };
        let text =
            service.call(Method::GET, &format!("workspaces/files-{workspace}/file?path=lines"), None).await.unwrap();
        let mut lines: Vec<usize> = text.lines().map(|line| line.parse().unwrap()).collect();
        let mut saved: Vec<_> = runs.iter().filter(was_saved).map(|run| run.number).collect();
        lines.sort_unstable();
        saved.sort_unstable();
        assert_eq!(lines, saved, "workspace {workspace}");
        total += lines.len();
    }
    figure("Saved in a workspace, each exactly once", total as f64, "runs", Target::None);
}
