//! Waits for the ends of many objects over one watch.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

const PATIENCE: Duration = Duration::from_mins(20);

/// Hands each object that has ended to whoever waits for its name.
pub struct Ends<K> {
    waiting: Arc<Mutex<HashMap<String, oneshot::Sender<K>>>>,
    watch: JoinHandle<()>,
}

impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static> Ends<K> {
    pub fn watch(api: Api<K>, has_ended: fn(&K) -> bool) -> Self {
        let waiting = Arc::<Mutex<HashMap<_, oneshot::Sender<K>>>>::default();
        let shared = waiting.clone();
        let watch = tokio::spawn(async move {
            let mut objects = watcher(api, watcher::Config::default()).default_backoff().applied_objects().boxed();
            while let Some(object) = objects.next().await {
                if let Some(object) = object.ok().filter(has_ended)
                    && let Some(waiter) = shared.lock().unwrap().remove(&object.name_any())
                {
                    let _ = waiter.send(object);
                }
            }
        });
        Self { waiting, watch }
    }

    /// Has `create` make an object of a new name, and waits for its end.
    pub async fn of(&self, create: impl AsyncFnOnce(&str)) -> K {
        let name = format!("bench-{:012x}", rand::random::<u64>() >> 16);
        let (sender, end) = oneshot::channel();
        self.waiting.lock().unwrap().insert(name.clone(), sender);
        create(&name).await;
        tokio::time::timeout(PATIENCE, end).await.unwrap_or_else(|_| panic!("{name} did not end")).unwrap()
    }
}

impl<K> Drop for Ends<K> {
    fn drop(&mut self) {
        self.watch.abort();
    }
}
