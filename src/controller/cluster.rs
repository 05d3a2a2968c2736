//! What all of the controller's tasks share. It lives as long as the process.

use std::time::Duration;

use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use k8s_openapi::api::core::v1::Pod;
use kube::client::ConfigExt;
use kube::{Api, Client};
use tokio::sync::watch;

use super::Config;
use super::budget::Ledgers;
use super::lease::Lease;
use super::lull::Lull;
use super::metrics::Metrics;
use super::nodes::Nodes;
use super::pod::{ControlPods, Pods, ProofTargets, Warnings};
use super::pool::Pools;
use super::queue::Queue;
use super::services::Services;
use super::stored::Stored;
use super::throttle::Throttle;
use super::wheels::Wheels;
use super::world::World;

pub struct Cluster {
    pub config: Config,
    pub client: Client,
    /// Pods of the sandbox namespace, where the controller's rights over pods end.
    pub pod_api: Api<Pod>,
    pub lease: Lease,
    pub world: watch::Sender<World>,
    pub pods: Pods,
    pub warnings: Warnings,
    pub control_pods: ControlPods,
    pub proof_targets: ProofTargets,
    pub nodes: Nodes,
    pub services: Services,
    pub pools: Pools,
    pub queue: Queue,
    pub lull: Lull,
    pub ledgers: Ledgers,
    pub throttle: Throttle,
    pub stored: Stored,
    pub wheels: Wheels,
    pub metrics: Metrics,
}

impl Cluster {
    pub async fn new(config: Config) -> anyhow::Result<&'static Self> {
        let client = client().await?;
        Ok(Box::leak(Box::new(Self {
            pod_api: Api::namespaced(client.clone(), &config.sandbox_namespace),
            lease: Lease::new(client.clone(), &config),
            world: watch::Sender::default(),
            pods: Pods::default(),
            warnings: Warnings::default(),
            control_pods: ControlPods::default(),
            proof_targets: ProofTargets::new(&config.dns_server),
            nodes: Nodes::default(),
            services: Services::default(),
            pools: Pools::default(),
            queue: Queue::new(config.max_queued, config.max_queued_per_namespace),
            lull: Lull::default(),
            ledgers: Ledgers::default(),
            throttle: Throttle::new(config.status_bytes_per_minute.units()),
            stored: Stored::new(client.clone(), &config.system_namespace),
            wheels: Wheels::new(),
            metrics: Metrics::default(),
            client,
            config,
        })))
    }
}

/// kube's own client leaves Nagle's algorithm on, which can hold an exec frame back for 40 ms, and never notices a
/// peer that has vanished. It also repeats requests, which each caller here must decide for itself.
async fn client() -> anyhow::Result<Client> {
    let config = kube::Config::infer().await?;
    let mut tcp = legacy::connect::HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(5)));
    tcp.set_keepalive(Some(Duration::from_secs(10)));
    tcp.set_keepalive_interval(Some(Duration::from_secs(5)));
    tcp.set_keepalive_retries(Some(3));
    let http = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_max_idle_per_host(64)
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = tower::ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .map_err(tower::BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}
