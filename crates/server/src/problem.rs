//! Errors as RFC 9457 problem documents.

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use kube::core::Status;
use sandboxrun_api::text::excerpt;
use sandboxrun_client::Forbidden;
use sandboxrun_client::workspace::{Code, FileError, WriteError, WriteFailure};
use sandboxrun_workspace::snapshot::SnapshotError;
use schemars::JsonSchema;
use serde::Serialize;

pub const MEDIA_TYPE: &str = "application/problem+json";

/// Why a request failed.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Problem {
    /// The name of the HTTP status.
    title: &'static str,
    /// The HTTP status.
    pub status: u16,
    /// The cause and the remedy.
    detail: String,
    /// The field of the body, the parameter or the header that is at fault, if one is.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
    /// What is wrong with a path in a workspace, if that is the cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<Code>,
    /// What became of a write to a workspace, if that is the cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write: Option<WriteFailure>,
    /// If the same request may succeed later, the answer has `Retry-After`.
    #[serde(skip)]
    pub is_transient: bool,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl AsRef<str>) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        let detail = excerpt(detail.as_ref(), 2048);
        let is_transient = matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        Self { title, status: status.as_u16(), detail, field: None, code: None, write: None, is_transient }
    }

    pub fn invalid(field: &str, detail: impl AsRef<str>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail).at(field)
    }

    pub fn unauthorized(detail: impl AsRef<str>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, detail).at("Authorization")
    }

    pub fn unavailable(detail: impl AsRef<str>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    pub fn too_many(detail: impl AsRef<str>) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, detail)
    }

    pub fn not_found(detail: impl AsRef<str>) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    /// Finds a refusal of the service's own, which came back through a client of the API server.
    pub fn inside(error: &kube::Error) -> Option<&Self> {
        if let kube::Error::Service(cause) = error { cause.downcast_ref() } else { None }
    }

    /// Names the field that is at fault. Empty text names none.
    pub fn at(self, field: &str) -> Self {
        Self { field: Some(excerpt(field, 256)).filter(|field| !field.is_empty()), ..self }
    }
}

impl std::fmt::Display for Problem {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.detail)
    }
}

impl std::error::Error for Problem {}

/// The error must be that of a request that was made as the caller, since its words are passed on.
impl From<kube::Error> for Problem {
    fn from(error: kube::Error) -> Self {
        if let Some(own) = Self::inside(&error) {
            return own.clone();
        }
        let kube::Error::Api(status) = error else {
            tracing::warn!(%error, "the API server cannot be reached");
            return Self::unavailable("the cluster cannot be reached; try again");
        };

        match status.code {
            403 if Forbidden::of(&status) == Some(Forbidden::QuotaUncounted) => Self::unavailable(
                "Kubernetes takes up to five minutes after the first install to start counting runs; try again",
            ),
            // The chart gives the service this right, but an API server that is starting has not read its roles yet.
            403 if refuses_impersonation(&status) => {
                tracing::warn!(cause = status.message, "the service cannot act as a caller");
                Self::unavailable("the cluster does not let the service act for you; try again, or tell its owner")
            }
            403 => Self::new(StatusCode::FORBIDDEN, &status.message),
            400 | 410 | 422 => Self::invalid(field_at_fault(&status), &status.message),
            413 => {
                Self::new(StatusCode::PAYLOAD_TOO_LARGE, "the run is too large; send large files with PUT /v1/files")
            }
            429 => Self::too_many("the cluster is busy; try again"),
            _ => {
                tracing::warn!(code = status.code, cause = status.message, "the API server failed");
                Self::unavailable("the cluster failed; try again")
            }
        }
    }
}

/// The details name the resource that RBAC refused. The service asks for these two only to act as a caller.
fn refuses_impersonation(status: &Status) -> bool {
    status.details.as_ref().is_some_and(|details| matches!(details.kind.as_str(), "serviceaccounts" | "userextras"))
}

/// A request's body is the object's spec, so the field is named from there.
fn field_at_fault(status: &Status) -> &str {
    let first_cause = status.details.as_ref().and_then(|details| details.causes.first());
    first_cause.map_or("", |cause| cause.field.trim_start_matches("spec").trim_start_matches('.'))
}

impl From<WriteError> for Problem {
    fn from(error: WriteError) -> Self {
        let (status, failure) = match error {
            WriteError::Refused(_) => (StatusCode::CONFLICT, WriteFailure::Refused),
            WriteError::Forgotten => (StatusCode::GONE, WriteFailure::Forgotten),
        };
        Self { write: Some(failure), ..Self::new(status, error.to_string()) }
    }
}

impl From<sandboxrun_storage::Error> for Problem {
    fn from(error: sandboxrun_storage::Error) -> Self {
        Self::new(status_of(&error), error.to_string())
    }
}

fn status_of(error: &sandboxrun_storage::Error) -> StatusCode {
    match error {
        sandboxrun_storage::Error::Full { .. } | sandboxrun_storage::Error::OverQuota { .. } => {
            StatusCode::INSUFFICIENT_STORAGE
        }
        _ => StatusCode::BAD_GATEWAY,
    }
}

impl From<FileError> for Problem {
    fn from(error: FileError) -> Self {
        use SnapshotError::{Bucket, LaterFormat, ManifestTooLarge, Missing, TooLarge, TooMany};
        let status = match &error {
            FileError::Path { code: Code::Missing, .. } | FileError::Snapshot(Missing(_)) => StatusCode::NOT_FOUND,
            FileError::Snapshot(TooLarge(_) | TooMany(_) | ManifestTooLarge) => StatusCode::PAYLOAD_TOO_LARGE,
            FileError::Snapshot(Bucket(error)) => status_of(error),
            FileError::Snapshot(LaterFormat(_)) => StatusCode::BAD_GATEWAY,
            FileError::Body(_) => StatusCode::BAD_REQUEST,
            FileError::NotReady => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };

        let problem = Self::new(status, error.to_string());
        match error {
            FileError::Path { code, .. } => Self { code: Some(code), ..problem.at("path") },
            _ => problem,
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, [(CONTENT_TYPE, MEDIA_TYPE)], serde_json::json!(self).to_string()).into_response();
        if self.is_transient {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from(1));
        }
        response
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_write_that_was_refused_or_forgotten_says_so_and_has_no_code_of_a_path() {
        let refused = json!(Problem::from(WriteError::Refused("why".into())));
        assert_eq!(refused, json!({"title": "Conflict", "status": 409, "detail": "why", "write": "Refused"}));
        assert_eq!(json!(Problem::from(WriteError::Forgotten))["write"], "Forgotten");
    }

    #[test]
    fn a_refusal_to_impersonate_is_known_by_its_resource_and_not_by_its_words() {
        for (kind, expected) in [("serviceaccounts", 503), ("userextras", 503), ("sandboxruns", 403)] {
            let status = json!({"code": 403, "message": "cannot impersonate", "details": {"kind": kind}});
            let problem = Problem::from(kube::Error::Api(serde_json::from_value(status).unwrap()));
            assert_eq!(problem.status, expected, "{kind}");
        }
    }
}
