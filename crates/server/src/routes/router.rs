//! Puts the routes behind their checks, and makes the OpenAPI document of them.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::Uri;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{any, get};
use axum::{Json, Router};
use serde_json::Value;

use super::{events, files, info, mcp, replies, runs, workspace_files, workspaces};
use crate::answer::delimit::delimited;
use crate::auth::login::METADATA_PATH;
use crate::openapi::{self, Operation, Schemas};
use crate::problem::Problem;
use crate::state::Replica;
use crate::{gate, ticket};

/// The routes under `/v1`, by how a request is admitted to them.
struct Operations {
    by_token: Vec<Operation>,
    by_ticket_or_token: Vec<Operation>,
    document: Value,
}

impl Operations {
    fn new() -> Self {
        let mut schemas = Schemas::new();
        let mut by_token = runs::operations(&mut schemas);
        by_token.push(events::operation());
        by_token.push(replies::operation(&mut schemas));
        by_token.extend(files::operations(&mut schemas));
        by_token.extend(info::operations(&mut schemas));
        by_token.extend(workspaces::operations(&mut schemas));
        let by_ticket_or_token = workspace_files::operations(&mut schemas);

        let document = openapi::document(by_token.iter().chain(&by_ticket_or_token), schemas);
        Self { by_token, by_ticket_or_token, document }
    }
}

/// Gives the OpenAPI document.
pub fn openapi() -> Value {
    Operations::new().document
}

pub fn router(replica: &Arc<Replica>) -> Router {
    let operations = Operations::new();
    let by_token = router_of(operations.by_token)
        .route("/mcp", any(mcp::serve))
        // Keycloak and Entra ID refuse a login for a URL that has a query, so the path can hold the parameters too.
        .route("/mcp/{policy}", any(mcp::serve))
        .route("/mcp/{policy}/{workspace}", any(mcp::serve))
        .route_layer(from_fn_with_state(replica.clone(), gate::authenticated));

    let by_ticket_or_token = router_of(operations.by_ticket_or_token)
        .route_layer(from_fn(delimited))
        .route_layer(from_fn_with_state(replica.clone(), ticket::ticket_or_token));

    let document = Bytes::from(operations.document.to_string());
    let public = Router::new()
        // GKE's load balancers check this path unless they are told another.
        .route("/", get(async || "This is sandboxrun. /openapi.json describes its routes.\n"))
        .route("/healthz", get(async || "ok\n"))
        .route("/openapi.json", get(([("content-type", "application/json")], document)))
        .route(METADATA_PATH, get(login_metadata))
        .route(&format!("{METADATA_PATH}/mcp"), get(login_metadata))
        .route(&format!("{METADATA_PATH}/mcp/{{*rest}}"), get(login_metadata));

    by_token
        .merge(by_ticket_or_token)
        .merge(public)
        .layer(from_fn_with_state(replica.clone(), gate::outer))
        .with_state(replica.clone())
}

fn router_of(operations: Vec<Operation>) -> Router<Arc<Replica>> {
    let mut router = Router::new();
    for operation in operations {
        router = router.route(&operation.path, operation.handler);
    }
    router
}

async fn login_metadata(State(replica): State<Arc<Replica>>, uri: Uri) -> Result<Json<Value>, Problem> {
    let Some(oidc) = &replica.authenticator.oidc else {
        return Err(Problem::not_found(
            "the service has no OIDC issuer; use an API key, or set the chart's server.oidc",
        ));
    };
    Ok(Json(oidc.login.metadata(&uri)))
}
