//! The process: waits for the lease, then builds each layer from those below it and starts its tasks.

use std::sync::Arc;

use anyhow::Context;
use futures::FutureExt;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::admission::{Ledgers, Queue};
use crate::config::Config;
use crate::http::{self, Health, Observed};
use crate::kube::{Clients, Crashes, Events, Exec, Lease, Secrets, Tasks, Throttle};
use crate::metrics::Metrics;
use crate::policy_status::Publisher;
use crate::pool::{Pools, Reconciler};
use crate::run::result::schema::Validator;
use crate::run::{
    Acquirer, Decider, Dispatcher, Expiry, FileExpiry, Finisher, HandleFactory, Inputs, Monitor, RunApi, Stages,
    Starter, StoredFiles, Sweeper, Vetter, Wheels,
};
use crate::sandbox::{Launcher, Pods, Prover, Transport, Warnings};
use crate::state::{Activity, Nodes, Services, StateWatch};
use crate::workspace::{self, WorkspaceMetrics};

/// Runs until the process ends. `listener` serves health and metrics. With no `transport`, pods are reached by `pods/exec`.
pub async fn run(
    mut config: Config,
    listener: TcpListener,
    transport: Option<Arc<dyn Transport>>,
) -> anyhow::Result<()> {
    // Standard output is the audit log.
    let filter = tracing_subscriber::EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    let log = tracing_subscriber::fmt().json().flatten_event(true).with_span_list(false);
    log.with_env_filter(filter).with_writer(std::io::stderr).init();
    std::panic::set_hook(Box::new(|panic| tracing::error!(%panic, "a task panicked")));

    let mut terminate = signal(SignalKind::terminate())?;
    let cluster = kube::Config::infer().await.context("the controller needs a cluster")?;
    // The lease has a thread and connections of its own, so it is renewed whatever else the leader does.
    let lease_runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let lease_runtime = Box::leak(Box::new(lease_runtime)).handle();
    let lease = {
        let _context = lease_runtime.enter();
        Arc::new(Lease::new(crate::kube::connect(&cluster)?, &config))
    };
    let clients = Clients::new(&cluster, &lease)?;

    let tasks = Tasks::default();
    let metrics = Arc::new(Metrics::default());
    let workspace_metrics = WorkspaceMetrics::register(&metrics);
    let health = Arc::new(Health::new(lease.clone(), tasks.clone(), metrics.clone()));
    tasks.spawn_endless("http", http::serve(health.clone(), listener));
    tasks.spawn_endless("heap", sandboxrun_budget::return_freed().map(drop));

    let lead = async {
        let crashes = lease_runtime.spawn(lease.clone().acquire()).await.expect("taking the lease does not panic");
        tracing::info!(?crashes, "leading");
        let renewal = lease_runtime.spawn(lease.clone().keep());
        tasks.spawn_endless("lease", renewal.map(drop));
        config.installation = crate::kube::crd_uid::<sandboxrun_api::SandboxWorkspace>(&clients.start).await;
        let observed = start(Arc::new(config), &clients, &tasks, &metrics, workspace_metrics, transport, crashes).await;
        health.observe(observed);
        std::future::pending().await
    };
    let status = tokio::select! {
        status = lead => status,
        _ = terminate.recv() => 0,
        () = tasks.failed() => 1,
    };
    lease.release(status != 0).await;
    // Returning would drop the runs' tasks, and so delete the pods that the next leader is to take over.
    std::process::exit(status)
}

