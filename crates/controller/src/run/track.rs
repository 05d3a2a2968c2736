//! Watches all runs, and keeps one task for each that has not finished.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client};

use super::handle::{Latest, RunHandle};
use super::object::Run;
use super::{Expiry, Stages};
use crate::admission::Queue;
use crate::kube::watch;

/// A page is in memory with its payloads, each of up to 1.5 MiB.
const PAGE: u32 = 25;

pub async fn track(client: Client, stages: Arc<Stages>, queue: Arc<Queue>, expiry: Arc<Expiry>) {
    let mut runs = Runs { stages, queue, expiry, by_uid: HashMap::new(), seen: 0 };
    let mut unlisted = HashSet::new();
    watch::events(Api::<Run>::all(client), Config::default().page_size(PAGE), |event| match event {
        Event::Init => {
            unlisted = runs.by_uid.keys().cloned().collect();
            runs.expiry.list_begins();
        }
        Event::InitApply(run) => {
            unlisted.remove(run.uid());
            runs.show(&run);
        }
        Event::InitDone => {
            for uid in std::mem::take(&mut unlisted) {
                runs.forget(&uid);
            }
            runs.expiry.list_ends();
            runs.queue.open();
            runs.stages.workspaces.turns.open();
        }
        Event::Apply(run) => runs.show(&run),
        Event::Delete(run) => {
            runs.forget(run.uid());
            runs.expiry.forget(run.namespace(), run.uid());
        }
    })
    .await;
}

struct Runs {
    stages: Arc<Stages>,
    queue: Arc<Queue>,
    expiry: Arc<Expiry>,
    by_uid: HashMap<String, Latest>,
    seen: u64,
}

impl Runs {
    fn show(&mut self, run: &Run) {
        if run.is_finished() {
            self.by_uid.remove(run.uid()).inspect(|latest| latest.offer(run));
            return self.expiry.show(run);
        }
        if let Some(latest) = self.by_uid.get(run.uid()) {
            return latest.offer(run);
        }
        self.seen += 1;
        // The turn and the slot are taken here and not in the task, so that they count in order, and before the queues open.
        let handle = RunHandle::new(run, self.seen, self.stages.workspaces.join(run));
        self.by_uid.insert(run.uid().to_owned(), handle.latest.clone());
        let slot = run.is_bound().then(|| self.queue.occupy(run.lane(), handle.place));
        tokio::spawn(self.stages.clone().work(handle, slot));
    }

    fn forget(&mut self, uid: &str) {
        if let Some(latest) = self.by_uid.remove(uid) {
            latest.mark_gone();
        }
    }
}
