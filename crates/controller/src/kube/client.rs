//! The clients of the API server, one for each priority.
//!
//! All but `streams` share one limiter, so the controller's connections are bounded whatever its tenants do, and
//! within a priority the namespaces take turns.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::{Request, Response};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Client;
use kube::client::{Body, ConfigExt};
use tower::BoxError;

use super::{Class, Lease, Limiter};

/// Limit: The controller's requests to the API server at once, beside its watches, exec streams and lease.
const MAX_REQUESTS: usize = 32;
/// All priorities below revocation share this many, so that revocation always finds room.
const SHARED: usize = MAX_REQUESTS - 4;
/// Work that nobody is blocked on gets little, since each request also takes the API server's CPU from a run.
const BACKGROUND: Class = Class { most: 4, most_per_flow: 2, most_in_all: SHARED };
/// The classes are in the order of the fields of [`Clients`].
const CLASSES: [Class; 6] = [
    Class::sharing(MAX_REQUESTS, MAX_REQUESTS),
    Class { most: 24, most_per_flow: 16, most_in_all: SHARED },
    Class { most: 6, most_per_flow: 6, most_in_all: SHARED },
    Class { most: 20, most_per_flow: 12, most_in_all: SHARED },
    BACKGROUND,
    BACKGROUND,
];
/// The API server gives up on a request after a minute. One that it has lost must not keep its permit.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(70);

/// The highest priority comes first.
#[derive(Clone)]
pub struct Clients {
    /// Stops code that is running.
    pub revocation: Client,
    /// Serves runs that have a pod, and writes their results.
    pub result: Client,
    /// Deletes used pods. Were that to wait for starts, steady traffic would fill the nodes with them.
    pub used_pods: Client,
    /// Gets runs their pods.
    pub start: Client,
    /// Writes to runs that have no pod, and to policies.
    pub waiting: Client,
    /// Deletes finished runs and their files, and publishes Events.
    pub cleanup: Client,
    /// Serves watches and exec streams, which last. The number of kinds and of pods bounds them.
    pub streams: Client,
}

impl Clients {
    /// Each request first checks the lease, so that a leader that was frozen past its lease does nothing when it wakes.
    pub fn new(config: &kube::Config, lease: &Arc<Lease>) -> anyhow::Result<Self> {
        let inner = connect(config)?;
        let lease = lease.clone();
        let checked = tower::service_fn(move |request| {
            let inner = inner.clone();
            let lease = lease.clone();
            async move {
                lease.exit_unless_held();
                inner.send(request).await
            }
        });
        let streams = Client::new(checked, &config.default_namespace);

        let limiter = Arc::new(Limiter::new(&CLASSES));
        let [revocation, result, used_pods, start, waiting, cleanup] =
            std::array::from_fn(|class| limited(&streams, &limiter, class));
        Ok(Self { revocation, result, used_pods, start, waiting, cleanup, streams })
    }
}

fn limited(inner: &Client, limiter: &Arc<Limiter>, class: usize) -> Client {
    let namespace = inner.default_namespace().to_owned();
    let inner = inner.clone();
    let limiter = limiter.clone();

    let service = tower::service_fn(move |request: Request<Body>| {
        let inner = inner.clone();
        let limiter = limiter.clone();
        async move {
            let _permit = limiter.acquire(class, &flow(&request)).await;
            // The answer is read whole, since the connection is busy until then.
            let exchange = async {
                let (head, body) = inner.send(request).await?.into_parts();
                let body = body.collect().await?.to_bytes();
                Ok::<_, BoxError>(Response::from_parts(head, Body::from(body)))
            };
            tokio::time::timeout(REQUEST_TIMEOUT, Box::pin(exchange)).await?
        }
    });
    Client::new(service, namespace)
}

/// Requests with the same verb and namespace are one flow of the limiter.
fn flow(request: &Request<Body>) -> String {
    let mut path = request.uri().path().split('/').skip_while(|part| *part != "namespaces");
    format!("{} {}", request.method(), path.nth(1).unwrap_or_default())
}

/// Waits before another try, for a random time, so that not all tasks try at once when the API server returns.
pub async fn pause_after(error: &kube::Error) {
    tracing::warn!(%error, "a call to the API server failed; trying again");
    tokio::time::sleep(Duration::from_millis(rand::random_range(300..1200))).await;
}

/// A client with connections of its own.
///
/// kube's own client leaves Nagle's algorithm on, which can hold an exec frame back for 40 ms, and never notices a
/// peer that has vanished. It also repeats requests, which each caller here must decide for itself.
pub fn connect(config: &kube::Config) -> anyhow::Result<Client> {
    let mut tcp = legacy::connect::HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(5)));
    tcp.set_keepalive(Some(Duration::from_secs(10)));
    tcp.set_keepalive_interval(Some(Duration::from_secs(5)));
    tcp.set_keepalive_retries(Some(3));

    let http = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_max_idle_per_host(MAX_REQUESTS)
        .build(config.rustls_https_connector_with_connector(tcp)?);

    let service = tower::ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .map_err(tower::BoxError::from)
        .service(http);
    Ok(Client::new(service, &config.default_namespace))
}
