//! Builds the parts of this module, and starts its tasks.

use std::sync::Arc;

use super::garbage::GarbageCollector;
use super::handle::{PodSources, Workspaces};
use super::image::ImageCopier;
use super::lock::WriteLocks;
use super::metrics::WorkspaceMetrics;
use super::objects::Objects;
use super::snapshots::Snapshots;
use super::stream::StreamDelivery;
use super::suspects::Suspects;
use super::tracked::Tracked;
use super::volume::Volumes;
use super::watch::watch_all;
use super::worker::Workers;
use crate::buckets::Buckets;
use crate::kube::{Clients, Events, Tasks};
use crate::pool::Reconciler;
use crate::sandbox::Launcher;

/// `follows_crash` says that the last leader did not stop in order.
pub fn start(
    clients: &Clients,
    tasks: &Tasks,
    metrics: &WorkspaceMetrics,
    launcher: &Arc<Launcher>,
    pools: Reconciler,
    events: &Events,
    follows_crash: bool,
) -> Arc<Workspaces> {
    let Launcher { config, state, .. } = &**launcher;
    let namespace = &config.system_namespace;
    let buckets = Buckets::new(clients.result.clone(), namespace);
    let snapshots = Arc::new(Snapshots::new(buckets, config.installation.clone(), config.memory_limit));
    let locks = Arc::new(WriteLocks::default());
    let tracked = Arc::new(Tracked::default());

    let mut installations = config.retired_installation.clone();
    installations.push(config.installation.clone());
    let collector = GarbageCollector {
        objects: Objects { client: clients.cleanup.clone() },
        snapshots: snapshots.clone(),
        locks: locks.clone(),
        tracked: tracked.clone(),
        state: state.clone(),
        installations,
    };
    tasks.spawn_endless("unneeded snapshots", collector.collect());

    let service_path =
        config.service.as_ref().map(|service| format!("/api/v1/namespaces/{namespace}/services/{service}/proxy"));
    let workers = Workers {
        objects: Objects { client: clients.start.clone() },
        snapshots: snapshots.clone(),
        locks: locks.clone(),
        tracked: tracked.clone(),
        suspects: Suspects::default(),
        images: ImageCopier::new(launcher.clone()),
        state: state.clone(),
        events: events.clone(),
        metrics: metrics.clone(),
        service_path,
    };
    tasks.spawn_endless("workspaces", watch_all(workers, clients.streams.clone(), tasks.clone(), follows_crash));

    let volumes = Volumes::new(launcher.clone(), pools.clone(), snapshots.clone(), tasks.clone());
    tasks.spawn_endless("volumes", volumes.clone().sweep(tracked.clone(), metrics.clone()));

    Arc::new(Workspaces {
        pods: Some(PodSources { pools, volumes }),
        objects: Objects { client: clients.result.clone() },
        delivery: Arc::new(StreamDelivery { snapshots }),
        locks,
        tracked,
        state: state.changes(),
        metrics: metrics.clone(),
        tasks: tasks.clone(),
    })
}
