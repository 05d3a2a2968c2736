//! One watch for each agent namespace, shared by all who wait for its runs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use sandboxrun_api::{RunSpec, SandboxRun};
use sandboxrun_budget::{Budget, Reservation};
use tokio::sync::watch;

use super::auth::Account;
use super::caller::{CALL_LABEL, OWNER_LABEL, acting_as};
use super::memory;
use sandboxrun_budget::JsonSize;

/// A watch is renewed this often, which also finds a connection that died in silence.
const WATCH_SECONDS: u32 = 60;

#[derive(Clone)]
pub enum Change {
    /// The run may have changed or gone, and must be read.
    Unknown,
    To(Arc<Seen>),
}

/// One state of a run, which all who wait for it share.
pub struct Seen {
    /// Without its code and inputs, unless it is finished.
    pub run: SandboxRun,
    /// What each answer that is made of it takes.
    pub memory: u64,
    _reservation: Option<Reservation>,
}

impl Change {
    /// If there is no room for the run, each waiter reads it within its own share.
    fn to(run: SandboxRun, budget: &Arc<Budget>) -> Self {
        let mut size = JsonSize::default();
        serde_json::to_writer(&mut size, &run).expect("a run is JSON");
        match memory::reserve_at_once(budget, "watches", size.length + size.tree) {
            Ok(reservation) => {
                Self::To(Arc::new(Seen { run, memory: memory::for_object(&size), _reservation: reservation }))
            }
            Err(_) => Self::Unknown,
        }
    }
}

/// By namespace, and by the run's name or the value of its `CALL_LABEL`.
type Waiting = Arc<Mutex<HashMap<(String, String), watch::Sender<Change>>>>;

pub struct Watches(Waiting);

pub struct Subscription {
    waiting: Waiting,
    key: (String, String),
    changes: watch::Receiver<Change>,
}

impl Watches {
    /// Each watch is made as one of the namespace's agents, so that the service needs no right of its own on runs.
    pub fn start(client: &Client, agents: &[Account], budget: &Arc<Budget>) -> Self {
        let by_namespace: HashMap<_, _> = agents.iter().map(|account| (&account.namespace, account)).collect();
        let waiting = Waiting::default();
        for (namespace, account) in by_namespace {
            let runs = Api::namespaced(acting_as(client, account, None), namespace);
            tokio::spawn(follow(runs, namespace.clone(), waiting.clone(), budget.clone()));
        }
        Self(waiting)
    }

    /// Subscribe before the run is read or made, so that no change is missed.
    pub fn subscribe(&self, namespace: &str, name: &str) -> Subscription {
        let key = (namespace.to_owned(), name.to_owned());
        let changes =
            self.0.lock().entry(key.clone()).or_insert_with(|| watch::Sender::new(Change::Unknown)).subscribe();
        Subscription { waiting: self.0.clone(), key, changes }
    }
}

impl Subscription {
    pub fn name(&self) -> &str {
        &self.key.1
    }

    pub async fn next(&mut self) -> Change {
        // The sender stays for as long as any subscription does.
        let _ = self.changes.changed().await;
        self.changes.borrow_and_update().clone()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut waiting = self.waiting.lock();
        // This receiver must go while the lock is held, or two that leave at once would each count the other.
        self.changes = watch::channel(Change::Unknown).1;
        if waiting.get(&self.key).is_some_and(watch::Sender::is_closed) {
            waiting.remove(&self.key);
        }
    }
}

async fn follow(runs: Api<SandboxRun>, namespace: String, waiting: Waiting, budget: Arc<Budget>) {
    let mut version = None;
    loop {
        let limit = Duration::from_secs((WATCH_SECONDS + 10).into());
        let watched =
            tokio::time::timeout(limit, Box::pin(watch_once(&runs, &namespace, &mut version, &waiting, &budget))).await;
        if let Ok(Err(error)) = watched {
            tracing::warn!(namespace, %error, "a watch broke");
            // Only a broken connection can be taken up where it ended.
            version.take_if(|_| matches!(error, kube::Error::Api(_) | kube::Error::SerdeError(_)));
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}

async fn watch_once(
    runs: &Api<SandboxRun>,
    namespace: &str,
    version: &mut Option<String>,
    waiting: &Waiting,
    budget: &Arc<Budget>,
) -> kube::Result<()> {
    if version.is_none() {
        *version = runs.list_metadata(&ListParams::default().limit(1)).await?.metadata.resource_version;
        for (_, waiters) in waiting.lock().iter().filter(|((of, _), _)| of == namespace) {
            waiters.send_if_modified(forget);
        }
    }
    let (params, from) =
        (WatchParams::default().labels(OWNER_LABEL).timeout(WATCH_SECONDS), version.clone().unwrap_or_default());
    let mut events = std::pin::pin!(runs.watch(&params, &from).await?);
    while let Some(event) = events.try_next().await? {
        let (mut run, is_deleted) = match event {
            WatchEvent::Added(run) | WatchEvent::Modified(run) => (run, false),
            WatchEvent::Deleted(run) => (run, true),
            WatchEvent::Bookmark(mark) => {
                *version = Some(mark.metadata.resource_version);
                continue;
            }
            WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
        };
        *version = run.resource_version();
        if let Some(label) = run.labels().get(CALL_LABEL)
            && let Some(stops) = waiting.lock().get(&(namespace.to_owned(), label.clone()))
        {
            stops.send_replace(Change::Unknown);
        }
        let Some(waiters) = waiting.lock().get(&(namespace.to_owned(), run.name_any())).cloned() else { continue };
        run.metadata.managed_fields = None;
        if is_deleted && !run.is_finished() {
            waiters.send_replace(Change::Unknown);
            continue;
        }
        if !run.is_finished() {
            run.spec = RunSpec { limits: run.spec.limits, requester: run.spec.requester, ..RunSpec::default() };
        }
        waiters.send_replace(Change::to(run, budget));
    }
    Ok(())
}

/// A result that was seen stays, since its TTL may have removed the run.
fn forget(change: &mut Change) -> bool {
    if !matches!(change, Change::To(seen) if seen.run.is_finished()) {
        *change = Change::Unknown;
    }
    true
}
