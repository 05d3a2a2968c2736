//! Accepts connections from sandboxes, within the limits on their number.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use sandboxrun_api::egress::EgressLimits;
use tokio::net::{TcpListener, TcpStream};

use super::connection::Connection;
use super::proxy::Proxy;

/// A run may have this many connections beyond its limit, for those that are idle or are being told of the limit.
const SPARE_CONNECTIONS: u32 = 32;

pub async fn serve(proxy: Arc<Proxy>, listener: TcpListener) {
    loop {
        let (stream, peer) = accept(&listener).await;
        let limit = match proxy.runs.at(peer) {
            Some(run) if run.is_out_of_requests() => continue,
            Some(run) => run.limits().connections(),
            None => EgressLimits::default().connections(),
        };
        let Some(permit) = proxy.connections.take(peer, limit + SPARE_CONNECTIONS) else { continue };

        let connection = Connection::new(proxy.clone(), peer);
        tokio::spawn(async move {
            connection.serve(stream).await;
            drop(permit);
        });
    }
}

pub async fn accept(listener: &TcpListener) -> (TcpStream, IpAddr) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                // A failure here only adds latency.
                let _ = stream.set_nodelay(true);
                return (stream, peer.ip().to_canonical());
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
