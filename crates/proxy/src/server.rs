//! Accepts connections from sandboxes, and takes each request through its stages: who, where, whether, and then how.

use std::convert::Infallible;
use std::io::Cursor;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use sandboxrun_api::egress::EgressLimits;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::SetOnce;

use super::record::RequestRecord;
use super::refusal::Refusal;
use super::session::Session;
use super::target::Target;
use super::tunnel::Tunnel;
use super::{Proxy, decide, dial, forward, headers};

/// Limit: The headers of a request to the proxy.
pub const MAX_HEAD_BYTES: usize = 32 << 10;
/// Limit: How long those headers may take, and how long a connection may wait between requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// Connections beyond a run's limit, for those that are idle or being told of the limit.
const SPARE_SEATS: u32 = 32;

type Answer = Response<Either<Incoming, Full<Bytes>>>;

pub async fn serve(proxy: Arc<Proxy>, listener: TcpListener) {
    loop {
        let (stream, peer) = accept(&listener).await;
        let run = proxy.sessions.at(peer);
        let most = run.as_deref().map_or(&EgressLimits::default(), Session::limits).connections() + SPARE_SEATS;
        if !run.is_some_and(|run| run.is_spent())
            && let Some(permit) = proxy.connections.take(peer, most)
        {
            let connection =
                Connection { proxy: proxy.clone(), peer, session: SetOnce::new(), tunnel: Mutex::default() };
            tokio::spawn(async move {
                connection.run(stream).await;
                drop(permit);
            });
        }
    }
}

pub async fn accept(listener: &TcpListener) -> (TcpStream, IpAddr) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                // Only latency depends on it.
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

struct Connection {
    proxy: Arc<Proxy>,
    peer: IpAddr,
    session: SetOnce<Arc<Session>>,
    /// Left here by an allowed CONNECT.
    tunnel: Mutex<Option<Tunnel>>,
}

impl Connection {
    async fn run(&self, mut stream: TcpStream) {
        tokio::select! {
            () = self.converse(&mut stream) => {}
            () = async { self.session.wait().await.ended.cancelled().await } => return,
        }
        // Closing with bytes unread resets the connection, and the client would lose the refusal that it was sent.
        let linger = async {
            stream.shutdown().await?;
            tokio::io::copy(&mut stream.take(8 << 20), &mut tokio::io::sink()).await
        };
        let _ = tokio::time::timeout(Duration::from_secs(1), linger).await;
    }

    async fn converse(&self, stream: &mut TcpStream) {
        // Boxed, so that an open tunnel does not keep the room that HTTP took.
        let Some(early) = Box::pin(self.http(&mut *stream, None)).await else { return };
        let Some(tunnel) = self.tunnel.lock().unwrap_or_else(PoisonError::into_inner).take() else { return };
        let target = tunnel.target.clone();
        if let Some(first) = tunnel.carry(stream, early).await {
            let (reader, writer) = stream.split();
            Box::pin(self.http(tokio::io::join(Cursor::new(first).chain(reader), writer), Some(&target))).await;
        }
    }

    /// Serves requests up to the end or an allowed CONNECT, and returns the bytes that followed. In a tunnel, all are
    /// for the host that it was opened to.
    async fn http(&self, io: impl AsyncRead + AsyncWrite + Unpin, within: Option<&Target>) -> Option<Vec<u8>> {
        let served = hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_header_size(MAX_HEAD_BYTES)
            .max_buf_size(2 * MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(io), service_fn(|request| Box::pin(self.answer(request, within))))
            .without_shutdown()
            .await;
        if served.as_ref().is_err_and(hyper::Error::is_parse) {
            let message = "the proxy carries only TLS, and HTTP/1 with at most 100 headers in 32 KiB";
            RequestRecord::begin(self.peer, self.proxy.sessions.at(self.peer), "", within)
                .refuse(Refusal::malformed(message));
        }
        Some(served.ok()?.read_buf.to_vec())
    }

    async fn answer(&self, request: Request<Incoming>, within: Option<&Target>) -> Result<Answer, Infallible> {
        let target = within.cloned().map_or_else(|| Target::parse(request.uri()), Ok);
        let session = match self.session.get() {
            Some(session) => Ok(session.clone()),
            None => self.proxy.sessions.authenticate(self.peer, headers::token(request.headers()).as_deref()).await,
        };
        let run = session.clone().ok().or_else(|| self.proxy.sessions.at(self.peer));
        let record = RequestRecord::begin(self.peer, run, request.method().as_str(), target.as_ref().ok());
        let stages = async {
            let session = session?;
            // It is set already from the second request on.
            let _ = self.session.set(session.clone());
            record.check()?;
            match (request.method() == Method::CONNECT, within) {
                (true, None) => self.connect(&session, &record, target?).await,
                (true, Some(_)) => Err(Refusal::denied("a tunnel cannot hold another")),
                (false, _) => {
                    Ok(forward::forward(&self.proxy, &session, &record, &target?, request).await?.map(Either::Left))
                }
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = stages => outcome,
            () = record.expired() => Err(Refusal::failed("the run ended first")),
        };
        Ok(outcome.unwrap_or_else(|refusal| refused(&record.refuse(refusal))))
    }

    async fn connect(&self, session: &Session, record: &Arc<RequestRecord>, target: Target) -> Result<Answer, Refusal> {
        let upstream = match decide::tunnel(&session.pass.egress, &target)? {
            Some(allowed) => Some(dial::dial(&self.proxy, session, &allowed, record).await?),
            None => None,
        };
        *self.tunnel.lock().unwrap_or_else(PoisonError::into_inner) =
            Some(Tunnel { target, record: record.clone(), upstream });
        Ok(Response::new(Either::Right(Full::default())))
    }
}

fn refused(refusal: &Refusal) -> Answer {
    let text = format!("sandboxrun proxy: {}", refusal.message);
    let mut answer = Response::new(Either::Right(Full::from(format!("{text}\n"))));
    *answer.status_mut() = refusal.status;
    // Of a refused CONNECT, most clients show only the status line.
    if let Ok(phrase) = hyper::ext::ReasonPhrase::try_from(text) {
        answer.extensions_mut().insert(phrase);
    }
    let headers = answer.headers_mut();
    headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    if refusal.status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
        headers.insert(header::PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"sandboxrun\""));
    }
    answer
}
