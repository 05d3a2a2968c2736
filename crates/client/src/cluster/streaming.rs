//! Sends the API server a request whose body is a stream. kube's own client takes a body only in one piece.

use std::time::Duration;

use futures::FutureExt;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use kube::Config;
use kube::client::{Body, ConfigExt};
use tower::util::BoxService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

/// This connection cannot go through a kubeconfig's proxy.
pub fn is_possible(config: &Config) -> bool {
    config.proxy_url.is_none()
}

/// The request has the address, the certificates, the login and the impersonation of any other.
pub async fn send(config: &Config, request: Request<reqwest::Body>) -> kube::Result<Response<Body>> {
    let answer = service(config)?.oneshot(request).boxed();
    let (head, body) = answer.await.map_err(kube::Error::Service)?.into_parts();
    let body = body.collect().await.map_err(kube::Error::HyperError)?.to_bytes();
    Ok(Response::from_parts(head, body.into()))
}

fn service(config: &Config) -> kube::Result<BoxService<Request<reqwest::Body>, Response<Incoming>, BoxError>> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_keepalive(Some(Duration::from_secs(10)));
    let connector = config.rustls_https_connector_with_connector(connector)?;

    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(Client::builder(TokioExecutor::new()).build(connector));
    Ok(BoxService::new(service))
}
