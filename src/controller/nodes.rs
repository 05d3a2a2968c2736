//! The nodes that are cordoned, lost or faulty.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::runtime::watcher;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::follow::Index;

/// Limit: How long new warm pods prefer other nodes to one on which a pod failed.
const AVOID_FOR: Duration = Duration::from_mins(10);
/// Each is a line in every warm pod's manifest.
const MOST_AVOIDED: usize = 32;

#[derive(PartialEq)]
enum Condition {
    /// Cordoned, or not ready by its own word.
    Unavailable,
    /// It has stopped reporting.
    Lost,
}

#[derive(Default)]
pub struct Nodes {
    unavailable: Index<Condition>,
    failed_at: Mutex<HashMap<String, Instant>>,
}

impl Nodes {
    pub async fn follow(&self, client: Client) {
        let keep = |node| condition(&node);
        self.unavailable.follow(Api::<Node>::all(client), watcher::Config::default(), keep, || {}).await;
    }

    /// Whether the node is cordoned or not ready. A run that started there would probably be evicted.
    pub fn is_unavailable(&self, node: &str) -> bool {
        self.unavailable.read(|nodes| nodes.contains_key(&(String::new(), node.to_owned()))).unwrap_or(false)
    }

    pub fn is_lost(&self, node: &str) -> bool {
        let key = (String::new(), node.to_owned());
        self.unavailable.read(|nodes| nodes.get(&key) == Some(&Condition::Lost)).unwrap_or(false)
    }

    /// A faulty node holds no pods, so the scheduler would otherwise choose it for every one.
    pub fn avoid(&self, node: &str) {
        self.failed_at.lock().insert(node.to_owned(), Instant::now());
    }

    pub fn avoided(&self) -> Vec<String> {
        let mut failed_at = self.failed_at.lock();
        failed_at.retain(|_, at| at.elapsed() < AVOID_FOR);
        failed_at.keys().take(MOST_AVOIDED).cloned().collect()
    }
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
