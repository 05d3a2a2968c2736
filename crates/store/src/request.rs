//! What a request is, judged by its head alone.

use std::borrow::Cow;

use hyper::Method;
use hyper::header::TRANSFER_ENCODING;
use hyper::http::request::Parts;

use crate::refusal::Refusal;

/// Limit: The size of a workspace's record or receipt that the bundled store still takes when it is full.
const MAX_BOOKKEEPING_BYTES: u64 = 1 << 20;

#[derive(Debug, PartialEq)]
pub enum Operation {
    Read,
    Delete,
    Write(u64),
    /// A small write that a full store still takes, because deleting depends on it, or because it ends an upload whose
    /// parts are stored already.
    Bookkeeping(u64),
    /// A write of as many bytes as the object at this path has.
    Copy(String),
}

/// SeaweedFS checks the signature. This function refuses whatever SeaweedFS would answer without one.
pub fn classify(head: &Parts, access_key_id: &str) -> Result<Operation, Refusal> {
    let credential = credential(head).ok_or(Refusal::Unsigned)?;
    if credential.split('/').next() != Some(access_key_id) {
        return Err(Refusal::UnknownKey);
    }

    let path = head.uri.path();
    match head.method {
        _ if matches!(path, "/status" | "/healthz" | "/readyz") => Err(Refusal::NotS3),
        Method::GET | Method::HEAD => Ok(Operation::Read),
        // SeaweedFS serves its token service and its API for tables at this path.
        _ if path == "/" => Err(Refusal::NotS3),
        Method::DELETE => Ok(Operation::Delete),
        Method::POST if parameter(head, "delete").is_some() => Ok(Operation::Delete),
        Method::POST if parameter(head, "uploadId").is_some() => Ok(Operation::Bookkeeping(0)),
        Method::POST if parameter(head, "uploads").is_some() => Ok(Operation::Write(0)),
        Method::PUT => classify_put(head),
        _ => Err(Refusal::NotS3),
    }
}

fn classify_put(head: &Parts) -> Result<Operation, Refusal> {
    if let Some(source) = header(head, "x-amz-copy-source") {
        return Ok(Operation::Copy(format!("/{}", source.trim_start_matches('/'))));
    }

    let length = match header(head, "content-length").or_else(|| header(head, "x-amz-decoded-content-length")) {
        Some(length) => length.parse().map_err(|_| Refusal::NoLength)?,
        None if head.headers.contains_key(TRANSFER_ENCODING) => return Err(Refusal::NoLength),
        None => 0,
    };
    if length <= MAX_BOOKKEEPING_BYTES && is_bookkeeping(head.uri.path()) {
        return Ok(Operation::Bookkeeping(length));
    }
    Ok(Operation::Write(length))
}

/// The controller writes these before it deletes anything, and to record that a write has failed.
fn is_bookkeeping(path: &str) -> bool {
    let from_the_end: Vec<_> = path.rsplit('/').take(5).collect();
    matches!(from_the_end[..], [_, "records" | "receipts", _, _, "workspaces"] | [_, _, "_lifetimes", ..])
}

fn credential(head: &Parts) -> Option<Cow<'_, str>> {
    match header(head, "authorization") {
        Some(value) => value.strip_prefix("AWS4-HMAC-SHA256 Credential=").map(Cow::from),
        None => parameter(head, "X-Amz-Credential"),
    }
}

fn header<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    head.headers.get(name)?.to_str().ok()
}

fn parameter<'a>(head: &'a Parts, name: &str) -> Option<Cow<'a, str>> {
    url::form_urlencoded::parse(head.uri.query()?.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIGNED: (&str, &str) = ("authorization", "AWS4-HMAC-SHA256 Credential=id/20260101/us-east-1/s3/aws4_request");

    fn classified(method: &str, uri: &str, headers: &[(&str, &str)]) -> Result<Operation, Refusal> {
        let request = hyper::Request::builder().method(method).uri(uri);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        classify(&request.body(()).unwrap().into_parts().0, "id")
    }

    #[test]
    fn only_s3_requests_that_name_the_key_pass() {
        assert_eq!(classified("GET", "/runs/a", &[SIGNED]), Ok(Operation::Read));
        assert_eq!(classified("GET", "/runs/a?X-Amz-Credential=id%2F2026", &[]), Ok(Operation::Read));
        assert_eq!(classified("GET", "/runs/a", &[]), Err(Refusal::Unsigned));
        assert_eq!(classified("GET", "/runs/a", &[("authorization", "Bearer id")]), Err(Refusal::Unsigned));
        assert_eq!(classified("GET", "/runs/a?X-Amz-Credential=id2%2F2026", &[]), Err(Refusal::UnknownKey));
        for (method, uri) in [("GET", "/status"), ("POST", "/?uploads"), ("OPTIONS", "/runs"), ("POST", "/runs")] {
            assert_eq!(classified(method, uri, &[SIGNED]), Err(Refusal::NotS3), "{method} {uri}");
        }
    }

    #[test]
    fn a_write_counts_with_its_length_and_only_small_records_are_bookkeeping() {
        let put = |uri, length| classified("PUT", uri, &[SIGNED, ("content-length", length)]);
        assert_eq!(put("/runs/p/ns/workspaces/policy/owner/packs/a", "7"), Ok(Operation::Write(7)));
        assert_eq!(put("/runs/p/records/a", "7"), Ok(Operation::Write(7)));
        assert_eq!(put("/runs/p/ns/workspaces/policy/owner/records/a", "7"), Ok(Operation::Bookkeeping(7)));
        assert_eq!(put("/runs/p/ns/workspaces/policy/owner/records/a", "2000000"), Ok(Operation::Write(2_000_000)));
        assert_eq!(put("/runs/p/_lifetimes/uid/60", "0"), Ok(Operation::Bookkeeping(0)));
        assert_eq!(classified("PUT", "/runs/a", &[SIGNED, ("transfer-encoding", "chunked")]), Err(Refusal::NoLength));
        assert_eq!(classified("POST", "/runs?delete", &[SIGNED]), Ok(Operation::Delete));
    }
}
