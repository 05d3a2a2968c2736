//! The nodes: which are cordoned, lost or faulty, and how large they are.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, NodeStatus};
use kube::runtime::watcher;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::kube::Tasks;
use crate::kube::watch::Cache;

/// Limit: How long new warm pods prefer other nodes to one on which a pod failed.
const AVOID_FOR: Duration = Duration::from_mins(10);
/// The number is bounded, because each avoided node adds a line to every warm pod's manifest.
const MAX_AVOIDED: usize = 32;

#[derive(PartialEq)]
enum Condition {
    /// The node is cordoned, or reports that it is not ready.
    Unavailable,
    /// It has stopped reporting.
    Lost,
}

pub struct Nodes {
    cache: Cache<Node>,
    failed_at: Mutex<HashMap<String, Instant>>,
}

impl Nodes {
    pub fn start(client: &Client, tasks: &Tasks) -> Arc<Self> {
        let cache = Cache::start(tasks, Api::all(client.clone()), watcher::Config::default(), trim, |_, _| {});
        Arc::new(Self { cache, failed_at: Mutex::default() })
    }

    /// Returns the nodes that can take a pod.
    pub fn available(&self) -> Vec<Arc<Node>> {
        self.cache.all().into_iter().flatten().filter(|node| condition(node).is_none()).collect()
    }

    /// Whether the node is cordoned or not ready. A run that started there would probably be evicted.
    pub fn is_unavailable(&self, node: &str) -> bool {
        self.cache.get(None, node).is_some_and(|node| condition(&node).is_some())
    }

    pub fn is_lost(&self, node: &str) -> bool {
        self.cache.get(None, node).is_some_and(|node| condition(&node) == Some(Condition::Lost))
    }

    /// A faulty node holds no pods, so the scheduler would otherwise choose it for every one.
    pub fn avoid(&self, node: &str) {
        self.failed_at.lock().insert(node.to_owned(), Instant::now());
    }

    pub fn avoided(&self) -> Vec<String> {
        let mut failed_at = self.failed_at.lock();
        failed_at.retain(|_, at| at.elapsed() < AVOID_FOR);
        failed_at.keys().take(MAX_AVOIDED).cloned().collect()
    }
}

fn trim(node: &mut Node) {
    node.metadata.annotations = None;
    let NodeStatus { allocatable, mut conditions, .. } = node.status.take().unwrap_or_default();
    if let Some(all) = &mut conditions {
        all.retain(|condition| condition.type_ == "Ready");
    }
    node.status = Some(NodeStatus { allocatable, conditions, ..NodeStatus::default() });
}

fn condition(node: &Node) -> Option<Condition> {
    let mut conditions = node.status.iter().flat_map(|status| &status.conditions).flatten();
    let cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
    match conditions.find(|condition| condition.type_ == "Ready").map(|ready| ready.status.as_str()) {
        Some("Unknown") => Some(Condition::Lost),
        Some("True") if !cordoned => None,
        _ => Some(Condition::Unavailable),
    }
}
