//! The port for the controller and the kubelet. NetworkPolicy keeps sandboxes from it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use sandboxrun_api::egress::{EgressSummary, Receipt};
use tokio::net::TcpListener;

use super::Proxy;
use super::server::accept;

/// Not `axum::serve`, which can neither refuse a peer nor bound a connection's time.
pub async fn serve(proxy: Arc<Proxy>, listener: TcpListener) {
    let routes = Router::new().route("/healthz", get(())).route("/close", post(close));
    let routes = TowerToHyperService::new(routes.with_state((proxy.clone(), Instant::now())));
    loop {
        let (stream, peer) = accept(&listener).await;
        // A rule could name the proxy's own address, and no NetworkPolicy stands between a pod and itself.
        let own = peer.is_loopback() || stream.local_addr().is_ok_and(|local| local.ip().to_canonical() == peer);
        if own || proxy.sessions.at(peer).is_some() {
            continue;
        }
        let served = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), routes.clone());
        tokio::spawn(tokio::time::timeout(Duration::from_secs(5), served));
    }
}

async fn close(
    State((proxy, started)): State<(Arc<Proxy>, Instant)>,
    headers: HeaderMap,
) -> Result<String, StatusCode> {
    let token = headers.get("token").and_then(|token| token.to_str().ok()).ok_or(StatusCode::NOT_FOUND)?;
    // A run that the watch has not shown yet has made no request.
    let summary = match proxy.sessions.with_token(token) {
        Some(session) => session.close().await,
        None => EgressSummary::default(),
    };
    let uptime_millis = started.elapsed().as_millis().try_into().unwrap_or(u64::MAX);
    Ok(serde_json::json!(Receipt { summary, uptime_millis }).to_string())
}
