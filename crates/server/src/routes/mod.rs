//! The routes. `openapi.rs` describes each of them.

mod events;
pub mod files;
mod input;
mod mcp;
pub mod runs;
mod workspace_files;
pub mod workspaces;

use std::sync::Arc;

use axum::extract::State;
use axum::http::Uri;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{any, get, post, put};
use axum::{Extension, Json, Router};
use input::Params;
use sandboxrun_client::PolicySummary;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::auth::METADATA_PATH;
use super::caller::Caller;
use super::problem::Problem;
use super::{Service, gate, grant, openapi, whole};

type Who = Extension<Arc<Caller>>;

pub fn router(service: &Arc<Service>) -> Router {
    let authenticated = Router::new()
        .route("/v1/runs", post(runs::create).get(runs::list))
        .route("/v1/runs/{name}", get(runs::read))
        .route("/v1/runs/{name}/cancel", post(runs::cancel))
        .route("/v1/runs/{name}/events", get(events::stream))
        .route("/v1/runs/{name}/files/{*path}", get(files::download))
        .route("/v1/files", put(files::upload))
        .route("/v1/workspaces", post(workspaces::create).get(workspaces::list))
        .route("/v1/workspaces/{name}", get(workspaces::read).delete(workspaces::delete))
        .route("/v1/workspaces/{name}/fork", post(workspaces::fork))
        .route("/v1/runtimes", get(runtimes))
        .route("/v1/caller", get(caller))
        .route("/mcp", any(mcp::serve))
        // Keycloak and Entra ID refuse a login for a URL that has a query.
        .route("/mcp/{policy}", any(mcp::serve))
        .route("/mcp/{policy}/{workspace}", any(mcp::serve))
        .route_layer(from_fn_with_state(service.clone(), gate::authenticated));
    let document = axum::body::Bytes::from(openapi().to_string());
    authenticated
        .merge(
            workspace_files::routes()
                .route_layer(from_fn(whole::delimited))
                .route_layer(from_fn_with_state(service.clone(), grant::granted_or_authenticated)),
        )
        // GKE's load balancers check this path unless they are told another.
        .route("/", get(async || "This is sandboxrun. /openapi.json describes its routes.\n"))
        .route("/healthz", get(async || "ok\n"))
        .route("/openapi.json", get(([("content-type", "application/json")], document)))
        .route(METADATA_PATH, get(metadata))
        .route(&format!("{METADATA_PATH}/mcp"), get(metadata))
        .route(&format!("{METADATA_PATH}/mcp/{{*rest}}"), get(metadata))
        .layer(from_fn_with_state(service.clone(), gate::outer))
        .with_state(service.clone())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PolicyParams {
    /// The SandboxPolicy.
    #[serde(default = "default_policy")]
    policy: String,
}

fn default_policy() -> String {
    "default".to_owned()
}

async fn runtimes(
    Extension(caller): Who,
    Params(params): Params<PolicyParams>,
) -> Result<Json<PolicySummary>, Problem> {
    Ok(Json(PolicySummary::of(&caller.service.buckets.policy(&params.policy).await?)))
}

/// Who the token stands for.
#[derive(Serialize, JsonSchema)]
pub struct CallerInfo {
    /// The key, the OIDC subject or the service account, as the audit log names it.
    id: String,
    /// The Kubernetes user that its runs are made as.
    user: String,
}

async fn caller(Extension(caller): Who) -> Json<CallerInfo> {
    Json(CallerInfo { id: caller.identity.id.clone(), user: caller.user.clone() })
}

async fn metadata(State(service): State<Arc<Service>>, uri: Uri) -> Result<Json<Value>, Problem> {
    let oidc = service.authenticator.oidc.as_ref().ok_or_else(|| {
        Problem::not_found("the service has no OIDC issuer; use an API key, or set the chart's server.oidc")
    })?;
    Ok(Json(oidc.login.metadata(&uri)))
}
