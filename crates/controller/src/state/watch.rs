//! Keeps a [`ClusterState`] up to date, and reads it live for decisions that must not rest on a stale cache.

use std::sync::Arc;

use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::node::v1::RuntimeClass;
use kube::api::ListParams;
use kube::core::DeserializeGuard;
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use sandboxrun_api::SandboxPolicy;
use tokio::sync::{mpsc, watch};

use super::network_policy_check::network_policy_check;
use super::{ClusterState, admission_check};
use crate::config::Config;
use crate::kube::watch::{Cache, Watchable};
use crate::kube::{Clients, SingleFlight, Tasks};

type Live = Result<Arc<ClusterState>, Arc<kube::Error>>;

#[derive(Clone)]
pub struct StateWatch(Arc<Shared>);

struct Shared {
    state: watch::Sender<ClusterState>,
    /// The live reads in progress, by policy and by whether code is running.
    live: SingleFlight<(String, bool), Live>,
    revocation: Client,
    waiting: Client,
    system_namespace: String,
    sandbox_namespace: String,
}

impl StateWatch {
    /// Returns once each kind has been listed.
    pub async fn start(clients: &Clients, config: &Config, tasks: &Tasks) -> Self {
        let this = Self(Arc::new(Shared {
            state: watch::Sender::default(),
            live: SingleFlight::default(),
            revocation: clients.revocation.clone(),
            waiting: clients.waiting.clone(),
            system_namespace: config.system_namespace.clone(),
            sandbox_namespace: config.sandbox_namespace.clone(),
        }));
        let (policies, classes, network_policies) = this.apis(&clients.streams);
        let (listing, mut listed) = mpsc::channel(1);

        let by_name = |all: &[Arc<DeserializeGuard<SandboxPolicy>>]| {
            all.iter().map(|policy| (policy.name_any(), (&**policy).into())).collect()
        };
        this.mirror(tasks, policies, listing.clone(), |state| &mut state.policies, by_name);
        let kinds = |all: &[Arc<RuntimeClass>]| all.iter().map(|class| (class.name_any(), (&**class).into())).collect();
        this.mirror(tasks, classes, listing.clone(), |state| &mut state.runtime_classes, kinds);

        let namespace = config.system_namespace.clone();
        let check = move |all: &[Arc<NetworkPolicy>]| network_policy_check(all.iter().map(Arc::as_ref), &namespace);
        this.mirror(tasks, network_policies, listing, |state| &mut state.network_policies, check);

        let state = this.clone();
        let runs = Api::namespaced(clients.revocation.clone(), &config.system_namespace);
        tasks.spawn_endless(
            "admission check",
            admission_check::keep_checking(runs, move |found| state.set(|state| &mut state.admission, found)),
        );

        // Nothing is ever sent, so this returns when the last sender is dropped.
        listed.recv().await;
        this
    }

    /// The cached state. Do not hold it across an await.
    pub fn current(&self) -> watch::Ref<'_, ClusterState> {
        self.0.state.borrow()
    }

    pub fn changes(&self) -> watch::Receiver<ClusterState> {
        self.0.state.subscribe()
    }

    /// Reads from the API server all that bears on a run of this policy. Runs that ask together share one read, and
    /// those
    /// whose code is running never wait for those whose code is not.
    pub async fn live(&self, policy: &str, code_is_running: bool) -> Live {
        let client = if code_is_running { &self.0.revocation } else { &self.0.waiting };
        let read = || async { self.read(client, policy).await.map(Arc::new).map_err(Arc::new) };
        self.0.live.read((policy.to_owned(), code_is_running), read).await
    }

    async fn read(&self, client: &Client, policy: &str) -> kube::Result<ClusterState> {
        let (policies, classes, network_policies) = self.apis(client);
        let all = ListParams::default();
        let (found, classes, network_policies) =
            tokio::try_join!(policies.get_opt(policy), classes.list(&all), network_policies.list(&all))?;

        Ok(ClusterState {
            policies: found.iter().map(|found| (policy.to_owned(), found.into())).collect(),
            runtime_classes: classes.iter().map(|class| (class.name_any(), class.into())).collect(),
            network_policies: network_policy_check(network_policies.iter(), &self.0.system_namespace),
            admission: self.current().admission,
        })
    }

    fn apis(&self, client: &Client) -> (Api<DeserializeGuard<SandboxPolicy>>, Api<RuntimeClass>, Api<NetworkPolicy>) {
        (Api::all(client.clone()), Api::all(client.clone()), Api::namespaced(client.clone(), &self.0.sandbox_namespace))
    }

    /// Keeps one part of the state equal to what `read` makes of one kind. `listing` is dropped after the first list.
    fn mirror<K: Watchable, T: PartialEq + 'static>(
        &self,
        tasks: &Tasks,
        api: Api<K>,
        listing: mpsc::Sender<()>,
        part: fn(&mut ClusterState) -> &mut T,
        read: impl Fn(&[Arc<K>]) -> T + Send + 'static,
    ) {
        let this = self.clone();
        let mut listing = Some(listing);
        Cache::start(
            tasks,
            api,
            watcher::Config::default(),
            |_| {},
            move |cache, _| {
                let mut all = cache.all().unwrap_or_default();
                // In the order of a live list, so that both give the same message.
                all.sort_by_key(|object| object.name_any());
                this.set(part, read(&all));
                listing.take();
            },
        );
    }

    fn set<T: PartialEq>(&self, part: fn(&mut ClusterState) -> &mut T, value: T) {
        self.0.state.send_if_modified(|state| {
            let differs = *part(state) != value;
            *part(state) = value;
            differs
        });
    }
}
