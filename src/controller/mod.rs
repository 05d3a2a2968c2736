//! The controller. Each run has a task that observes, decides and applies; start reading at [`run`].

mod audit;
mod budget;
pub mod canary;
mod cluster;
mod config;
pub mod egress;
mod events;
mod follow;
pub mod install;
mod lease;
mod lull;
pub mod metrics;
mod nodes;
mod outcome;
mod pod;
mod pool;
mod queue;
mod readers;
pub mod result;
mod run;
mod serve;
mod services;
pub mod stored;
mod throttle;
pub mod wheels;
mod world;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};

use cluster::Cluster;
pub use config::Config;
use outcome::Outcome;

pub async fn run(config: Config) -> anyhow::Result<()> {
    // Standard output is the audit log.
    let filter = tracing_subscriber::EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    tracing_subscriber::fmt().json().flatten_event(true).with_env_filter(filter).with_writer(std::io::stderr).init();
    let mut terminate = signal(SignalKind::terminate())?;
    let listener = crate::listen::on(config.listen).await.context("cannot listen on --listen")?;
    let cluster = Cluster::new(config).await?;
    tokio::spawn(serve::serve(cluster, listener));
    tokio::select! {
        () = lead(cluster) => {}
        _ = terminate.recv() => cluster.lease.release().await,
    }
    // Not a return: dropping the runs' tasks would destroy the pods that the next leader is to take over.
    std::process::exit(0)
}

async fn lead(cluster: &'static Cluster) {
    let renewing = cluster.lease.acquire().await;
    tracing::info!("leading");
    let work = async {
        let buckets = || cluster.world.borrow().policies().filter_map(|policy| policy.spec.storage.clone()).collect();
        world::start(cluster).await;
        tokio::join!(
            pod::Pods::follow(cluster),
            pod::Warnings::follow(cluster),
            cluster.proof_targets.follow(cluster.client.clone(), &cluster.config.system_namespace),
            cluster.nodes.follow(cluster.client.clone()),
            readers::keep_bound(cluster.client.clone()),
            pod::sweep::sweep(cluster),
            run::track(cluster),
            pool::tend(cluster),
            cluster.queue.retry_quota(),
            world::publish_readiness(cluster),
            cluster.stored.clone().expire(buckets),
        );
    };
    tokio::join!(renewing, work);
}
