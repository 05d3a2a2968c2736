//! A caller's client of the API server, which reserves memory for each answer before it is parsed.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::Response;
use kube::Client;
use kube::client::Body;
use tokio::sync::Semaphore;
use tower::BoxError;

use crate::memory::{self, Memory, Purpose};
use crate::problem::Problem;
use sandboxrun_budget::JsonSize;

/// Limit: One answer of the API server to the service. A page of a list is made shorter to fit.
const MAX_ANSWER_BYTES: usize = 2 << 20;
/// How long a request waits for its turn.
const PATIENCE: Duration = Duration::from_secs(30);

/// A turn is held until the answer is paid for, so `turns` bound the answers that are not. The caller's own comes first.
pub fn metered(inner: Client, turns: [Arc<Semaphore>; 2], memory: Arc<Memory>) -> Client {
    let namespace = inner.default_namespace().to_owned();
    let service = tower::service_fn(move |request| {
        let (inner, [own, shared], memory) = (inner.clone(), turns.clone(), memory.clone());
        async move {
            let both = async { [own.acquire().await, shared.acquire().await] };
            let busy = |_| Problem::too_many("too many requests are waiting for the cluster; send fewer at once");
            let _turns = tokio::time::timeout(PATIENCE, both).await.map_err(busy)?;

            let (head, body) = inner.send(request).await?.into_parts();
            let body = tokio::time::timeout(PATIENCE, Limited::new(body, MAX_ANSWER_BYTES).collect()).await?;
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
