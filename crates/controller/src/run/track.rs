//! Watches all runs, and keeps one task for each that has not finished.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client};

use super::expiry::Expiry;
use super::handle::{HandleFactory, Latest};
use super::object::Run;
use super::worker::Stages;
use crate::admission::Queue;
use crate::kube::watch;

/// The runs in one page of a list. A page is in memory with its payloads, each of up to 1.5 MiB.
const PAGE: u32 = 25;

pub async fn track(
    client: Client,
    handles: HandleFactory,
    stages: Arc<Stages>,
    queue: Arc<Queue>,
    expiry: Arc<Expiry>,
) {
    let mut runs = Runs { handles, stages, queue, expiry, by_uid: HashMap::new(), unlisted: HashSet::new() };
    watch::events(Api::<Run>::all(client), Config::default().page_size(PAGE), |event| runs.take(event)).await;
}

struct Runs {
    handles: HandleFactory,
    stages: Arc<Stages>,
    queue: Arc<Queue>,
    expiry: Arc<Expiry>,
    /// The runs that have a task.
    by_uid: HashMap<String, Latest>,
    /// Those of them that the list in progress has not shown yet.
    unlisted: HashSet<String>,
}

impl Runs {
    fn take(&mut self, event: Event<Run>) {
        match event {
            Event::Init => {
                self.unlisted = self.by_uid.keys().cloned().collect();
                self.expiry.list_begins();
            }
            Event::InitApply(run) => {
                self.unlisted.remove(run.uid());
                self.update(&run);
            }
            Event::InitDone => {
                for uid in std::mem::take(&mut self.unlisted) {
                    self.forget(&uid);
                }
                self.expiry.list_ends();
                self.queue.open();
                self.handles.list_ends();
            }
            Event::Apply(run) => self.update(&run),
            Event::Delete(run) => {
                self.forget(run.uid());
                self.expiry.forget(run.namespace(), run.uid());
            }
        }
    }

    fn update(&mut self, run: &Run) {
        if run.is_finished() {
            if let Some(latest) = self.by_uid.remove(run.uid()) {
                latest.offer(run);
            }
            self.expiry.add(run);
        } else if let Some(latest) = self.by_uid.get(run.uid()) {
            latest.offer(run);
        } else {
            self.start_task(run);
        }
    }

    /// The handle and the slot are made here and not in the task, so that they count in order and before any queue opens.
    fn start_task(&mut self, run: &Run) {
        let handle = self.handles.create(run);
        self.by_uid.insert(run.uid().to_owned(), handle.latest.clone());
        let slot = run.is_bound().then(|| self.queue.occupy(run.lane(), handle.position));
        tokio::spawn(self.stages.clone().work(handle, slot));
    }

    fn forget(&mut self, uid: &str) {
        if let Some(latest) = self.by_uid.remove(uid) {
            latest.mark_gone();
        }
    }
}
