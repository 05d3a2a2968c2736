//! Reads a request's parameters and body, within limits, and names the field that is wrong.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use sandboxrun_api::text;
use sandboxrun_budget::JsonSize;
use sandboxrun_client::Labels;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::time::{Instant, timeout_at};

use crate::caller::naming::Caller;
use crate::listener::STALL;
use crate::memory::{self, Purpose, RequestMemory};
use crate::problem::Problem;

/// Limit: The JSON body of a request to the service.
pub const MAX_BODY_BYTES: usize = 4 << 20;
/// Limit: A body must come at this many bytes a second on average, after its first 30 s.
const LEAST_RATE: u64 = 16 << 10;
/// A body of unknown length that is longer than this is taken for one of the largest size, until it has ended.
const SHORT_BODY_BYTES: usize = 16 << 10;

/// Extracts the caller that the gate has found.
pub type Authenticated = Extension<Arc<Caller>>;

pub fn default_policy() -> String {
    "default".to_owned()
}

/// Extracts the query's parameters.
pub struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        Query::try_from_uri(&parts.uri).map(|Query(params)| Self(params)).map_err(|error| {
            // axum's text is "WHAT FAILED: FIELD: CAUSE".
            let said = error.body_text();
            let cause = said.split_once(": ").map_or(&*said, |(_, cause)| cause);
            let field = cause.split_once(": ").map_or("", |(field, _)| field);
            Problem::invalid(field, format!("a parameter is wrong ({cause}); /openapi.json describes each"))
        })
    }
}

/// Parses the parameter `labels`.
pub fn labels(text: Option<&str>) -> Result<Labels, Problem> {
    text.unwrap_or_default().parse::<Labels>().map_err(|error| Problem::invalid("labels", error.to_string()))
}

/// Gives the body's chunks. The stream ends in an error if the client stalls or trickles.
pub fn chunks(body: Body) -> BoxStream<'static, Result<Bytes, Problem>> {
    let next = async |(mut body, mut credit): (axum::body::BodyDataStream, Duration)| {
        // Only the time spent waiting for the client counts, and not the time that the bucket takes.
        let asked_at = Instant::now();
        let chunk = timeout_at(asked_at + credit.min(STALL), body.try_next()).await;
        let chunk =
            chunk.map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly; send it again"))?;
        let chunk = chunk.map_err(|_| Problem::new(StatusCode::BAD_REQUEST, "the body broke off; send it again"))?;

        let earned = chunk.as_ref().map_or(0, |chunk| chunk.len() as u64) * 1_000_000 / LEAST_RATE;
        credit = credit.saturating_sub(asked_at.elapsed()) + Duration::from_micros(earned);
        Ok(chunk.map(|chunk| (chunk, (body, credit))))
    };
    stream::try_unfold((body.into_data_stream(), STALL), next).boxed()
}

/// Reads a JSON body. The request then holds the memory for parsing it and passing it on.
pub async fn whole(body: Body, memory: &RequestMemory) -> Result<Vec<u8>, Problem> {
    let too_large = || {
        let detail = format!("the body may take {} MiB; send large files with PUT /v1/files", MAX_BODY_BYTES >> 20);
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
    };
    let declared = body.size_hint().exact();
    if declared.is_some_and(|length| length > MAX_BODY_BYTES as u64) {
        return Err(too_large());
    }
    memory.hold(Purpose::Body, memory::for_text(declared.unwrap_or(0))).await?;

    let mut chunks = chunks(body);
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        if bytes.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(too_large());
        }
        if declared.is_none() && bytes.len() + chunk.len() > SHORT_BODY_BYTES {
            memory.hold(Purpose::Body, memory::for_text(MAX_BODY_BYTES as u64)).await?;
        }
        bytes.extend_from_slice(&chunk);
    }

    memory.shrink(Purpose::Body, memory::for_text(bytes.len() as u64));
    memory.hold(Purpose::Tree, memory::for_tree(&JsonSize::of(&bytes))).await?;
    Ok(bytes)
}

/// Parses a body, and refuses unknown fields.
pub fn json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Problem> {
    typed(object(bytes)?)
}

/// serde_json refuses what is nested more than 128 deep.
pub fn object(bytes: &[u8]) -> Result<Map<String, Value>, Problem> {
    match serde_json::from_str(&decoded(bytes)?).map_err(malformed)? {
        Value::Object(fields) => Ok(fields),
        _ => Err(Problem::invalid("", "the body must be an object; /openapi.json describes its fields")),
    }
}

pub fn typed<T: DeserializeOwned>(fields: Map<String, Value>) -> Result<T, Problem> {
    let mut unknown = None;
    let mut note = |path: serde_ignored::Path| unknown = Some(path.to_string());
    let parsed = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(Value::Object(fields), &mut note));
    if let Some(field) = unknown {
        return Err(Problem::invalid(&field, format!("there is no field {field:?}; /openapi.json lists the fields")));
    }
    parsed.map_err(|error| wrong_field(&error))
}

/// Parses a body straight from its text, so that a `RawValue` in `T` keeps every digit and the order of its keys.
pub fn exact_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Problem> {
    let text = decoded(bytes)?;
    let mut reader = serde_json::Deserializer::from_str(&text);
    let parsed = serde_path_to_error::deserialize(&mut reader)
        .map_err(|error| if error.inner().is_data() { wrong_field(&error) } else { malformed(error.inner()) })?;

    reader.end().map_err(malformed)?;
    Ok(parsed)
}

fn decoded(bytes: &[u8]) -> Result<Cow<'_, str>, Problem> {
    text::decode(bytes).ok_or_else(|| malformed("it is not UTF-8"))
}

fn malformed(cause: impl std::fmt::Display) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, format!("the body is not JSON ({cause}); send one object"))
}

fn wrong_field(error: &serde_path_to_error::Error<serde_json::Error>) -> Problem {
    let path = error.path().to_string();
    Problem::invalid(path.trim_matches('.'), sandboxrun_client::wrong_field(&path, error.inner()))
}
