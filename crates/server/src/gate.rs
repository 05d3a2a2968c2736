//! What every request passes: the check of its origin and, for all but the public routes, its token and its limits.

use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderValue};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::answer::cut_short::cut_short;
use crate::answer::hold::holding;
use crate::caller::naming::Caller;
use crate::connections::{Connection, Serving};
use crate::problem::{self, Problem};
use crate::routes::replies;
use crate::state::Replica;

/// Refuses pages of other origins, and gives every answer the headers that keep a browser from acting on it.
pub async fn outer(State(replica): State<Arc<Replica>>, request: Request, next: Next) -> Response {
    let uri = request.uri().clone();
    let has_body = !request.body().is_end_stream();
    let origin = request.headers().get(header::ORIGIN).cloned();
    let is_allowed = |origin: &HeaderValue| replica.allowed_origins.iter().any(|allowed| origin == allowed);
    let asked_headers = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();

    let mut response = match &origin {
        Some(origin) if !is_allowed(origin) => {
            let detail = "pages of this origin may not call the service; list it in the chart's server.allowedOrigins";
            Problem::new(StatusCode::FORBIDDEN, detail).at("Origin").into_response()
        }
        Some(_) if request.method() == Method::OPTIONS => {
            (StatusCode::NO_CONTENT, [(header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, PUT, DELETE")]).into_response()
        }
        _ => as_problem(next.run(request).await).await,
    };

    let status = response.status();
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("default-src 'none'; sandbox"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));

    // A refused body may be left unread, which ends the connection. The client must know before it sends another request.
    if has_body && !status.is_success() {
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    if let Some(origin) = origin.filter(is_allowed) {
        allow_origin(headers, origin, asked_headers);
    }
    if status == StatusCode::UNAUTHORIZED
        && let Ok(challenge) = HeaderValue::try_from(replica.authenticator.challenge(&uri))
    {
        headers.insert(header::WWW_AUTHENTICATE, challenge);
    }
    response
}

fn allow_origin(headers: &mut HeaderMap, origin: HeaderValue, asked_headers: Option<HeaderValue>) {
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*"));
    if let Some(asked) = asked_headers {
        headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, asked);
    }
}

/// axum and rmcp refuse some requests by themselves, in plain text or with no body. This turns those refusals into
/// problem documents, and leaves MCP's own errors as JSON-RPC.
async fn as_problem(response: Response) -> Response {
    let media_type = response.headers().get(header::CONTENT_TYPE);
    let is_json = media_type.is_some_and(|kind| kind == problem::MEDIA_TYPE || kind == "application/json");
    if is_json || !response.status().is_client_error() {
        return response;
    }

    let (head, body) = response.into_parts();
    let text = axum::body::to_bytes(body, 4096).await.unwrap_or_default();
    let cause = if text.is_empty() {
        "the service has no such route, or not with this method".into()
    } else {
        String::from_utf8_lossy(&text)
    };

    let problem = Problem::new(head.status, format!("{cause}; /openapi.json describes the routes"));
    let mut response = problem.into_response();
    if let Some(methods) = head.headers.get(header::ALLOW) {
        response.headers_mut().insert(header::ALLOW, methods.clone());
    }
    response
}

/// Finds the caller, and ends the request if its key is revoked meanwhile.
pub async fn authenticated(
    State(replica): State<Arc<Replica>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let token = take_bearer_token(request.headers_mut())
        .ok_or_else(|| Problem::unauthorized("send your key as `Authorization: Bearer KEY`"))?;
    let identity = Box::pin(replica.authenticator.authenticate(&token)).await?;

    let permit = if replies::is_route(request.method(), request.uri().path()) {
        replica.limits.admit_reply(&identity.id)?
    } else {
        replica.limits.admit(&identity.id)?
    };
    let serving = begin_serving(&request, replica.limits.open_requests(&identity.id))?;
    let caller = Arc::new(Caller::new(replica.clone(), identity));
    let memory = caller.memory.clone();
    request.extensions_mut().insert(caller);

    let mut revoked = Box::pin(async move { replica.authenticator.keys.revoked(&token).await });
    let mut response = tokio::select! {
        response = next.run(request) => response,
        problem = &mut revoked => return Err(problem),
    };

    let is_stream = response.body().size_hint().exact().is_none();
    if is_stream {
        response = cut_short(response, revoked);
    }
    Ok(holding(response, (permit, serving, memory)))
}

/// It removes the header, so that nothing further on can log the token or pass it on.
fn take_bearer_token(headers: &mut HeaderMap) -> Option<String> {
    let header = headers.remove(header::AUTHORIZATION)?;
    let (scheme, token) = header.to_str().ok()?.split_once(' ')?;
    let token = token.trim();
    (scheme.eq_ignore_ascii_case("bearer") && !token.is_empty()).then(|| token.to_owned())
}

/// `open` is how many requests the caller has open, with this one.
pub fn begin_serving(request: &Request, open: usize) -> Result<Serving, Problem> {
    request.extensions().get::<Arc<Connection>>().expect("the listener adds it").serve(open)
}
