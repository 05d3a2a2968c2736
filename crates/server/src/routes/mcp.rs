//! `/mcp`: the MCP tools over streamable HTTP. No replica keeps a session, so any replica answers any request.
//!
//! Since revision 2026-07-28 a client stops a call by closing its connection. In earlier ones it sends a notification,
//! and a closed connection stops nothing. Those clients get a session id, which only tells their calls' ids apart.

use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, Request};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::Response;
use rmcp::model::ProtocolVersion;
use rmcp::transport::common::http_header::{HEADER_MCP_PROTOCOL_VERSION, HEADER_SESSION_ID};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use sandboxrun_client::Client;
use sandboxrun_mcp::{RemoteOptions, Server};
use serde_json::Value;

use super::input::{self, Authenticated, MAX_BODY_BYTES, Params, default_policy};
use crate::answer::cut_short::EventStream;
use crate::caller::mcp_calls::McpCall;
use crate::problem::Problem;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct McpParams {
    policy: Option<String>,
    /// The workspace tools use this workspace and no other.
    workspace: Option<String>,
    /// Every run and workspace that the tools make gets these. Only the query can hold them.
    labels: Option<String>,
}

impl McpParams {
    fn merge(self, query: Self) -> Result<Self, Problem> {
        let once = |name: &str, in_path: Option<String>, in_query: Option<String>| match (in_path, in_query) {
            (Some(_), Some(_)) => Err(Problem::invalid(name, "give it in the path or in the query, and not in both")),
            (in_path, in_query) => Ok(in_path.or(in_query)),
        };
        Ok(Self {
            policy: once("policy", self.policy, query.policy)?,
            workspace: once("workspace", self.workspace, query.workspace)?,
            labels: query.labels,
        })
    }
}

pub async fn serve(
    Extension(caller): Authenticated,
    Path(path): Path<McpParams>,
    Params(query): Params<McpParams>,
    request: Request,
) -> Result<Response, Problem> {
    let params = path.merge(query)?;
    let labels = input::labels(params.labels.as_deref())?;
    let (head, body) = request.into_parts();
    let body = input::whole(body, &caller.memory).await?;
    let message: Message = serde_json::from_slice(&body).unwrap_or_default();

    let session = head.headers.get(HEADER_SESSION_ID).cloned();
    let session = session.as_ref().and_then(|session| session.to_str().ok());
    let stops_by_closing = stops_by_closing(&head.headers);
    if !stops_by_closing {
        caller.begin_call(&McpCall { session, id: &message.id });
    }

    let request = Request::from_parts(head, Body::from(body));
    // The gate has checked the origin and the token, which a page that rebinds a name does not have.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_max_request_body_bytes(MAX_BODY_BYTES)
        .disable_allowed_hosts();
    let options = RemoteOptions {
        policy: params.policy.unwrap_or_else(default_policy),
        workspace: params.workspace,
        budget: caller.replica.budget.clone(),
        closing: caller.replica.closing.clone(),
        cancels_abandoned_run: stops_by_closing,
    };
    let backend = caller.clone();
    let client = move || Client::with_backend(backend.clone()).with_labels(labels.clone());
    let server = move || Ok(Server::remote(client(), options.clone()));
    let service = StreamableHttpService::new(server, Arc::new(NeverSessionManager::default()), config);
    let mut response = Box::pin(service.handle(request)).await.map(Body::new);

    match &*message.method {
        "initialize" if response.status() == StatusCode::OK => {
            let session = HeaderValue::try_from(hex::encode(rand::random::<[u8; 16]>())).expect("it is hexadecimal");
            response.headers_mut().insert(HEADER_SESSION_ID, session);
        }
        "notifications/cancelled" if response.status() == StatusCode::ACCEPTED => {
            Box::pin(caller.stop_call(&McpCall { session, id: &message.params.request_id })).await?;
        }
        _ => {}
    }
    if response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "text/event-stream") {
        // An MCP client waits for an answer with this id, even after its stream has broken.
        response.extensions_mut().insert(EventStream::OfMcp(message.id));
    }
    Ok(response)
}

/// The parts of a JSON-RPC message that the route itself needs. rmcp refuses a message that is malformed.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Message {
    id: Value,
    method: String,
    params: MessageParams,
}

#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MessageParams {
    request_id: Value,
}

/// A revision is named by its date, and clients of the oldest send no header.
fn stops_by_closing(headers: &HeaderMap) -> bool {
    let revision = headers.get(HEADER_MCP_PROTOCOL_VERSION).and_then(|revision| revision.to_str().ok());
    revision.is_some_and(|revision| revision >= ProtocolVersion::V_2026_07_28.as_str())
}
