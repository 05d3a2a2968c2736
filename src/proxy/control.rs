//! The port for the controller and the kubelet. NetworkPolicy keeps sandboxes from it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http_body_util::Full;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use super::Proxy;
use super::server::accept;
use crate::api::egress::{EgressSummary, Receipt};

pub async fn serve(proxy: Arc<Proxy>, listener: TcpListener) {
    let started = Instant::now();
    loop {
        let (stream, peer) = accept(&listener).await;
        // A rule could name the proxy's own address, and no NetworkPolicy stands between a pod and itself.
        let own = peer.is_loopback() || stream.local_addr().is_ok_and(|local| local.ip().to_canonical() == peer);
        if own || proxy.sessions.at(peer).is_some() {
            continue;
        }
        let proxy = proxy.clone();
        let service = service_fn(move |request| answer(proxy.clone(), started, request));
        let served = hyper::server::conn::http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(tokio::time::timeout(Duration::from_secs(5), served));
    }
}

async fn answer(
    proxy: Arc<Proxy>,
    started: Instant,
    request: Request<Incoming>,
) -> Result<Response<Full<bytes::Bytes>>, Infallible> {
    let mut response = Response::default();
    let token = request.headers().get("token").and_then(|token| token.to_str().ok());
    match (request.method(), request.uri().path(), token) {
        (&Method::GET, "/healthz", _) => {}
        (&Method::POST, "/close", Some(token)) => {
            // A run that the watch has not shown yet has made no request.
            let summary = match proxy.sessions.with_token(token) {
                Some(session) => session.close().await,
                None => EgressSummary::default(),
            };
            let uptime_millis = started.elapsed().as_millis().try_into().unwrap_or(u64::MAX);
            *response.body_mut() = serde_json::json!(Receipt { summary, uptime_millis }).to_string().into();
        }
        _ => *response.status_mut() = StatusCode::NOT_FOUND,
    }
    Ok(response)
}
