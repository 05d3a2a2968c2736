//! What the controller holds in memory about one run.

use std::sync::Arc;

use parking_lot::Mutex;
use sandboxrun_api::{Limits, RunStatus};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::object::Run;
use crate::admission::QueuePosition;
use crate::audit::Subject;
use crate::kube::watch::is_newer;
use crate::outcome::Outcome;
use crate::workspace::Turn;

/// The newest known version of a run, without its payload. The watch and the run's own requests both feed it.
#[derive(Clone)]
pub struct Latest(watch::Sender<Arc<Run>>);

impl Latest {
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

    /// Changes the version in memory alone.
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
    /// Its place in the queue.
    pub place: QueuePosition,
    pub seen_at: Instant,
    subject: Subject,
    /// What a pending run waits for. Its status says so later, when the write has had its turn.
    note: Mutex<Option<Arc<Outcome>>>,
    note_changed: Notify,
    /// Its place among the users of its workspace.
    turn: Option<Turn>,
    /// What its workspace has raised above the policy's defaults.
    raised_limits: Mutex<Option<Box<Limits>>>,
}

impl RunHandle {
    /// `run` must have its payload. `serial` orders the runs that were created within one second.
    pub fn new(run: &Run, serial: u64, turn: Option<Turn>) -> Self {
        Self {
            latest: Latest(watch::Sender::new(Arc::new(run.without_payload()))),
            place: (run.created_at().as_second(), serial),
            seen_at: Instant::now(),
            subject: Subject::of(&run.meta, &run.spec),
            note: Mutex::default(),
            note_changed: Notify::new(),
            turn,
            raised_limits: Mutex::new(run.status.limits.clone()),
        }
    }

    pub fn run(&self) -> Arc<Run> {
        self.latest.0.borrow().clone()
    }

    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    pub fn turn(&self) -> Option<&Turn> {
        self.turn.as_ref()
    }

    pub fn raised_limits(&self) -> Limits {
        self.raised_limits.lock().as_deref().cloned().unwrap_or_default()
    }

    pub fn raise_limits(&self, limits: Limits) {
        *self.raised_limits.lock() = (limits != Limits::default()).then(|| Box::new(limits));
    }

    /// `status` with the run's place in its workspace's queue and, if they are now `fixed`, the snapshot that it starts
    /// from and its limits.
    pub fn with_workspace(&self, mut status: RunStatus, fixed: bool) -> RunStatus {
        if let Some(turn) = self.turn() {
            let workspace = status.workspace.get_or_insert_default();
            workspace.sequence = Some(turn.sequence);
            if let Some(pinned) = turn.pinned().filter(|_| fixed) {
                workspace.before.get_or_insert(pinned.to_string());
                status.limits.clone_from(&self.raised_limits.lock());
            }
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn version(number: u32) -> Run {
        serde_json::from_value(json!({"metadata": {"resourceVersion": number.to_string()}})).unwrap()
    }

    #[test]
    fn an_older_version_and_one_that_follows_the_deletion_are_ignored() {
        let handle = RunHandle::new(&version(9), 0, None);
        let known = || handle.run().meta.resource_version.clone().unwrap();
        handle.latest.offer(&version(10));
        handle.latest.offer(&version(8));
        assert_eq!(known(), "10");
        handle.latest.mark_gone();
        handle.latest.offer(&version(11));
        assert_eq!((&*known(), handle.run().gone), ("10", true));
    }
}
