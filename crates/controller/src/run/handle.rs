//! What the controller holds in memory about one run.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use sandboxrun_api::tools::Tool;
use sandboxrun_api::{RunSpec, RunStatus};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::object::Run;
use super::status::status_with;
use crate::admission::QueuePosition;
use crate::audit::Subject;
use crate::kube::watch::is_newer;
use crate::outcome::Outcome;
use crate::workspace::{self, RunView, Workspaces};

/// The newest known version of a run, without its payload. The watch and the run's own requests both feed it.
#[derive(Clone)]
pub struct Latest(watch::Sender<Arc<Run>>);

impl Latest {
    fn new(run: &Run) -> Self {
        Self(watch::Sender::new(Arc::new(run.without_payload())))
    }

    /// Takes in a version, unless a later one is known.
    pub fn offer(&self, run: &Run) {
        self.0.send_if_modified(|known| {
            let newer = !known.gone && is_newer(&run.meta, &known.meta);
            if newer {
                *known = Arc::new(run.without_payload());
            }
            newer
        });
    }

    /// Changes the version in memory, and writes nothing.
    pub fn modify(&self, change: impl FnOnce(&mut Run)) {
        self.0.send_modify(|known| change(Arc::make_mut(known)));
    }

    pub fn mark_gone(&self) {
        self.modify(|run| run.gone = true);
    }

    pub fn changes(&self) -> watch::Receiver<Arc<Run>> {
        self.0.subscribe()
    }
}

pub struct RunHandle {
    pub latest: Latest,
    pub position: QueuePosition,
    pub seen_at: Instant,
    /// This is boxed, so that the thousands of runs that have none take little memory.
    pub workspace: Option<Box<workspace::Handle>>,
    subject: Subject,
    /// What a pending run waits for. Its status says so later, when etcd can spare the write.
    note: Mutex<Option<Arc<Outcome>>>,
    note_changed: Notify,
}

/// Makes the handles, in the order in which the watch shows the runs.
pub struct HandleFactory {
    workspaces: Arc<Workspaces>,
    /// The count of handles so far, which orders the runs that were created within one second.
    serial: u64,
}

impl HandleFactory {
    pub fn new(workspaces: Arc<Workspaces>) -> Self {
        Self { workspaces, serial: 0 }
    }

    /// `run` must have its payload.
    pub(super) fn create(&mut self, run: &Run) -> RunHandle {
        self.serial += 1;
        RunHandle {
            latest: Latest::new(run),
            position: (run.created_at().as_second(), self.serial),
            seen_at: Instant::now(),
            workspace: self.workspaces.handle_for(run.view()).map(Box::new),
            subject: Subject::of(&run.meta, &run.spec),
            note: Mutex::default(),
            note_changed: Notify::new(),
        }
    }

    /// Every run that exists has its handle now, so it is known who holds each workspace's lock.
    pub(super) fn list_ends(&self) {
        self.workspaces.open_locks();
    }
}

impl RunHandle {
    pub fn run(&self) -> Arc<Run> {
        self.latest.0.borrow().clone()
    }

    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    /// The status of a run that goes on, with all that a later leader needs to rebuild this handle.
    pub fn unfinished_status(&self, run: &Run, outcome: &Outcome, now: Timestamp) -> RunStatus {
        let mut status = status_with(run, outcome, now);
        if let Some(workspace) = &self.workspace {
            workspace.add_to(&mut status, outcome.reason);
        }
        status
    }

    pub fn note(&self) -> Option<Arc<Outcome>> {
        self.note.lock().clone()
    }

    pub fn set_note(&self, note: Option<Outcome>) {
        *self.note.lock() = note.map(Arc::new);
        self.note_changed.notify_one();
    }

    pub async fn note_changed(&self) {
        self.note_changed.notified().await;
    }
}

impl Run {
    pub fn view(&self) -> RunView<'_> {
        RunView { meta: &self.meta, spec: &self.spec, status: &self.status }
    }

    /// Copies only what deciding and the calls to tools need. Of the files, those that are stored elsewhere stay, and a resultSchema stays as
    /// an empty one.
    fn without_payload(&self) -> Self {
        let Self { spec, status, .. } = self;
        Self {
            meta: self.meta.clone(),
            spec: RunSpec {
                policy_name: spec.policy_name.clone(),
                ttl_seconds_after_finished: spec.ttl_seconds_after_finished,
                runtime: spec.runtime.clone(),
                image: spec.image.clone(),
                tools: spec.tools.iter().map(|tool| Tool { name: tool.name.clone(), parameters: Vec::new() }).collect(),
                replies: spec.replies.clone(),
                files: spec.files.iter().filter(|file| file.sha256.is_some()).cloned().collect(),
                packages: spec.packages.clone(),
                limits: spec.limits.clone(),
                network: spec.network.clone(),
                result_schema: self.result_schema().map(|_| String::new()),
                start_deadline_seconds: spec.start_deadline_seconds,
                workspace: spec.workspace.clone(),
                notebook: spec.notebook,
                cancel: spec.cancel,
                requester: spec.requester.clone(),
                approved_by: spec.approved_by.clone(),
                ..RunSpec::default()
            },
            status: RunStatus {
                phase: status.phase,
                reason: status.reason.clone(),
                message: status.message.clone(),
                sandbox: status.sandbox.clone(),
                calls: status.calls.clone(),
                last_call: status.last_call,
                usage: status.usage.clone(),
                workspace: status.workspace.clone(),
                limits: status.limits.clone(),
                approved_at: status.approved_at.clone(),
                started_at: status.started_at.clone(),
                conditions: status.conditions.clone(),
                ..RunStatus::default()
            },
            malformed: self.malformed.clone(),
            ..*self
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn version(number: u32) -> Run {
        serde_json::from_value(json!({"metadata": {"resourceVersion": number.to_string()}})).unwrap()
    }

    #[test]
    fn an_older_version_and_one_that_follows_the_deletion_are_ignored() {
        let latest = Latest::new(&version(9));
        let known = || latest.0.borrow().meta.resource_version.clone().unwrap();
        latest.offer(&version(10));
        latest.offer(&version(8));
        assert_eq!(known(), "10");

        latest.mark_gone();
        latest.offer(&version(11));
        assert_eq!(known(), "10");
        assert!(latest.0.borrow().gone);
    }

    #[test]
    fn the_cache_holds_no_payload() {
        let spec = json!({"runtime": "r", "code": "PAYLOAD", "args": ["PAYLOAD"], "stdin": "PAYLOAD", "env": {"A": "PAYLOAD"},
            "files": [{"path": "a", "text": "PAYLOAD"}], "resultSchema": "PAYLOAD"});
        for phase in ["Running", "Succeeded"] {
            let status = json!({"phase": phase, "stdout": "PAYLOAD", "result": "PAYLOAD", "files": [{"path": "a", "size": 1, "text": "PAYLOAD"}]});
            let run: Run = serde_json::from_value(
                json!({"metadata": {"annotations": {"a": "PAYLOAD"}}, "spec": spec, "status": status}),
            )
            .unwrap();
            assert_eq!(run.malformed, None);
            assert!(!format!("{:?}", run.without_payload()).contains("PAYLOAD"));
        }
    }
}
