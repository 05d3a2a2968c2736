//! Carries one HTTP request to its host. A redirect goes back to the code like any other answer, and what the code
//! asks next is decided afresh.

use std::sync::Arc;

use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::{Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use super::headers::MAX_HEAD_BYTES;
use super::metered::MeteredStream;
use super::proxy::Proxy;
use super::record::RequestRecord;
use super::refusal::Refusal;
use super::run::TrackedRun;
use super::target::RequestTarget;
use super::{decide, dial, headers, tls};

pub async fn forward(
    proxy: &Proxy,
    run: &TrackedRun,
    record: &Arc<RequestRecord>,
    target: &RequestTarget,
    mut request: Request<Incoming>,
) -> Result<Response<Incoming>, Refusal> {
    let allowed = decide::request(&run.access.egress, request.method(), target, request.uri().path())?;
    let (route, path) = match &allowed.route {
        Some((route, path)) => (Some(*route), path.clone()),
        None => (None, request.uri().path().to_owned()),
    };
    rewrite(&mut request, &allowed.target, path.clone())?;
    if let Some(route) = route {
        record.route.get_or_init(|| (route.name.clone(), path));
    }

    let stream = dial::dial(proxy, run, &allowed, record).await?;
    let stream = MeteredStream { stream, record: record.clone() };
    if !allowed.target.tls {
        return exchange(stream, record, request).await;
    }

    let ca_bundle = route.and_then(|route| route.ca_bundle.as_deref());
    let stream = tls::connect(stream, &allowed.target.host, ca_bundle).await?;
    if let Some(route) = route {
        let secret = proxy.secrets.get(&route.secret).await?;
        headers::attach(request.headers_mut(), route, &secret)?;
    }
    exchange(stream, record, request).await
}

/// Makes the request name the host and path that were decided, and no other.
fn rewrite(request: &mut Request<Incoming>, target: &RequestTarget, mut path: String) -> Result<(), Refusal> {
    let invalid = || Refusal::malformed("the request's path is not valid");
    if let Some(query) = request.uri().query() {
        path.extend(["?", query]);
    }
    // The URI is built and not parsed, so that a path that starts with // cannot be taken for a host.
    *request.uri_mut() = hyper::Uri::builder().path_and_query(path).build().map_err(|_| invalid())?;
    *request.version_mut() = Version::HTTP_11;

    let length = request.body().size_hint().exact();
    let sent = request.headers_mut();
    headers::strip_hop(sent);
    sent.insert(header::HOST, target.authority().try_into().map_err(|_| invalid())?);
    match length {
        Some(0) => None,
        Some(length) => sent.insert(header::CONTENT_LENGTH, length.into()),
        // Without this header, hyper would drop the body of a GET.
        None => sent.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
    };
    Ok(())
}

/// Each request has a connection of its own, so nothing that one sends or gets can be taken for another's.
async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    record: &Arc<RequestRecord>,
    request: Request<Incoming>,
) -> Result<Response<Incoming>, Refusal> {
    let broken = || Refusal::failed("the host closed the connection, or did not answer in HTTP/1");
    let mut builder = hyper::client::conn::http1::Builder::new();
    let handshake = builder.max_buf_size(4 * MAX_HEAD_BYTES).handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(|_| broken())?;

    tokio::spawn({
        let record = record.clone();
        async move {
            tokio::select! {
                _ = connection => {}
                () = record.expired() => {}
            }
        }
    });

    let mut response = sender.send_request(request).await.map_err(|_| broken())?;
    record.status.get_or_init(|| response.status().as_u16());
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        return Err(Refusal::failed("the host switched protocols, which only a TLS tunnel can carry"));
    }

    headers::strip_hop(response.headers_mut());
    *response.version_mut() = Version::HTTP_11;
    Ok(response)
}
