//! One watch for each agent namespace, shared by all who wait for its runs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use sandboxrun_api::tools::Reply;
use sandboxrun_api::{RunSpec, SandboxRun};
use sandboxrun_budget::{JsonSize, MemoryBudget, Reservation};
use tokio::sync::watch;

use crate::api_clients::acting_as;
use crate::identity::Account;
use crate::{labels, memory};

/// A watch is renewed this often, which also finds a connection that died in silence.
const WATCH_SECONDS: u32 = 60;

#[derive(Clone)]
pub enum RunUpdate {
    /// The run may have changed or gone, and must be read.
    Unknown,
    Known(Arc<SharedRun>),
}

/// One state of a run, which all who wait for it share.
pub struct SharedRun {
    /// The run lacks its code, its inputs and its replies' content, unless it is finished.
    pub run: SandboxRun,
    /// Each answer that is made of the run takes this much memory.
    pub answer_memory: u64,
    _reservation: Option<Reservation>,
}

impl RunUpdate {
    /// If the budget has no room for the run, the update is unknown, and each waiter reads the run within its own share.
    fn of(run: SandboxRun, budget: &Arc<MemoryBudget>) -> Self {
        let mut size = JsonSize::default();
        serde_json::to_writer(&mut size, &run).expect("a run is JSON");

        let Ok(reservation) = memory::reserve_at_once(budget, "watches", size.length + size.tree) else {
            return Self::Unknown;
        };
        Self::Known(Arc::new(SharedRun { run, answer_memory: memory::for_object(&size), _reservation: reservation }))
    }

    fn is_finished(&self) -> bool {
        matches!(self, Self::Known(shared) if shared.run.is_finished())
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Topic {
    namespace: String,
    /// This is a run's name, or the value of its label [`labels::MCP_CALL`].
    name: String,
}

type Waiters = Arc<Mutex<HashMap<Topic, watch::Sender<RunUpdate>>>>;

pub struct Watches(Waiters);

pub struct Subscription {
    waiters: Waiters,
    topic: Topic,
    updates: watch::Receiver<RunUpdate>,
}

impl Watches {
    /// Each watch is made as one of the namespace's agents, so that the service needs no right of its own on runs.
    pub fn start(kube_client: &kube::Client, agents: &[Account], budget: &Arc<MemoryBudget>) -> Self {
        let by_namespace: HashMap<_, _> = agents.iter().map(|account| (&account.namespace, account)).collect();
        let waiters = Waiters::default();
        for (namespace, account) in by_namespace {
            let watch = NamespaceWatch {
                runs: Api::namespaced(acting_as(kube_client, account, None), namespace),
                namespace: namespace.clone(),
                waiters: waiters.clone(),
                budget: budget.clone(),
            };
            tokio::spawn(watch.run());
        }
        Self(waiters)
    }

    /// Subscribe before the run is read or made, so that no update is missed.
    pub fn subscribe(&self, namespace: &str, name: &str) -> Subscription {
        let topic = Topic { namespace: namespace.to_owned(), name: name.to_owned() };
        let mut waiters = self.0.lock();
        let sender = waiters.entry(topic.clone()).or_insert_with(|| watch::Sender::new(RunUpdate::Unknown));
        Subscription { waiters: self.0.clone(), topic, updates: sender.subscribe() }
    }
}

impl Subscription {
    pub fn name(&self) -> &str {
        &self.topic.name
    }

    pub async fn next(&mut self) -> RunUpdate {
        // This cannot fail, because the sender stays for as long as any subscription does.
        let _ = self.updates.changed().await;
        self.updates.borrow_and_update().clone()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut waiters = self.waiters.lock();
        // This receiver must go while the lock is held, or two that leave at once would each count the other.
        self.updates = watch::channel(RunUpdate::Unknown).1;
        if waiters.get(&self.topic).is_some_and(watch::Sender::is_closed) {
            waiters.remove(&self.topic);
        }
    }
}

struct NamespaceWatch {
    runs: Api<SandboxRun>,
    namespace: String,
    waiters: Waiters,
    budget: Arc<MemoryBudget>,
}

impl NamespaceWatch {
    async fn run(self) {
        let limit = Duration::from_secs((WATCH_SECONDS + 10).into());
        let mut version = None;
        loop {
            let watched = tokio::time::timeout(limit, Box::pin(self.watch_once(&mut version))).await;
            let Ok(Err(error)) = watched else { continue };

            tracing::warn!(namespace = self.namespace, %error, "a watch broke");
            // Only after a broken connection can the watch go on where it ended.
            if matches!(error, kube::Error::Api(_) | kube::Error::SerdeError(_)) {
                version = None;
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    async fn watch_once(&self, version: &mut Option<String>) -> kube::Result<()> {
        if version.is_none() {
            *version = self.runs.list_metadata(&ListParams::default().limit(1)).await?.metadata.resource_version;
            self.report_gap();
        }

        let params = WatchParams::default().labels(labels::OWNER).timeout(WATCH_SECONDS);
        let from = version.clone().unwrap_or_default();
        let mut events = std::pin::pin!(self.runs.watch(&params, &from).await?);
        while let Some(event) = events.try_next().await? {
            let is_deleted = matches!(event, WatchEvent::Deleted(_));
            match event {
                WatchEvent::Added(run) | WatchEvent::Modified(run) | WatchEvent::Deleted(run) => {
                    *version = run.resource_version();
                    self.publish(run, is_deleted);
                }
                WatchEvent::Bookmark(bookmark) => *version = Some(bookmark.metadata.resource_version),
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
            }
        }
        Ok(())
    }

    /// Wakes every waiter, since updates may have been missed. A result that was seen stays, because the run's TTL may
    /// have removed it.
    fn report_gap(&self) {
        for (topic, sender) in self.waiters.lock().iter() {
            if topic.namespace == self.namespace {
                sender.send_modify(|update| {
                    if !update.is_finished() {
                        *update = RunUpdate::Unknown;
                    }
                });
            }
        }
    }

    fn publish(&self, mut run: SandboxRun, is_deleted: bool) {
        if let Some(call) = run.labels().get(labels::MCP_CALL)
            && let Some(sender) = self.sender(call.clone())
        {
            sender.send_replace(RunUpdate::Unknown);
        }

        let Some(sender) = self.sender(run.name_any()) else { return };
        if is_deleted && !run.is_finished() {
            sender.send_replace(RunUpdate::Unknown);
            return;
        }

        run.metadata.managed_fields = None;
        if !run.is_finished() {
            let replies = run.spec.replies.iter().map(|reply| Reply { id: reply.id, ..Reply::default() }).collect();
            run.spec =
                RunSpec { limits: run.spec.limits, requester: run.spec.requester, replies, ..RunSpec::default() };
        }
        sender.send_replace(RunUpdate::of(run, &self.budget));
    }

    fn sender(&self, name: String) -> Option<watch::Sender<RunUpdate>> {
        self.waiters.lock().get(&Topic { namespace: self.namespace.clone(), name }).cloned()
    }
}
