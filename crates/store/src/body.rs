//! The body of a request or an answer that passes the gateway.

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;

/// A body is either streamed from another connection, or made by the gateway itself.
pub type Body = Either<Incoming, Full<Bytes>>;
