//! `/v1/workspaces`: the objects.

use axum::body::Body;
use axum::extract::Path;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::{Extension, Json};
use kube::ResourceExt;
use sandboxrun_api::{SandboxWorkspace, WorkspaceSpec, WorkspaceStatus, labels};
use sandboxrun_client::new_name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::input::{self, Authenticated, Params};
use super::metadata::Metadata;
use crate::openapi::{Operation, Schemas};
use crate::problem::Problem;

pub fn operations(schemas: &mut Schemas) -> Vec<Operation> {
    let workspace = schemas.json::<Workspace>();
    let about_name = "The workspace's name.";
    let about_key = "Has the answer say, in `created`, whether a request with this key made the workspace.";
    let unfinished = "The workspace, whose image is still on its way. Send the same request again, with its name.";
    let text = json!({"type": "string"});
    vec![
        Operation::new(Method::POST, "/v1/workspaces", create)
            .named("createWorkspace", "Makes a workspace.")
            .query::<NameParams>()
            .header("Idempotency-Key", about_key, &text)
            .body(&schemas.json::<WorkspaceSpec>())
            .answer(200, "The workspace.", &workspace)
            .answer(202, unfinished, &workspace),
        Operation::new(Method::GET, "/v1/workspaces", list)
            .named("listWorkspaces", "Lists the caller's workspaces.")
            .query::<ListParams>()
            .answer(200, "All of them.", &schemas.json::<WorkspaceList>()),
        Operation::new(Method::GET, "/v1/workspaces/{name}", read)
            .named("getWorkspace", "Reads a workspace.")
            .path_parameter("name", about_name)
            .answer(200, "The workspace.", &workspace),
        Operation::new(Method::DELETE, "/v1/workspaces/{name}", delete)
            .named("deleteWorkspace", "Deletes a workspace.")
            .path_parameter("name", about_name)
            .no_content("It is gone."),
        Operation::new(Method::POST, "/v1/workspaces/{name}/fork", fork)
            .named("forkWorkspace", "Makes a workspace from a snapshot.")
            .path_parameter("name", about_name)
            .query::<ForkParams>()
            .header("Idempotency-Key", about_key, &text)
            .answer(200, "The workspace.", &workspace),
    ]
}

/// A SandboxWorkspace, as Kubernetes holds it.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Workspace {
    api_version: &'static str,
    kind: &'static str,
    metadata: Metadata,
    spec: WorkspaceSpec,
    status: WorkspaceStatus,
    /// Whether a request with this Idempotency-Key made the workspace. Only in the answer to a request that has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    created: Option<bool>,
}

impl Workspace {
    fn made_with(workspace: SandboxWorkspace, key: Option<&String>) -> Self {
        let created = key.map(|key| workspace.annotations().get(labels::CREATION_KEY) == Some(key));
        Self { created, ..workspace.into() }
    }
}

fn creation_key(headers: &HeaderMap) -> Option<String> {
    let key = headers.get("idempotency-key").filter(|key| !key.is_empty())?;
    Some(hex::encode(Sha256::digest(key)))
}

impl From<SandboxWorkspace> for Workspace {
    fn from(workspace: SandboxWorkspace) -> Self {
        Self {
            api_version: "sandboxrun.dev/v1alpha1",
            kind: "SandboxWorkspace",
            metadata: Metadata::of(&workspace),
            spec: workspace.spec,
            status: workspace.status.unwrap_or_default(),
            created: None,
        }
    }
}

#[derive(Serialize, JsonSchema)]
struct WorkspaceList {
    items: Vec<Workspace>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NameParams {
    /// Names the workspace. While it exists, the same request gives the same one. Default: a random name.
    name: Option<String>,
    /// Labels for the new workspace, as KEY=VALUE,KEY=VALUE. No key may have the prefix sandboxrun.dev.
    labels: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListParams {
    /// A label selector of Kubernetes, such as suite=a,task in (b,c).
    #[serde(rename = "labelSelector")]
    selector: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ForkParams {
    /// Names the new workspace. Default: a random name.
    name: Option<String>,
    /// An earlier snapshot that is still kept, such as a run's status.workspace.before. Default: the current one.
    snapshot: Option<String>,
    /// Labels for the new workspace, as KEY=VALUE,KEY=VALUE. No key may have the prefix sandboxrun.dev.
    labels: Option<String>,
}

type Answer = Result<Json<Workspace>, Problem>;

async fn create(
    Extension(caller): Authenticated,
    Params(params): Params<NameParams>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Workspace>), Problem> {
    let labels = input::labels(params.labels.as_deref())?;
    let body = input::whole(body, &caller.memory).await?;
    let spec = if body.is_empty() { WorkspaceSpec::default() } else { input::json(&body)? };
    let name = params.name.unwrap_or_else(|| new_name("workspace"));
    let key = creation_key(&headers);
    let workspace = caller.make_workspace(&name, spec, &labels, key.clone()).await?;

    let workspace = Workspace::made_with(workspace, key.as_ref());
    let status = if workspace.status.snapshot.is_some() { StatusCode::OK } else { StatusCode::ACCEPTED };
    Ok((status, Json(workspace)))
}

async fn fork(
    Extension(caller): Authenticated,
    Path(name): Path<String>,
    Params(params): Params<ForkParams>,
    headers: HeaderMap,
) -> Answer {
    let labels = input::labels(params.labels.as_deref())?;
    let new_name = params.name.unwrap_or_else(|| new_name("workspace"));
    let key = creation_key(&headers);
    let workspace = caller.fork(&name, &new_name, params.snapshot, &labels, key.clone()).await?;
    Ok(Json(Workspace::made_with(workspace, key.as_ref())))
}

async fn read(Extension(caller): Authenticated, Path(name): Path<String>) -> Answer {
    Ok(Json(caller.find_workspace(&name).await?.into()))
}

async fn list(
    Extension(caller): Authenticated,
    Params(params): Params<ListParams>,
) -> Result<Json<WorkspaceList>, Problem> {
    let workspaces = caller.list_workspaces(params.selector.as_deref()).await?;
    Ok(Json(WorkspaceList { items: workspaces.into_iter().map(Into::into).collect() }))
}

async fn delete(Extension(caller): Authenticated, Path(name): Path<String>) -> Result<StatusCode, Problem> {
    caller.remove_workspace(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}
