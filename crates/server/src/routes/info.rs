//! `/v1/runtimes` and `/v1/caller`, which say what a policy offers and who the caller is.

use axum::http::Method;
use axum::{Extension, Json};
use sandboxrun_client::PolicySummary;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::input::{Authenticated, Params, default_policy};
use crate::openapi::{Operation, Schemas};
use crate::problem::Problem;

pub fn operations(schemas: &mut Schemas) -> Vec<Operation> {
    vec![
        Operation::new(Method::GET, "/v1/runtimes", runtimes)
            .named("getRuntimes", "Says what a policy offers.")
            .query::<PolicyParams>()
            .answer(200, "The offer.", &schemas.json::<PolicySummary>()),
        Operation::new(Method::GET, "/v1/caller", caller).named("getCaller", "Says who the caller is.").answer(
            200,
            "The caller.",
            &schemas.json::<CallerInfo>(),
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PolicyParams {
    /// The SandboxPolicy.
    #[serde(default = "default_policy")]
    policy: String,
}

async fn runtimes(
    Extension(caller): Authenticated,
    Params(params): Params<PolicyParams>,
) -> Result<Json<PolicySummary>, Problem> {
    Ok(Json(PolicySummary::of(&caller.replica.buckets.policy(&params.policy).await?)))
}

/// Who the token stands for.
#[derive(Serialize, JsonSchema)]
struct CallerInfo {
    /// The key, the OIDC subject or the service account, as the audit log names it.
    id: String,
    /// The Kubernetes user that its runs are made as.
    user: String,
}

async fn caller(Extension(caller): Authenticated) -> Json<CallerInfo> {
    Json(CallerInfo { id: caller.identity.id.clone(), user: caller.user.clone() })
}
