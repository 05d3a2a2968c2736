//! `/mcp`: the MCP tools over streamable HTTP. There are no sessions, so any replica answers any request.

use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use sandboxrun_client::Session;

use super::input::{self, MAX_BODY_BYTES, Params};
use super::{Who, default_policy};
use crate::http::problem::Problem;
use crate::mcp::Server;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct McpParams {
    #[serde(default = "default_policy")]
    policy: String,
    /// The one workspace of the workspace tools.
    workspace: Option<String>,
}

pub async fn serve(
    Extension(caller): Who,
    Params(params): Params<McpParams>,
    request: Request,
) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let request = Request::from_parts(head, Body::from(input::whole(body).await?));
    // The gate has checked the origin and the token, which a page that rebinds a name does not have.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_max_request_body_bytes(MAX_BODY_BYTES)
        .disable_allowed_hosts();
    let server = move || {
        Ok(Server::remote(
            Session::through(caller.clone()),
            params.policy.clone(),
            params.workspace.clone(),
            caller.service.closing.clone(),
        ))
    };
    let service = StreamableHttpService::new(server, Arc::new(NeverSessionManager::default()), config);
    Ok(Box::pin(service.handle(request)).await.map(Body::new))
}
