//! Clients of the API server that bound their requests, or act as a caller's service account.

use std::sync::Arc;
use std::time::Duration;

use hyper::Request;
use hyper::header::HeaderValue;
use kube::Client;
use kube::client::Body;
use tokio::sync::Semaphore;
use tower::BoxError;

use crate::identity::Account;

/// Limit: The requests of one replica of the service that await the API server's answer.
const MAX_REQUESTS: usize = 32;
/// Limit: How long the service waits for that answer, its turn included.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// Admission checks a run's caller against this extra field of the user, which only the service may set.
const CALLER_HEADER: &str = "impersonate-extra-sandboxrun.dev%2fcaller";

pub fn bounded(inner: Client) -> Client {
    let namespace = inner.default_namespace().to_owned();
    let permits = Arc::new(Semaphore::new(MAX_REQUESTS));

    let service = tower::service_fn(move |request| {
        let inner = inner.clone();
        let permits = permits.clone();
        let exchange = async move {
            let _permit = permits.acquire().await?;
            Ok::<_, BoxError>(inner.send(request).await?)
        };
        async { tokio::time::timeout(ANSWER_TIMEOUT, exchange).await? }
    });
    Client::new(service, namespace)
}

pub fn acting_as(inner: &Client, account: &Account, caller: Option<&str>) -> Client {
    let inner = inner.clone();
    let user = account.user();
    let caller = caller.map(str::to_owned);

    let service = tower::service_fn(move |mut request: Request<Body>| {
        let inner = inner.clone();
        let user = user.clone();
        let caller = caller.clone();
        async move {
            request.headers_mut().insert("impersonate-user", HeaderValue::try_from(user)?);
            if let Some(caller) = caller {
                request.headers_mut().insert(CALLER_HEADER, HeaderValue::try_from(caller)?);
            }
            Ok::<_, BoxError>(inner.send(request).await?)
        }
    });
    Client::new(service, &account.namespace)
}
