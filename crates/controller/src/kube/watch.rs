//! Watching objects for as long as the process lives.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::api::ObjectMeta;
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use super::Tasks;

pub trait Watchable: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static> Watchable for K {}

pub async fn events<K: Watchable>(api: Api<K>, config: watcher::Config, mut handle: impl FnMut(Event<K>)) {
    let mut events = watcher::watcher(api, config).boxed();
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => handle(event),
            Err(error) => {
                tracing::warn!(kind = %K::kind(&()), %error, "a watch broke");
                // The pause does not grow, because revocation waits on these watches and there are only a few of them.
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
    }
}

/// The objects of one kind, in the store of a kube reflector.
#[derive(Clone)]
pub struct Cache<K: Watchable> {
    store: Store<K>,
    listed: CancellationToken,
}

impl<K: Watchable> Cache<K> {
    /// `trim` drops what is not needed of an object. `changed` is called after each full list and each change.
    pub fn start(
        tasks: &Tasks,
        api: Api<K>,
        config: watcher::Config,
        trim: fn(&mut K),
        mut changed: impl FnMut(&Self, &Event<K>) + Send + 'static,
    ) -> Self {
        let (store, mut writer) = reflector::store();
        let cache = Self { store, listed: CancellationToken::new() };

        let own = cache.clone();
        let handle = move |mut event: Event<K>| {
            if let Event::Apply(object) | Event::InitApply(object) = &mut event {
                object.meta_mut().managed_fields = None;
                trim(object);
            }
            writer.apply_watcher_event(&event);
            if !matches!(event, Event::Init | Event::InitApply(_)) {
                own.listed.cancel();
                changed(&own, &event);
            }
        };

        tasks.spawn_endless(std::any::type_name::<K>(), events(api, config.page_size(100), handle));
        cache
    }

    /// Returns `None` until the kind has been listed.
    pub fn all(&self) -> Option<Vec<Arc<K>>> {
        self.listed.is_cancelled().then(|| self.store.state())
    }

    pub fn get(&self, namespace: Option<&str>, name: &str) -> Option<Arc<K>> {
        let mut key = ObjectRef::new(name);
        key.namespace = namespace.map(str::to_owned);
        self.store.get(&key)
    }
}

/// A watch can deliver a version after the answer to a later write. Versions of one object are ordered numbers.
pub fn is_newer(candidate: &ObjectMeta, known: &ObjectMeta) -> bool {
    let number = |meta: &ObjectMeta| meta.resource_version.as_ref()?.parse::<u128>().ok();
    match (number(candidate), number(known)) {
        (Some(candidate), Some(known)) => candidate > known,
        _ => true,
    }
}
