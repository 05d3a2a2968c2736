//! The latest Event of one kind about each pod that is starting. Only Events show that a pod's sandbox cannot be made,
//! or that its image is being pulled.
//!
//! One watch serves all: a list, even for one pod, makes the API server read every Event of the namespace from etcd.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Event;
use kube::runtime::watcher;
use kube::{Api, Client};
use parking_lot::Mutex;

use crate::kube::{Tasks, watch};

#[derive(Clone, Default)]
pub struct Warnings(Arc<Mutex<HashMap<String, Option<String>>>>);

/// Warnings about one pod are kept for as long as this lives.
pub struct Subscription<'a> {
    warnings: &'a Warnings,
    pod: &'a str,
}

impl Warnings {
    /// `selector` chooses the Events by their fields.
    pub fn start(client: &Client, namespace: &str, selector: &str, tasks: &Tasks) -> Self {
        let warnings = Self::default();
        let events = Api::<Event>::namespaced(client.clone(), namespace);

        let wanted = warnings.0.clone();
        let keep = move |seen| {
            if let watcher::Event::Apply(Event { involved_object, message, .. })
            | watcher::Event::InitApply(Event { involved_object, message, .. }) = seen
                && let Some(latest) = wanted.lock().get_mut(&involved_object.name.unwrap_or_default())
            {
                *latest = message;
            }
        };
        tasks.spawn_endless("pod events", watch::events(events, watcher::Config::default().fields(selector), keep));
        warnings
    }

    pub fn about<'a>(&'a self, pod: &'a str) -> Subscription<'a> {
        self.0.lock().insert(pod.to_owned(), None);
        Subscription { warnings: self, pod }
    }
}

impl Subscription<'_> {
    pub fn take(&self) -> Option<String> {
        self.warnings.0.lock().get_mut(self.pod)?.take()
    }
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        self.warnings.0.lock().remove(self.pod);
    }
}
