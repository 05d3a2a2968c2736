//! Keeps a request's permits and memory for as long as its answer is being sent.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::{Body, Bytes, HttpBody};
use axum::response::Response;
use hyper::body::{Frame, SizeHint};

/// Keeps `held` until the last byte of the answer has gone to the socket, which can be long after its body has ended.
pub fn holding(response: Response, held: impl Send + Sync + 'static) -> Response {
    response.map(|body| Body::new(Holding { inner: body, held: Arc::new(held) }))
}

/// This wraps the body, and each chunk that comes out of it.
struct Holding<T> {
    inner: T,
    held: Arc<dyn Send + Sync>,
}

impl AsRef<[u8]> for Holding<Bytes> {
    fn as_ref(&self) -> &[u8] {
        &self.inner
    }
}

impl HttpBody for Holding<Body> {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = Pin::new(&mut self.inner).poll_frame(cx);
        let hold = |chunk: Bytes| Bytes::from_owner(Holding { inner: chunk, held: self.held.clone() });
        frame.map_ok(|frame| frame.map_data(hold))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;

    use super::*;

    #[tokio::test]
    async fn what_an_answer_holds_is_freed_only_with_its_last_chunk() {
        let held = Arc::new(());
        let mut body = holding(Response::new("chunk".into()), held.clone()).into_body().into_data_stream();

        let unsent = body.next().await;
        drop(body);
        assert_eq!(Arc::strong_count(&held), 2);

        drop(unsent);
        assert_eq!(Arc::strong_count(&held), 1);
    }
}
