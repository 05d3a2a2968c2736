//! One connection from a sandbox. Each request on it is authenticated, and then refused, forwarded or given a tunnel.

use std::convert::Infallible;
use std::io::Cursor;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::SetOnce;

use super::headers::{self, MAX_HEAD_BYTES};
use super::proxy::Proxy;
use super::record::RequestRecord;
use super::refusal::Refusal;
use super::run::TrackedRun;
use super::target::RequestTarget;
use super::tunnel::Tunnel;
use super::{decide, dial, forward};

/// Limit: How long the headers of a request to the proxy may take, and how long a connection may wait between requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

type ProxyResponse = Response<Either<Incoming, Full<Bytes>>>;

pub struct Connection {
    proxy: Arc<Proxy>,
    peer: IpAddr,
    /// The first request with a valid token sets this, and later requests need no token.
    run: SetOnce<Arc<TrackedRun>>,
    /// An allowed CONNECT leaves its tunnel here, to be carried once hyper has given the socket back.
    tunnel: Mutex<Option<Tunnel>>,
}

impl Connection {
    pub fn new(proxy: Arc<Proxy>, peer: IpAddr) -> Self {
        Self { proxy, peer, run: SetOnce::new(), tunnel: Mutex::default() }
    }

    pub async fn serve(&self, mut stream: TcpStream) {
        tokio::select! {
            () = self.serve_http_and_tunnel(&mut stream) => {}
            () = async { self.run.wait().await.ended.cancelled().await } => return,
        }

        // Closing with bytes unread resets the connection, and the client would lose the refusal that it was sent.
        let linger = async {
            stream.shutdown().await?;
            tokio::io::copy(&mut stream.take(8 << 20), &mut tokio::io::sink()).await
        };
        let _ = tokio::time::timeout(Duration::from_secs(1), linger).await;
    }

    async fn serve_http_and_tunnel(&self, stream: &mut TcpStream) {
        // The future is boxed so that its memory is freed before the tunnel, which may stay open for long.
        let Some(early) = Box::pin(self.serve_http(&mut *stream, None)).await else { return };
        let Some(tunnel) = self.tunnel.lock().take() else { return };

        let target = tunnel.target.clone();
        if let Some(start_of_http) = tunnel.carry(stream, early).await {
            let (reader, writer) = stream.split();
            let rewound = tokio::io::join(Cursor::new(start_of_http).chain(reader), writer);
            Box::pin(self.serve_http(rewound, Some(&target))).await;
        }
    }

    /// Serves requests until the connection ends or a CONNECT is allowed, and returns the bytes that came after them.
    /// Inside a tunnel, every request goes to `tunnel_target`, whatever host it names.
    async fn serve_http(
        &self,
        io: impl AsyncRead + AsyncWrite + Unpin,
        tunnel_target: Option<&RequestTarget>,
    ) -> Option<Vec<u8>> {
        let served = hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_header_size(MAX_HEAD_BYTES)
            .max_buf_size(2 * MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(io), service_fn(|request| Box::pin(self.respond(request, tunnel_target))))
            .without_shutdown()
            .await;

        if served.as_ref().is_err_and(hyper::Error::is_parse) {
            let record = RequestRecord::begin(self.peer, self.proxy.runs.at(self.peer), "", tunnel_target);
            record.refuse(Refusal::malformed(
                "the proxy carries only TLS, and HTTP/1 with at most 100 headers in 32 KiB",
            ));
        }
        Some(served.ok()?.read_buf.to_vec())
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
        tunnel_target: Option<&RequestTarget>,
    ) -> Result<ProxyResponse, Infallible> {
        let target = match tunnel_target {
            Some(target) => Ok(target.clone()),
            None => RequestTarget::parse(request.uri()),
        };
        let authenticated = match self.run.get() {
            Some(run) => Ok(run.clone()),
            None => self.proxy.runs.authenticate(self.peer, headers::token(request.headers()).as_deref()).await,
        };

        // A request with no valid token still counts against the run at its address.
        let charged_run = authenticated.clone().ok().or_else(|| self.proxy.runs.at(self.peer));
        let record = RequestRecord::begin(self.peer, charged_run, request.method().as_str(), target.as_ref().ok());

        let handle = async {
            let run = authenticated?;
            // From the second request on, it is set already.
            let _ = self.run.set(run.clone());
            record.check()?;

            if request.method() != Method::CONNECT {
                let response = forward::forward(&self.proxy, &run, &record, &target?, request).await?;
                return Ok(response.map(Either::Left));
            }
            if tunnel_target.is_some() {
                return Err(Refusal::denied("a tunnel cannot hold another"));
            }
            self.open_tunnel(&run, &record, target?).await
        };
        let outcome = tokio::select! {
            biased;
            outcome = handle => outcome,
            () = record.expired() => Err(Refusal::failed("the run ended first")),
        };

        Ok(outcome.unwrap_or_else(|refusal| refused(&record.refuse(refusal))))
    }

    async fn open_tunnel(
        &self,
        run: &TrackedRun,
        record: &Arc<RequestRecord>,
        target: RequestTarget,
    ) -> Result<ProxyResponse, Refusal> {
        let upstream = match decide::tunnel(&run.access.egress, &target)? {
            Some(allowed) => Some(dial::dial(&self.proxy, run, &allowed, record).await?),
            None => None,
        };
        *self.tunnel.lock() = Some(Tunnel { target, record: record.clone(), upstream });
        Ok(Response::new(Either::Right(Full::default())))
    }
}

fn refused(refusal: &Refusal) -> ProxyResponse {
    let text = format!("sandboxrun proxy: {}", refusal.message);
    let mut response = Response::new(Either::Right(Full::from(format!("{text}\n"))));
    *response.status_mut() = refusal.status;

    // When a CONNECT is refused, most clients show only the status line, so the message goes there too.
    if let Ok(phrase) = hyper::ext::ReasonPhrase::try_from(text) {
        response.extensions_mut().insert(phrase);
    }

    let headers = response.headers_mut();
    headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    if refusal.status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
        headers.insert(header::PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"sandboxrun\""));
    }
    response
}
