//! What a run's fate depends on beside the run itself: the policies, the RuntimeClasses, the fence and admission.

mod admission;
mod fence;
mod readiness;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::node::v1::RuntimeClass;
use kube::api::ListParams;
use kube::core::DeserializeGuard;
use kube::{Api, Resource};
use tokio::sync::mpsc;

pub use admission::Admission;
pub use readiness::publish_readiness;

use super::{Cluster, follow};
use crate::api::{SandboxPolicy, runtime_class};
use crate::plan::Origin;

/// One malformed policy must not stop the watch of all.
type Guarded = DeserializeGuard<SandboxPolicy>;

#[derive(Clone, Debug)]
pub struct Policy {
    pub origin: Origin,
    /// The error says why it cannot be read.
    pub read: Result<Arc<SandboxPolicy>, String>,
}

/// By version, so that a write of a policy's status wakes no run.
impl PartialEq for Policy {
    fn eq(&self, other: &Self) -> bool {
        self.origin == other.origin
    }
}

impl From<&Guarded> for Policy {
    fn from(guarded: &Guarded) -> Self {
        let origin = Origin::of(guarded.meta());
        let unreadable = |error: &str| {
            format!("policy {:?} cannot be read; mend it, or upgrade the controller: {error}", origin.name)
        };
        Self {
            read: guarded
                .0
                .as_ref()
                .map(|policy| Arc::new(policy.clone()))
                .map_err(|invalid| unreadable(&invalid.error)),
            origin,
        }
    }
}

#[derive(Clone, Debug)]
pub struct World {
    pub policies: BTreeMap<String, Policy>,
    pub runtime_classes: BTreeSet<String>,
    /// Whether the NetworkPolicies of the sandbox namespace keep it closed.
    pub fence: Result<(), String>,
    pub admission: Admission,
}

impl Default for World {
    fn default() -> Self {
        Self {
            policies: BTreeMap::new(),
            runtime_classes: BTreeSet::new(),
            fence: Ok(()),
            admission: Admission::Unknown,
        }
    }
}

impl World {
    pub fn policies(&self) -> impl Iterator<Item = &SandboxPolicy> {
        self.policies.values().filter_map(|policy| policy.read.as_deref().ok())
    }

    /// Why no run at all may be dispatched.
    pub fn breach(&self) -> Option<&str> {
        let forgeable = (self.admission == Admission::Open).then_some(admission::OPEN);
        self.fence.as_ref().err().map(String::as_str).or(forgeable)
    }

    pub fn missing_class(&self, policy: &SandboxPolicy) -> Option<String> {
        policy
            .spec
            .isolation
            .runtime_class_name
            .as_deref()
            .filter(|class| !self.runtime_classes.contains(*class))
            .map(|class| runtime_class::missing(class, &self.runtime_classes))
    }

    /// All that bears on a run of this policy, read from the API server. A watch may lag, and a run is never
    /// condemned on its word alone.
    pub async fn live(cluster: &Cluster, policy: &str) -> kube::Result<Self> {
        let all = ListParams::default();
        let apis = apis(cluster);
        let (read, classes, fences) =
            tokio::try_join!(apis.0.get_opt(policy), apis.1.list_metadata(&all), apis.2.list(&all))?;
        Ok(Self {
            policies: read.iter().map(|read| (policy.to_owned(), read.into())).collect(),
            runtime_classes: classes.into_iter().filter_map(|class| class.metadata.name).collect(),
            fence: fence::check(fences.iter(), &cluster.config.system_namespace),
            admission: cluster.world.borrow().admission,
        })
    }
}

fn apis(cluster: &Cluster) -> (Api<Guarded>, Api<RuntimeClass>, Api<NetworkPolicy>) {
    let client = || cluster.client.clone();
    (Api::all(client()), Api::all(client()), Api::namespaced(client(), &cluster.config.sandbox_namespace))
}

/// Starts keeping `cluster.world` true, and returns once each part has been listed.
pub async fn start(cluster: &'static Cluster) {
    let (policies, classes, fences) = apis(cluster);
    let (listed, mut unlisted) = mpsc::channel::<()>(1);
    tokio::spawn(keep(
        cluster,
        policies,
        listed.clone(),
        |world| &mut world.policies,
        |all| all.iter().map(|(name, policy)| (name.clone(), policy.into())).collect(),
    ));
    tokio::spawn(keep(
        cluster,
        classes,
        listed.clone(),
        |world| &mut world.runtime_classes,
        |all| all.keys().cloned().collect(),
    ));
    tokio::spawn(keep(
        cluster,
        fences,
        listed,
        |world| &mut world.fence,
        |all| fence::check(all.values(), &cluster.config.system_namespace),
    ));
    tokio::spawn(admission::keep_probing(cluster));
    unlisted.recv().await;
}

/// Keeps one part of the world equal to what `read` makes of one kind. `listed` is dropped after the first list.
async fn keep<K: follow::Watchable, T: PartialEq>(
    cluster: &Cluster,
    api: Api<K>,
    listed: mpsc::Sender<()>,
    part: fn(&mut World) -> &mut T,
    read: impl Fn(&BTreeMap<String, K>) -> T,
) {
    let mut listed = Some(listed);
    follow::mirror(api, |all| {
        set(cluster, part, read(all));
        listed.take();
    })
    .await;
}

fn set<T: PartialEq>(cluster: &Cluster, part: fn(&mut World) -> &mut T, value: T) {
    cluster.world.send_if_modified(|world| {
        let differs = *part(world) != value;
        *part(world) = value;
        differs
    });
}
