//! A pod's running container on the local node, for tests that signal, freeze or measure it.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::{Output, Undo, eventually, shell};

#[derive(Debug, PartialEq, Eq)]
pub struct Task {
    id: String,
    /// This is the id in the node's PID namespace.
    pub pid: u32,
}

fn ctr(words: &[&str]) -> Output {
    shell(&[&["ctr", "-n", "k8s.io"], words].concat(), "")
}

impl Task {
    /// Waits until the pod's first container runs. containerd is asked, since the pod's status lags: after a restart it
    /// names the dead container while the new one already serves.
    pub async fn of(pod: &Pod) -> Self {
        crate::local_state();
        let uid = pod.uid().unwrap();
        let name = &pod.spec.as_ref().unwrap().containers[0].name;
        let filter =
            format!(r#"labels."io.kubernetes.pod.uid"=="{uid}",labels."io.kubernetes.container.name"=="{name}""#);
        eventually(&format!("the container of {} runs", pod.name_any()), async || {
            let attempts = ctr(&["container", "ls", "--quiet", &filter]).ok();
            ctr(&["task", "ls"]).ok().lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                [id, pid, "RUNNING"] if attempts.contains(id) => {
                    Some(Self { id: id.to_owned(), pid: pid.parse().ok()? })
                }
                _ => None,
            })
        })
        .await
    }

    /// Signals the container's first process.
    #[track_caller]
    pub fn signal(&self, name: &str) {
        ctr(&["task", "kill", "--signal", name, &self.id]).ok();
    }

    /// Freezes the container until the result is dropped, unless the kubelet ends it first.
    #[track_caller]
    pub fn freeze(self) -> Undo {
        ctr(&["task", "pause", &self.id]).ok();
        Undo::new(move || drop(ctr(&["task", "resume", &self.id])))
    }
}
