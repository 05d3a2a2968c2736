//! What every request passes: the check of its origin and, for all but the public routes, its token and its limits.

use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderValue};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::caller::Caller;
use super::connections::{Connection, Serving};
use super::problem::{self, Problem};
use super::{Service, whole};

/// Refuses pages of other origins, and gives every answer the headers that keep a browser from acting on it.
pub async fn outer(State(service): State<Arc<Service>>, request: Request, next: Next) -> Response {
    let uri = request.uri().clone();
    let has_body = !request.body().is_end_stream();
    let origin = request.headers().get(header::ORIGIN).cloned();
    let is_allowed = |origin: &HeaderValue| service.allowed_origins.iter().any(|allowed| origin == allowed);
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
    // A refused body may be left unread, which ends the connection. The client must know before it sends another request.
    if has_body && !response.status().is_success() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    let is_unauthorized = response.status() == StatusCode::UNAUTHORIZED;
    let headers = response.headers_mut();
    for (name, value) in [
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
    if let Some(origin) = origin.filter(is_allowed) {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*"));
        headers.extend(asked_headers.map(|asked| (header::ACCESS_CONTROL_ALLOW_HEADERS, asked)));
    }
    if is_unauthorized {
        let challenge = HeaderValue::try_from(service.authenticator.challenge(&uri));
        headers.extend(challenge.ok().map(|challenge| (header::WWW_AUTHENTICATE, challenge)));
    }
    response
}

/// axum and rmcp refuse some requests by themselves, in plain text or with no body. MCP's own errors stay JSON-RPC.
async fn as_problem(response: Response) -> Response {
    let kind = response.headers().get(header::CONTENT_TYPE);
    if !response.status().is_client_error()
        || kind.is_some_and(|kind| kind == problem::MEDIA_TYPE || kind == "application/json")
    {
        return response;
    }
    let (head, body) = response.into_parts();
    let said = axum::body::to_bytes(body, 4096).await.unwrap_or_default();
    let cause = if said.is_empty() {
        "the service has no such route, or not with this method".into()
    } else {
        String::from_utf8_lossy(&said)
    };
    let mut response =
        Problem::new(head.status, format!("{cause}; /openapi.json describes the routes")).into_response();
    response.headers_mut().extend(head.headers.get(header::ALLOW).map(|methods| (header::ALLOW, methods.clone())));
    response
}

/// Finds the caller, and ends the request if its key is revoked meanwhile.
pub async fn authenticated(
    State(service): State<Arc<Service>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let given = request.headers_mut().remove(header::AUTHORIZATION);
    let token = given.as_ref().and_then(|value| value.to_str().ok()?.split_once(' '));
    let token =
        token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim().to_owned());
    let token = token
        .filter(|token| !token.is_empty())
        .ok_or_else(|| Problem::unauthorized("send your key as `Authorization: Bearer KEY`"))?;
    let identity = Box::pin(service.authenticator.authenticate(&token)).await?;
    let permit = service.limits.admit(&identity.id)?;
    let serving = serve(&request, service.limits.open(&identity.id))?;
    let caller = Arc::new(Caller::new(service.clone(), identity));
    let held = (permit, serving, caller.memory.clone());
    request.extensions_mut().insert(caller);

    let mut revoked = Box::pin(async move { service.authenticator.keys.revoked(&token).await });
    let response = tokio::select! {
        response = next.run(request) => response,
        problem = &mut revoked => return Err(problem),
    };
    let is_stream = response.body().size_hint().exact().is_none();
    Ok(whole::holding(if is_stream { whole::cut_short(response, revoked) } else { response }, held))
}

/// `open` is how many requests the caller has open, with this one.
pub fn serve(request: &Request, open: usize) -> Result<Serving, Problem> {
    request.extensions().get::<Arc<Connection>>().expect("the listener adds it").serve(open)
}
