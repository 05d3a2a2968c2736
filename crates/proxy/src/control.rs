//! The port for the controller and the kubelet. NetworkPolicy keeps sandboxes from it.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use sandboxrun_api::egress::{EgressSummary, ProxyReport};
use tokio::net::TcpListener;

use super::proxy::Proxy;
use super::server::accept;

/// This does not use `axum::serve`, which can neither refuse a peer nor bound a connection's time.
pub async fn serve(proxy: Arc<Proxy>, listener: TcpListener) {
    let routes = Router::new().route("/healthz", get(())).route("/close", post(close));
    let routes = TowerToHyperService::new(routes.with_state(proxy.clone()));

    loop {
        let (stream, peer) = accept(&listener).await;
        // A rule could let code reach this port through the proxy itself, and no NetworkPolicy would stop that.
        let is_from_self =
            peer.is_loopback() || stream.local_addr().is_ok_and(|local| local.ip().to_canonical() == peer);
        if is_from_self || proxy.runs.at(peer).is_some() {
            continue;
        }

        let served = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), routes.clone());
        tokio::spawn(tokio::time::timeout(Duration::from_secs(5), served));
    }
}

async fn close(State(proxy): State<Arc<Proxy>>, headers: HeaderMap) -> Result<String, StatusCode> {
    let token = headers.get("token").and_then(|token| token.to_str().ok()).ok_or(StatusCode::NOT_FOUND)?;

    // A run that the watch has not shown yet has made no request.
    let summary = match proxy.runs.with_token(token) {
        Some(run) => run.close().await,
        None => EgressSummary::default(),
    };

    let uptime_millis = proxy.started.elapsed().as_millis().try_into().unwrap_or(u64::MAX);
    Ok(serde_json::json!(ProxyReport { summary, uptime_millis }).to_string())
}
