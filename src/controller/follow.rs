//! Watching objects for as long as the process lives.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use futures::StreamExt;
use kube::api::ObjectMeta;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

pub trait Watchable: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static> Watchable for K {}

pub async fn events<K: Watchable>(api: Api<K>, config: watcher::Config, mut handle: impl FnMut(Event<K>)) {
    let mut events = watcher::watcher(api, config).boxed();
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => handle(event),
            Err(error) => {
                tracing::warn!(kind = %K::kind(&()), %error, "a watch broke");
                // No growing backoff: revocation waits on these watches, and there are only a few of them.
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
    }
}

/// Calls `changed` with all objects of a small kind, by name, once they are listed and after every change.
pub async fn mirror<K: Watchable>(api: Api<K>, mut changed: impl FnMut(&BTreeMap<String, K>)) {
    let mut all = BTreeMap::new();
    events(api, watcher::Config::default(), |event| {
        match event {
            Event::Init => return all.clear(),
            Event::InitApply(object) => return drop(all.insert(object.name_any(), object)),
            Event::InitDone => {}
            Event::Apply(object) => drop(all.insert(object.name_any(), object)),
            Event::Delete(object) => drop(all.remove(&object.name_any())),
        }
        changed(&all);
    })
    .await;
}

/// An object's namespace, which is empty if it has none, and its name.
pub type Key = (String, String);

/// What is needed of a kind whose objects are too many or too large to keep whole.
pub struct Index<T>(Mutex<Option<BTreeMap<Key, T>>>);

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: PartialEq> Index<T> {
    /// Holds what `keep` makes of each object, and calls `changed` when that differs.
    pub async fn follow<K: Watchable>(
        &self,
        api: Api<K>,
        config: watcher::Config,
        keep: impl Fn(K) -> Option<T>,
        changed: impl Fn(),
    ) {
        let key = |object: &K| (object.namespace().unwrap_or_default(), object.name_any());
        let mut listed = BTreeMap::new();
        events(api, config.page_size(100), |event| {
            let (key, kept) = match event {
                Event::Init => return listed.clear(),
                Event::InitApply(object) => return listed.extend(Some(key(&object)).zip(keep(object))),
                Event::InitDone => {
                    *self.0.lock() = Some(std::mem::take(&mut listed));
                    return changed();
                }
                Event::Apply(object) => (key(&object), keep(object)),
                Event::Delete(object) => (key(&object), None),
            };
            if self.set(key, kept) {
                changed();
            }
        })
        .await;
    }

    /// Whether that changed anything.
    fn set(&self, key: Key, kept: Option<T>) -> bool {
        let mut all = self.0.lock();
        let all = all.get_or_insert_default();
        let differs = all.remove(&key) != kept;
        all.extend(Some(key).zip(kept));
        differs
    }

    /// `None` until the kind has been listed.
    pub fn read<R>(&self, read: impl FnOnce(&BTreeMap<Key, T>) -> R) -> Option<R> {
        self.0.lock().as_ref().map(read)
    }
}

/// A watch can deliver a version after the answer to a later write. Versions of one object are ordered numbers.
pub fn is_newer(candidate: &ObjectMeta, known: &ObjectMeta) -> bool {
    let number = |meta: &ObjectMeta| meta.resource_version.as_ref()?.parse::<u128>().ok();
    number(candidate).zip(number(known)).is_none_or(|(candidate, known)| candidate > known)
}
