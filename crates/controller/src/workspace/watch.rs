//! Watches all workspaces, and keeps one task for each.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client};
use tokio::sync::watch;

use super::object::Workspace;
use super::worker::Workers;
use crate::kube::Tasks;

/// `follows_crash` says that the last leader did not stop in order.
pub async fn watch_all(workers: Workers, client: Client, tasks: Tasks, follows_crash: bool) {
    let mut watcher =
        Watcher { workers: Arc::new(workers), tasks, follows_crash, known: HashMap::new(), unlisted: HashSet::new() };
    let config = Config::default().page_size(100);
    crate::kube::watch::events(Api::<Workspace>::all(client), config, |event| watcher.take(event)).await;
}

struct Watcher {
    workers: Arc<Workers>,
    tasks: Tasks,
    /// After a crash, this is true until the first list has ended.
    follows_crash: bool,
    /// The channel to each workspace's task, by UID. Dropping one tells the task that its workspace is deleted.
    known: HashMap<String, watch::Sender<Arc<Workspace>>>,
    /// The known workspaces that the list in progress has not shown yet.
    unlisted: HashSet<String>,
}

impl Watcher {
    fn take(&mut self, event: Event<Workspace>) {
        match event {
            Event::Init => self.unlisted = self.known.keys().cloned().collect(),
            Event::InitDone => {
                self.known.retain(|uid, _| !self.unlisted.contains(uid));
                self.follows_crash = false;
            }
            Event::InitApply(workspace) | Event::Apply(workspace) => self.update(workspace),
            Event::Delete(workspace) => {
                if let Some(latest) = self.known.remove(workspace.uid()) {
                    latest.send_replace(Arc::new(workspace));
                }
            }
        }
        self.workers.metrics.set_workspaces(self.known.len());
    }

    fn update(&mut self, workspace: Workspace) {
        let uid = workspace.uid().to_owned();
        self.unlisted.remove(&uid);
        if self.follows_crash {
            self.workers.suspects.add(&workspace);
        }
        if let Some(latest) = self.known.get(&uid) {
            latest.send_replace(Arc::new(workspace));
            return;
        }

        let (latest, versions) = watch::channel(Arc::new(workspace));
        self.workers.tracked.insert(uid.clone(), versions.clone());
        self.known.insert(uid, latest);
        self.tasks.spawn("workspace", self.workers.clone().work(versions));
    }
}
