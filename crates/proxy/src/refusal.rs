//! Why a request did not go through, in words for the code's author.

use hyper::StatusCode;
use sandboxrun_api::egress::Decision;
use sandboxrun_api::text::excerpt;

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub status: StatusCode,
    /// The sandbox reads this, so it never holds a secret or an address that a name resolved to.
    pub message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl AsRef<str>) -> Self {
        Self { status, message: excerpt(message.as_ref(), 400) }
    }

    pub fn malformed(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn denied(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn unauthenticated(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::PROXY_AUTHENTICATION_REQUIRED, message)
    }

    /// Asks for the token of a request that has none. Some clients, git among them, send theirs only when they are asked.
    pub fn challenge() -> Self {
        Self::unauthenticated("the request has no token; use the whole URL in $http_proxy")
    }

    pub fn limited(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, message)
    }

    /// The request was allowed, and did not work.
    pub fn failed(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, message)
    }

    pub fn decision(&self) -> Decision {
        if self.status.is_server_error() { Decision::Failed } else { Decision::Denied }
    }
}