async fn start(
    config: Arc<Config>,
    clients: &Clients,
    tasks: &Tasks,
    metrics: &Arc<Metrics>,
    workspace_metrics: WorkspaceMetrics,
    transport: Option<Arc<dyn Transport>>,
    crashes: Option<Crashes>,
) -> Observed {
    let namespace = &config.system_namespace;
    let throttle = Arc::new(Throttle::new(config.status_bytes_per_minute.units()));
    let events = Events::new(clients.cleanup.clone(), &config.identity, tasks.clone());

    let state = StateWatch::start(clients, &config, tasks).await;
    let nodes = Nodes::start(&clients.streams, tasks);
    let activity = Arc::new(Activity::default());
    let services = Arc::new(Services::new(clients.start.clone(), namespace));

    let transport =
        transport.unwrap_or_else(|| Arc::new(Exec::new(clients.streams.clone(), &config.sandbox_namespace)));
    let pods = Pods::start(clients, &config.sandbox_namespace, activity.clone(), tasks);
    let launcher = Arc::new(Launcher {
        config: config.clone(),
        client: clients.start.clone(),
        pods: pods.clone(),
        warnings: Warnings::start(&clients.streams, &config.sandbox_namespace, "type=Warning", tasks),
        pulls: Warnings::start(&clients.streams, &config.sandbox_namespace, "reason=Pulling", tasks),
        prover: Prover::start(&clients.streams, &config, pods.clone(), transport.clone(), tasks),
        transport: transport.clone(),
        nodes: nodes.clone(),
        state: state.clone(),
        metrics: metrics.clone(),
        owner: parking_lot::Mutex::default(),
        other_builds: parking_lot::Mutex::default(),
    });

    let pools = Arc::new(Pools::new(nodes.clone(), pods.clone()));
    let reconciler = Reconciler::new(pools.clone(), launcher.clone(), activity.clone(), tasks.clone());
    tasks.spawn_endless("pools", reconciler.clone().reconcile_pools());
    let workspaces =
        workspace::start(clients, tasks, &workspace_metrics, &launcher, reconciler, &events, crashes.is_some());

    let queue = Arc::new(Queue::new(config.max_queued, config.max_queued_per_namespace, activity.clone()));
    tasks.spawn_endless("quota", queue.clone().retry_quota());
    let ledgers = Arc::new(Ledgers::new(clients, namespace, throttle.clone()));

    let api = Arc::new(RunApi { clients: clients.clone(), throttle, events: events.clone(), metrics: metrics.clone() });
    let validator = Validator::default();
    let stored = StoredFiles::new(clients.result.clone(), namespace);
    let secrets = Secrets::new(clients.result.clone(), namespace);
    let inputs = Inputs { stored: stored.clone(), wheels: Wheels::default(), secrets };
    let decider = Decider { state: state.clone() };
    let stages = Stages {
        starter: Starter {
            decider: decider.clone(),
            api: api.clone(),
            vetter: Vetter::new(api.clone(), state.clone(), validator.clone()),
            queue: queue.clone(),
            ledgers: ledgers.clone(),
            services: services.clone(),
            acquirer: Acquirer::new(pools.clone(), launcher, queue.clone(), clients.start.clone()),
            activity: activity.clone(),
        },
        monitor: Monitor {
            decider: decider.clone(),
            api: api.clone(),
            pods: pods.clone(),
            nodes,
            transport,
            dispatcher: Dispatcher { services, inputs },
            stored,
        },
        finisher: Finisher {
            api: api.clone(),
            state: state.clone(),
            ledgers,
            validator,
            system_namespace: namespace.clone(),
        },
        decider,
        api,
        activity: activity.clone(),
        crashes,
    };
    let expiry = Arc::new(Expiry::new(clients.cleanup.clone(), state.clone()));
    tasks.spawn_endless("run expiry", expiry.clone().delete_when_due(tasks.clone()));
    let handles = HandleFactory::new(workspaces);
    tasks.spawn_endless(
        "runs",
        crate::run::track(clients.streams.clone(), handles, Arc::new(stages), queue.clone(), expiry),
    );
    tasks.spawn_endless("sweep", Sweeper { pods, client: clients.cleanup.clone() }.sweep());
    let policies = state.clone();
    let buckets = move || policies.current().policies().filter_map(|policy| policy.spec.storage.clone()).collect();
    tasks.spawn_endless("file expiry", FileExpiry::new(clients.cleanup.clone(), namespace).expire(buckets));

    let publisher =
        Publisher { client: clients.waiting.clone(), state: state.clone(), pools: pools.clone(), activity, events };
    tasks.spawn_endless("policy status", publisher.publish());
    crate::readers::start(clients, tasks);

    let counted = pools.clone();
    let before_scrape = Box::new(move || workspace_metrics.set_loaded_pods(counted.reserved_count()));
    Observed { state, pools, queue, before_scrape }
}
