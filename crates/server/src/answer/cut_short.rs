//! Ends a streamed answer early, and says why if the stream has a way to.

use axum::body::{Body, Bytes};
use axum::response::Response;
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::problem::Problem;

/// A route puts this in the extensions of an answer that is a stream of events, which can itself say why it ends.
#[derive(Clone)]
pub enum EventStream {
    OfRun,
    /// The stream answers the JSON-RPC request with this id.
    OfMcp(Value),
}

impl EventStream {
    fn error_event(&self, problem: &Problem) -> Bytes {
        match self {
            Self::OfRun => format!("event: error\ndata: {}\n\n", json!(problem)).into(),
            Self::OfMcp(id) => {
                let error = json!({"code": -32000, "message": problem.to_string()});
                format!("data: {}\n\n", json!({"jsonrpc": "2.0", "id": id, "error": error})).into()
            }
        }
    }
}

/// Ends the answer's body when `stop` is ready: with an error event if it can have one, and otherwise as a broken body.
pub fn cut_short(response: Response, stop: impl Future<Output = Problem> + Send + Unpin + 'static) -> Response {
    let events = response.extensions().get::<EventStream>().cloned();
    response.map(|body| {
        let chunks = stream::unfold(Some((body.into_data_stream(), stop, events)), async |state| {
            let (mut body, mut stop, events) = state?;
            let problem = tokio::select! {
                biased;
                problem = &mut stop => problem,
                chunk = body.next() => return Some((chunk?, Some((body, stop, events)))),
            };

            let last = match events {
                Some(events) => Ok(events.error_event(&problem)),
                None => Err(axum::Error::new(problem)),
            };
            Some((last, None))
        });
        Body::from_stream(chunks)
    })
}
