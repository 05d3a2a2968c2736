//! The pods of the sandbox namespace as the watch shows them, and which of them a task of this process owns.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Preconditions};
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use sandboxrun_api::labels;
use tokio::sync::watch;

use super::diagnose::has_stopped;
use crate::kube::watch::{Cache, is_newer};
use crate::kube::{Clients, Tasks};
use crate::state::Activity;

/// The latest known version of a pod, or `None` once it is gone.
type View = Option<Arc<Pod>>;

pub struct Pods {
    namespace: String,
    cache: Cache<Pod>,
    guarded: Arc<Mutex<HashMap<String, Guarded>>>,
    for_stopping: Api<Pod>,
    for_reading: Api<Pod>,
    for_cleanup: Api<Pod>,
    activity: Arc<Activity>,
    tasks: Tasks,
}

struct Guarded {
    view: watch::Sender<View>,
    /// This stays true once the pod's container was seen to exit, since the pod may be gone before anyone looks.
    stopped: Arc<AtomicBool>,
    /// A new pod may be missing from a list that began before it was created. One that was seen is gone if missing.
    was_seen: bool,
}

impl Pods {
    pub fn start(clients: &Clients, namespace: &str, activity: Arc<Activity>, tasks: &Tasks) -> Arc<Self> {
        let api = |client: &kube::Client| Api::<Pod>::namespaced(client.clone(), namespace);
        let guarded = Arc::new(Mutex::new(HashMap::<String, Guarded>::new()));
        let shared = guarded.clone();
        let own_namespace = namespace.to_owned();
        let update_guards = move |cache: &Cache<Pod>, event: &Event<Pod>| {
            let show = |name: &str, guarded: &mut Guarded| guarded.show(cache.get(Some(&own_namespace), name));
            let mut all = shared.lock();
            if let Event::Apply(pod) | Event::Delete(pod) = event {
                let name = pod.name_any();
                if let Some(guarded) = all.get_mut(&name) {
                    if has_stopped(pod) {
                        guarded.stopped.store(true, Ordering::SeqCst);
                    }
                    show(&name, guarded);
                }
            } else {
                all.iter_mut().for_each(|(name, guarded)| show(name, guarded));
            }
        };

        Arc::new(Self {
            namespace: namespace.to_owned(),
            cache: Cache::start(tasks, api(&clients.streams), watcher::Config::default(), |_| {}, update_guards),
            guarded,
            for_stopping: api(&clients.revocation),
            for_reading: api(&clients.result),
            for_cleanup: api(&clients.used_pods),
            activity,
            tasks: tasks.clone(),
        })
    }

    /// `uid` is `None` for a pod that is yet to be created.
    pub fn guard(self: &Arc<Self>, name: String, uid: Option<String>) -> PodGuard {
        let view = watch::Sender::new(None);
        let stopped = Arc::new(AtomicBool::new(false));
        let mut guarded = self.guarded.lock();
        let was_seen = self.cache.get(Some(&self.namespace), &name).is_some();
        guarded.insert(name.clone(), Guarded { view: view.clone(), stopped: stopped.clone(), was_seen });
        PodGuard { pods: self.clone(), name, uid, urgent: false, view, stopped }
    }

    pub fn all(&self) -> Vec<Arc<Pod>> {
        self.cache.all().unwrap_or_default()
    }

    /// The pods with this value of the role label that no task owns and that are not being deleted.
    pub fn unguarded(&self, role: &str) -> Vec<Arc<Pod>> {
        let mut pods = self.all();
        let guarded = self.guarded.lock();
        pods.retain(|pod| {
            pod.labels().get(labels::ROLE).is_some_and(|value| value == role)
                && pod.metadata.deletion_timestamp.is_none()
                && !guarded.contains_key(&pod.name_any())
        });
        pods
    }

    pub async fn read(&self, name: &str) -> kube::Result<Option<Pod>> {
        self.for_reading.get_opt(name).await
    }

    /// Tries once, since the sweep deletes a pod that is still there. An urgent deletion goes before all other
    /// requests.
    pub async fn delete(&self, name: &str, preconditions: Preconditions, urgent: bool) {
        let api = if urgent { &self.for_stopping } else { &self.for_cleanup };
        match api.delete(name, &DeleteParams::default().preconditions(preconditions)).await {
            Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => {}
            Err(error) => tracing::warn!(pod = name, %error, "cannot delete a pod"),
            Ok(_) => {}
        }
    }
}

impl Guarded {
    fn show(&mut self, cached: View) {
        match cached {
            Some(pod) => {
                self.was_seen = true;
                update_if_newer(&self.view, pod);
            }
            None if self.was_seen => drop(self.view.send_replace(None)),
            None => {}
        }
    }
}

fn update_if_newer(view: &watch::Sender<View>, pod: Arc<Pod>) {
    view.send_if_modified(|seen| {
        let newer = seen.as_ref().is_none_or(|seen| is_newer(&pod.metadata, &seen.metadata));
        if newer {
            *seen = Some(pod);
        }
        newer
    });
}

/// A pod that one task owns. Dropping the guard deletes the pod.
pub struct PodGuard {
    pods: Arc<Pods>,
    pub name: String,
    /// The UID is unknown until the pod is created. Without it the guard deletes nothing, and the sweep finds the pod.
    pub uid: Option<String>,
    /// The code may be running or have a way out, or a run needs the room, so the deletion does not wait.
    pub urgent: bool,
    view: watch::Sender<View>,
    stopped: Arc<AtomicBool>,
}

impl PodGuard {
    /// Waits for the kubelet to report that the pod's container has exited. Returns false if the pod goes without that.
    pub async fn until_stopped(&self) -> bool {
        let mut changes = self.changes();
        let _ = changes.wait_for(|view| view.as_deref().is_none_or(has_stopped)).await;
        self.stopped.load(Ordering::SeqCst) || self.view().is_some_and(|pod| has_stopped(&pod))
    }

    pub fn view(&self) -> View {
        self.view.borrow().clone()
    }

    pub fn changes(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    /// Takes in the API server's answer to a write.
    pub fn update(&self, pod: Pod) {
        update_if_newer(&self.view, Arc::new(pod));
    }

    /// Reads the pod live. One of the same name and another UID counts as gone.
    pub async fn refresh(&self) -> kube::Result<View> {
        match self.pods.read(&self.name).await?.filter(|pod| pod.metadata.uid == self.uid) {
            Some(pod) => self.update(pod),
            None => drop(self.view.send_replace(None)),
        }
        Ok(self.view())
    }

    /// Deletes the pod now, without letting go of it.
    pub async fn destroy(&self) {
        if self.uid.is_some() {
            self.pods.delete(&self.name, Preconditions { uid: self.uid.clone(), resource_version: None }, true).await;
        }
    }
}

impl Drop for PodGuard {
    fn drop(&mut self) {
        let pods = self.pods.clone();
        let name = std::mem::take(&mut self.name);
        let uid = self.uid.take();
        let urgent = self.urgent || pods.activity.quota_is_full();

        self.pods.tasks.spawn("pod deletion", async move {
            if uid.is_some() {
                if !urgent {
                    pods.activity.quiet(Duration::from_secs(2)).await;
                }
                pods.delete(&name, Preconditions { uid, resource_version: None }, urgent).await;
            }
            pods.guarded.lock().remove(&name);
        });
    }
}
