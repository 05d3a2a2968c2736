//! `/v1/workspaces/{name}/…`: the files. They are hostile, so they are only ever a download.

use std::sync::Arc;

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::{Path, Request};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt};
use sandboxrun_client::workspace::{Change, Changes, Found, Listing, Query, Staging, Written};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::input::{self, Params};
use crate::caller::naming::Caller;
use crate::openapi::{Operation, Schemas, bytes};
use crate::problem::Problem;
use crate::workspace::{OpenWorkspace, WriteBody};

const DIFFERENCES: &str = "Streams all that differs between two snapshots: for each path a line of JSON, then oldBytes \
    and newBytes of content. The last line is null.";

pub fn operations(schemas: &mut Schemas) -> Vec<Operation> {
    let written = schemas.json::<Written>();
    vec![
        reading("entries", Query::Entries).named("listFiles", "Lists a folder.").answer(
            200,
            "What is there.",
            &schemas.json::<Listing>(),
        ),
        reading("search", Query::Search).named("searchFiles", "Finds lines.").answer(
            200,
            "The lines.",
            &schemas.json::<Found>(),
        ),
        reading("changes", Query::Changes)
            .named("listChanges", "Lists what a pull would bring, and what it would leave.")
            .answer(200, "The changes.", &schemas.json::<Changes>()),
        download("differences", Query::Differences).named("listDifferences", DIFFERENCES),
        download("diff", Query::Diff).named("diffFiles", "Gives a patch for git apply."),
        download("file", Query::File).named("readFile", "Downloads a file."),
        download("archive", Query::Archive).named("pullFiles", "Downloads a folder as a tar file."),
        writing(Method::PUT, "file", Change::File, &written).named("writeFile", "Writes a file.").body(&bytes()),
        writing(Method::DELETE, "file", Change::Remove, &written).named("removeFile", "Removes a file or a folder."),
        writing(Method::PUT, "folder", Change::Folder, &written).named("makeFolder", "Makes a folder."),
        writing(Method::PUT, "archive", Change::Push, &written)
            .named("pushFiles", "Unpacks a tar file.")
            .body(&bytes()),
        writing(Method::PUT, "restore", Change::Restore, &written)
            .named("restoreWorkspace", "Puts the workspace back to an earlier snapshot."),
    ]
}

/// `query` makes the query from the route's parameters.
fn reading<P: DeserializeOwned + JsonSchema + Send + 'static>(segment: &str, query: fn(P) -> Query) -> Operation {
    let handler =
        move |name: Path<String>, Params(params): Params<P>, request: Request| read(name, query(params), request);
    Operation::new(Method::GET, &format!("/v1/workspaces/{{name}}/{segment}"), handler)
        .path_parameter("name", "The workspace's name.")
        .query::<P>()
}

fn download<P: DeserializeOwned + JsonSchema + Send + 'static>(segment: &str, query: fn(P) -> Query) -> Operation {
    reading(segment, query).answer(200, "Its bytes.", &bytes())
}

/// `change` makes the change from the route's parameters, and `written` describes the answer.
fn writing<P>(method: Method, segment: &str, change: fn(P) -> Change, written: &Value) -> Operation
where
    P: DeserializeOwned + JsonSchema + Send + 'static,
{
    let handler =
        move |name: Path<String>, Params(params): Params<P>, request: Request| write(name, change(params), request);
    let about_key = "Makes a retry safe: for 24 hours, requests with the same key and parameters are applied once.";
    Operation::new(method, &format!("/v1/workspaces/{{name}}/{segment}"), handler)
        .path_parameter("name", "The workspace's name.")
        .query::<P>()
        .header("Idempotency-Key", about_key, &json!({"type": "string"}))
        .answer(200, "The change is applied.", written)
        .answer(202, "It waits for earlier runs. The workspace's status.writes will have its outcome.", written)
}

/// How the request was admitted.
enum Access {
    ByToken(Arc<Caller>),
    ByTicket(OpenWorkspace),
}

impl Access {
    fn of(request: &Request) -> Self {
        if let Some(caller) = request.extensions().get::<Arc<Caller>>() {
            return Self::ByToken(caller.clone());
        }
        Self::ByTicket(request.extensions().get::<OpenWorkspace>().expect("the gate admits no other request").clone())
    }
}

async fn read(Path(name): Path<String>, query: Query, request: Request) -> Result<Response, Problem> {
    let opened = match Access::of(&request) {
        Access::ByToken(caller) => caller.open_workspace(&name).await?,
        Access::ByTicket(opened) => opened,
    };
    let headers = match query {
        Query::Entries(_) | Query::Changes(_) | Query::Search(_) => {
            [(header::CONTENT_TYPE, "application/json"), (header::CONTENT_DISPOSITION, "inline")]
        }
        _ => [(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_DISPOSITION, "attachment")],
    };

    let (content, size) = opened.query(query).await?;
    let length = size.map(|size| [(header::CONTENT_LENGTH, size)]);
    Ok((headers, length, Body::from_stream(content)).into_response())
}

async fn write(Path(name): Path<String>, change: Change, request: Request) -> Result<Response, Problem> {
    let access = Access::of(&request);
    let key = request.headers().get("idempotency-key").cloned();
    let key = key.as_ref().map(HeaderValue::as_bytes).filter(|key| !key.is_empty());

    let declared_length = request.body().size_hint().lower();
    let content = input::chunks(request.into_body()).map_err(|problem| problem.to_string()).boxed();
    let body = WriteBody { content, declared_length };

    let written = match access {
        Access::ByToken(caller) => Box::pin(caller.write(&name, key, change, body)).await?,
        // The client of a ticket puts the staged change in the queue itself.
        Access::ByTicket(opened) => match opened.stage(key, change, body).await? {
            Staging::New(staged) => Written::waiting(staged.to_string()),
            Staging::Repeated(outcome) => Written::waiting(outcome.staged),
        },
    };
    let status = if written.is_waiting() { StatusCode::ACCEPTED } else { StatusCode::OK };
    Ok((status, Json(written)).into_response())
}
