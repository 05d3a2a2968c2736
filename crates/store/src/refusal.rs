//! The gateway's own answers, as S3's error documents.

use http_body_util::Either;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};

use crate::body::Body;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    Unsigned,
    UnknownKey,
    NotS3,
    NoLength,
    Full,
    Unavailable,
}

impl Refusal {
    pub fn answer(self) -> Response<Body> {
        let (status, code, message) = match self {
            Self::Unsigned => (StatusCode::FORBIDDEN, "AccessDenied", "Sign the request with AWS Signature Version 4."),
            Self::UnknownKey => {
                (StatusCode::FORBIDDEN, "InvalidAccessKeyId", "Use the keys in the Secret sandboxrun-store.")
            }
            Self::NotS3 => (StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", "The store takes only S3 requests."),
            Self::NoLength => (StatusCode::LENGTH_REQUIRED, "MissingContentLength", "Send Content-Length."),
            // Ceph answers like this too. Clients would retry a 507 for a long time.
            Self::Full => (
                StatusCode::FORBIDDEN,
                "QuotaExceeded",
                "The store is full. Delete what is no longer needed, or raise store.size in the chart.",
            ),
            Self::Unavailable => {
                (StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", "The store is not running. Try again.")
            }
        };
        let document = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>\n");
        let mut answer = Response::new(Either::Right(document.into()));
        *answer.status_mut() = status;
        answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/xml"));
        answer
    }
}
