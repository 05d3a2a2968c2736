//! The latest known version of each workspace that has a task.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::object::Workspace;
use super::objects::Objects;

/// The versions of one workspace. The channel closes when the workspace is deleted.
pub type Versions = watch::Receiver<Arc<Workspace>>;

/// The workspaces by UID. A deleted one stays here until its record in the bucket says that it is deleted.
#[derive(Default)]
pub struct Tracked(Mutex<HashMap<String, Versions>>);

impl Tracked {
    pub fn insert(&self, uid: String, versions: Versions) {
        self.0.lock().insert(uid, versions);
    }

    pub fn remove(&self, uid: &str) {
        self.0.lock().remove(uid);
    }

    pub fn latest(&self, uid: &str) -> Option<Arc<Workspace>> {
        self.0.lock().get(uid).map(|versions| versions.borrow().clone())
    }

    pub fn find_map<T>(&self, find: impl Fn(&Workspace) -> Option<T>) -> Option<T> {
        self.0.lock().values().find_map(|versions| find(&versions.borrow()))
    }

    /// Returns once a live read has shown that the workspace with this UID is gone.
    pub async fn until_deleted(&self, objects: &Objects, namespace: &str, name: &str, uid: &str) {
        loop {
            let versions = self.0.lock().get(uid).cloned();
            if let Some(mut versions) = versions {
                while versions.changed().await.is_ok() {}
            }
            if objects.read(namespace, name).await.is_none_or(|found| found.uid() != uid) {
                return;
            }
            // The workspace exists, so the watch has not shown it yet.
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}
