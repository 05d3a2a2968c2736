//! Accepts HTTP connections.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;

use crate::body::Body;
use crate::gateway::Gateway;

/// Limit: How long a request's headers may take to reach the bundled store, and how long a connection to it may idle.
const HEAD_TIMEOUT: Duration = Duration::from_mins(2);

pub async fn serve<F>(listener: TcpListener, gateway: Arc<Gateway>, answer: fn(Arc<Gateway>, Request<Incoming>) -> F)
where
    F: Future<Output = Response<Body>> + Send + 'static,
{
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        // A failure here only adds latency, so it is ignored.
        let _ = stream.set_nodelay(true);

        let gateway = gateway.clone();
        let service = service_fn(move |request| {
            let answering = answer(gateway.clone(), request);
            async { Ok::<_, Infallible>(answering.await) }
        });
        let mut server = hyper::server::conn::http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
        tokio::spawn(server.serve_connection(TokioIo::new(stream), service));
    }
}
