//! A caller's client of the API server, which reserves memory for each answer before it is parsed.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::Response;
use kube::Client;
use kube::client::Body;
use sandboxrun_budget::JsonSize;
use tokio::time::timeout;
use tower::BoxError;

use crate::limits::ApiPermits;
use crate::memory::{self, Purpose, RequestMemory};
use crate::problem::Problem;

/// Limit: One answer of the API server to the service. A page of a list is made shorter to fit.
const MAX_ANSWER_BYTES: usize = 2 << 20;
/// A request waits this long for its permits, and again for the body of its answer.
const TIMEOUT: Duration = Duration::from_secs(30);

/// The permits are held until an answer's memory is reserved, so they bound the answers that have no reservation yet.
pub fn metered(inner: Client, permits: ApiPermits, memory: Arc<RequestMemory>) -> Client {
    let namespace = inner.default_namespace().to_owned();
    let service = tower::service_fn(move |request| {
        let inner = inner.clone();
        let permits = permits.clone();
        let memory = memory.clone();
        async move {
            // The caller's own permit comes first, so one caller's backlog does not queue for those of all.
            let both = async { [permits.of_caller.acquire().await, permits.of_all.acquire().await] };
            let busy = |_| Problem::too_many("too many requests are waiting for the cluster; send fewer at once");
            let _permits = timeout(TIMEOUT, both).await.map_err(busy)?;

            let (head, body) = inner.send(request).await?.into_parts();
            let body = timeout(TIMEOUT, Limited::new(body, MAX_ANSWER_BYTES).collect()).await?;
            let body = body.map_err(explain)?.to_bytes();

            memory.hold(Purpose::Objects, memory::for_object(&JsonSize::of(&body))).await?;
            Ok::<_, BoxError>(Response::from_parts(head, Body::from(body)))
        }
    });
    Client::new(service, namespace)
}

fn explain(error: BoxError) -> BoxError {
    if !error.is::<LengthLimitError>() {
        return error;
    }
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "the cluster's answer is too large; ask for fewer objects at once")
        .into()
}

/// Asks for a page of `limit` objects, or of fewer if they are large.
pub async fn page_that_fits<T, F: Future<Output = kube::Result<T>>>(
    mut limit: u32,
    page: impl Fn(u32) -> F,
) -> kube::Result<T> {
    loop {
        match page(limit).await {
            Err(error) if limit > 1 && Problem::inside(&error).is_some_and(|problem| problem.status == 413) => {
                limit = limit.div_ceil(4);
            }
            settled => return settled,
        }
    }
}
