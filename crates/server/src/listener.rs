//! Accepts connections, and sees that a slow or vanished client holds none for long.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::net::sockopt;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use crate::connections::{Connection, Connections};
use crate::metered_stream::Metered;

/// Limit: The headers of a request to the service.
const MAX_HEAD_BYTES: usize = 32 << 10;
/// Limit: How long a new connection to the service may take to send its first request's headers.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// Limit: How long a connection to the service may wait between requests. Load balancers keep theirs for up to 600 s.
const KEEP_ALIVE: Duration = Duration::from_secs(620);
/// The kernel holds at most this much of an answer that it cannot send yet. That counts against the container's memory too.
const UNSENT_BYTES: u32 = 64 << 10;
/// Limit: How long a client of the service may take none of an answer, or send none of a body.
pub const STALL: Duration = Duration::from_secs(30);
/// Transfers may go on for this long once the process is told to stop. The pod's grace period is longer.
const DRAIN: Duration = Duration::from_secs(20);
const RELOAD_TLS: Duration = Duration::from_mins(1);

pub async fn serve(
    listener: TcpListener,
    tls_folder: Option<PathBuf>,
    routes: Router,
    connections: Arc<Connections>,
    closing: &CancellationToken,
) -> anyhow::Result<()> {
    let mut tls = tls_folder.as_deref().map(load_tls).transpose()?;
    let mut loaded_at = Instant::now();
    let tasks = TaskTracker::new();

    while let Some(accepted) = closing.run_until_cancelled(listener.accept()).await {
        let Ok((stream, _)) = accepted else {
            tokio::time::sleep(Duration::from_millis(1)).await;
            continue;
        };

        if let Some(folder) = &tls_folder
            && loaded_at.elapsed() > RELOAD_TLS
        {
            match load_tls(folder) {
                Ok(loaded) => tls = Some(loaded),
                Err(error) => tracing::warn!(%error, "keeping the last certificate"),
            }
            loaded_at = Instant::now();
        }

        let connection = connections.add(tls.is_some());
        let evicted = connection.evicted.clone();
        let served = serve_connection(stream, connection, tls.clone(), routes.clone(), closing.clone());
        tasks.spawn(evicted.run_until_cancelled_owned(served));
    }

    drop(listener);
    tasks.close();
    let _ = timeout(DRAIN, tasks.wait()).await;
    Ok(())
}

fn load_tls(folder: &Path) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(folder.join("tls.crt")).and_then(Iterator::collect);
    let key = PrivateKeyDer::from_pem_file(folder.join("tls.key")).context("tls.key must hold a PEM private key")?;
    let provider = rustls::crypto::CryptoProvider::get_default().context("no TLS provider is installed")?;
    let config = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth();
    Ok(Arc::new(config.with_single_cert(chain.context("tls.crt must hold PEM certificates")?, key)?).into())
}

async fn serve_connection(
    mut stream: TcpStream,
    connection: Arc<Connection>,
    tls: Option<TlsAcceptor>,
    routes: Router,
    closing: CancellationToken,
) {
    let _ = stream.set_nodelay(true);
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES);
    // The kernel then closes a connection whose peer neither acknowledges nor reads what it is sent.
    let _ = sockopt::set_tcp_user_timeout(&stream, STALL.as_millis().try_into().unwrap_or(u32::MAX));
    // In HTTP/1.0, which nginx speaks by default, an orderly close ends a body as if it were whole. So the connection
    // is set to be reset, even if this process is killed, until it is known that no answer was cut.
    let _ = sockopt::set_socket_linger(&stream, Some(Duration::ZERO));

    let metered = Metered { stream: &mut stream, connection: connection.clone() };
    let ending = match tls {
        None => serve_requests(metered, connection, routes, &closing).await,
        Some(tls) => match timeout(HEAD_TIMEOUT, Box::pin(tls.accept(metered))).await {
            Ok(Ok(stream)) => Box::pin(serve_requests(stream, connection, routes, &closing)).await,
            _ => Ending::Orderly,
        },
    };

    if ending == Ending::Orderly {
        let _ = sockopt::set_socket_linger(&stream, None);
    }
}

#[derive(PartialEq)]
enum Ending {
    Orderly,
    /// An answer's body failed.
    Cut,
}

async fn serve_requests(
    mut stream: impl AsyncRead + AsyncWrite + Unpin + Send,
    connection: Arc<Connection>,
    routes: Router,
    closing: &CancellationToken,
) -> Ending {
    let has_asked = CancellationToken::new();
    let service = service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
        has_asked.cancel();
        request.extensions_mut().insert(connection.clone());
        routes.clone().oneshot(request)
    });

    let outcome = {
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(KEEP_ALIVE)
            .max_header_size(MAX_HEAD_BYTES)
            .max_buf_size(MAX_HEAD_BYTES);
        let mut served = builder.serve_connection(TokioIo::new(&mut stream), service);
        let ended = tokio::select! {
            ended = closing.run_until_cancelled(std::future::poll_fn(|cx| served.poll_without_shutdown(cx))) => ended,
            Err(_) = timeout(HEAD_TIMEOUT, has_asked.cancelled()) => return Ending::Orderly,
        };
        if let Some(outcome) = ended {
            outcome
        } else {
            std::pin::Pin::new(&mut served).graceful_shutdown();
            served.await
        }
    };
    if outcome.is_err_and(|error| error.is_user()) {
        return Ending::Cut;
    }

    // Closing with bytes unread resets the connection, and the client would lose the refusal that it was sent.
    let linger = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut (&mut stream).take(16 << 20), &mut tokio::io::sink()).await
    };
    let _ = timeout(Duration::from_secs(1), Box::pin(linger)).await;
    Ending::Orderly
}
