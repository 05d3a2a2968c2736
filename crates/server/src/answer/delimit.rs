//! Lets a client tell a whole answer from a cut one, whatever stands between it and the service.
//!
//! A body that fails makes the listener reset the connection. A gateway may hide that, so an answer also states its
//! length where that can be known, and otherwise ends in a mark if the client asks for one.

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::header::CONTENT_LENGTH;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use futures::{StreamExt, TryStreamExt, stream};
use sandboxrun_client::END_MARK_HEADER;

use crate::problem::Problem;

/// This much of a body is read before the headers are sent, to learn its length or to refuse it properly.
const READ_AHEAD: usize = 256 << 10;

/// This is the middleware of the routes whose bodies are read from the bucket as they are sent.
pub async fn delimited(request: Request, next: Next) -> Result<Response, Problem> {
    let wants_mark = request.headers().contains_key(END_MARK_HEADER);
    delimit(next.run(request).await, wants_mark).await
}

async fn delimit(response: Response, wants_mark: bool) -> Result<Response, Problem> {
    if response.body().size_hint().exact().is_some() || response.headers().contains_key(CONTENT_LENGTH) {
        return Ok(response);
    }

    let (mut head, body) = response.into_parts();
    let mut rest = body.into_data_stream().fuse();
    let mut first = Vec::new();
    let mut size = 0;
    while size <= READ_AHEAD {
        let next = rest.try_next().await.map_err(|error| Problem::new(StatusCode::BAD_GATEWAY, error.to_string()))?;
        let Some(chunk) = next else { break };
        size += chunk.len();
        first.push(chunk);
    }

    let mut mark = None;
    if rest.is_done() {
        head.headers.insert(CONTENT_LENGTH, size.into());
    } else if wants_mark {
        let text = hex::encode(rand::random::<[u8; 16]>());
        head.headers.insert(END_MARK_HEADER, HeaderValue::try_from(&text).expect("it is hexadecimal"));
        mark = Some(Ok(Bytes::from(text)));
    }
    let first = stream::iter(first.into_iter().map(Ok));
    Ok(Response::from_parts(head, Body::from_stream(first.chain(rest).chain(stream::iter(mark)))))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each number is the size of a chunk, and 0 is the bucket's failure.
    fn streamed(sizes: &'static [usize]) -> Response {
        let chunk = |size: &usize| if *size == 0 { Err("the bucket failed") } else { Ok(vec![b'a'; *size]) };
        Response::new(Body::from_stream(stream::iter(sizes.iter().map(chunk))))
    }

    async fn read(response: Response) -> Result<Bytes, axum::Error> {
        axum::body::to_bytes(response.into_body(), usize::MAX).await
    }

    #[tokio::test]
    async fn a_short_answer_gets_its_length() {
        for sizes in [&[][..], &[1, 2, 3], &[200_000]] {
            let response = delimit(streamed(sizes), true).await.unwrap();
            let size: usize = sizes.iter().sum();
            assert_eq!(response.headers()[CONTENT_LENGTH], size.to_string());
            assert_eq!(read(response).await.unwrap().len(), size);
        }
    }

    #[tokio::test]
    async fn a_long_answer_ends_in_its_mark_only_if_that_was_asked_for() {
        let marked = delimit(streamed(&[200_000; 4]), true).await.unwrap();
        let mark = marked.headers()[END_MARK_HEADER].clone();
        assert_eq!(&read(marked).await.unwrap()[800_000..], mark.as_bytes());
        assert_eq!(read(delimit(streamed(&[200_000; 4]), false).await.unwrap()).await.unwrap().len(), 800_000);
    }

    #[tokio::test]
    async fn a_failure_of_the_bucket_is_a_problem_if_it_is_early_and_a_broken_body_if_it_is_late() {
        let early = delimit(streamed(&[10, 0]), true).await.unwrap_err();
        assert_eq!((early.status, early.to_string()), (502, "the bucket failed".into()));
        assert!(read(delimit(streamed(&[200_000, 200_000, 0]), true).await.unwrap()).await.is_err());
    }
}
