//! The controller's HTTP port: health and metrics.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;

use crate::admission::Queue;
use crate::kube::{Lease, Tasks};
use crate::metrics::{Gauges, Metrics};
use crate::pool::Pools;
use crate::state::StateWatch;

pub struct Health {
    lease: Arc<Lease>,
    tasks: Tasks,
    metrics: Arc<Metrics>,
    observed: OnceLock<Observed>,
}

/// What the gauges are read from. A standby has none of it.
pub struct Observed {
    pub state: StateWatch,
    pub pools: Arc<Pools>,
    pub queue: Arc<Queue>,
    /// This is called before each scrape, to set the gauges that other layers have registered.
    pub before_scrape: Box<dyn Fn() + Send + Sync>,
}

impl Health {
    pub fn new(lease: Arc<Lease>, tasks: Tasks, metrics: Arc<Metrics>) -> Self {
        Self { lease, tasks, metrics, observed: OnceLock::new() }
    }

    pub fn observe(&self, observed: Observed) {
        self.observed.get_or_init(|| observed);
    }
}

/// This does not use `axum::serve`, which cannot bound a connection's time.
pub async fn serve(health: Arc<Health>, listener: TcpListener) {
    let routes =
        Router::new().route("/healthz", get(healthz)).route("/readyz", get(readyz)).route("/metrics", get(metrics));
    let routes = TowerToHyperService::new(routes.with_state(health));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), routes.clone());
        tokio::spawn(tokio::time::timeout(Duration::from_secs(10), connection));
    }
}

async fn healthz(State(health): State<Arc<Health>>) -> (StatusCode, &'static str) {
    if health.tasks.has_failed() {
        return (StatusCode::INTERNAL_SERVER_ERROR, "a task has failed; the log says which\n");
    }
    (StatusCode::OK, "ok\n")
}

async fn readyz(State(health): State<Arc<Health>>) -> (StatusCode, &'static str) {
    if !health.lease.has_been_read() {
        return (StatusCode::SERVICE_UNAVAILABLE, "the API server has not shown the lease yet\n");
    }
    (StatusCode::OK, "ok\n")
}

async fn metrics(State(health): State<Arc<Health>>) -> impl IntoResponse {
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let mut now = Gauges { leader: health.lease.is_held(), tasks, ..Gauges::default() };
    if let Some(Observed { state, pools, queue, before_scrape }) = health.observed.get() {
        (now.queued, now.active) = queue.counts();
        now.blocked = state.current().dispatch_blocked().is_some();
        now.pools = pools.statuses();
        before_scrape();
    }
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], health.metrics.encode(now))
}
