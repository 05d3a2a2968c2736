//! `/v1/workspaces/{name}/…`: the files. They are hostile, so they are only ever a download.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::{Path, Request};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, put};
use axum::{Json, Router};
use futures::{StreamExt, TryStreamExt};
use sandboxrun_client::workspace::{Change, Query, Staging, Written};

use super::input::{self, Params};
use crate::Service;
use crate::caller::Caller;
use crate::problem::Problem;
use crate::workspace::{Incoming, Opened};

pub fn routes() -> Router<Arc<Service>> {
    let routes: [(&str, MethodRouter<Arc<Service>>); 9] = [
        ("entries", get(|name, Params(params), request| read(name, Query::Entries(params), request))),
        ("differences", get(|name, Params(params), request| read(name, Query::Differences(params), request))),
        ("search", get(|name, Params(params), request| read(name, Query::Search(params), request))),
        ("changes", get(|name, Params(params), request| read(name, Query::Changes(params), request))),
        ("diff", get(|name, Params(params), request| read(name, Query::Diff(params), request))),
        ("folder", put(|name, Params(params), request| write(name, Change::Folder(params), request))),
        ("restore", put(|name, Params(params), request| write(name, Change::Restore(params), request))),
        (
            "file",
            get(|name, Params(params), request| read(name, Query::File(params), request))
                .put(|name, Params(params), request| write(name, Change::File(params), request))
                .delete(|name, Params(params), request| write(name, Change::Remove(params), request)),
        ),
        (
            "archive",
            get(|name, Params(params), request| read(name, Query::Archive(params), request))
                .put(|name, Params(params), request| write(name, Change::Push(params), request)),
        ),
    ];
    routes
        .into_iter()
        .fold(Router::new(), |router, (last, route)| router.route(&format!("/v1/workspaces/{{name}}/{last}"), route))
}

/// What the gate found.
enum Asker {
    Caller(Arc<Caller>),
    Granted(Opened),
}

fn asker(request: &Request) -> Asker {
    let granted =
        || Asker::Granted(request.extensions().get::<Opened>().expect("the gate lets no one else by").clone());
    request.extensions().get().cloned().map_or_else(granted, Asker::Caller)
}

async fn read(Path(name): Path<String>, query: Query, request: Request) -> Result<Response, Problem> {
    let opened = match asker(&request) {
        Asker::Caller(caller) => caller.open(&name).await?,
        Asker::Granted(opened) => opened,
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
    let asker = asker(&request);
    let key = request.headers().get("idempotency-key").cloned();
    let key = key.as_ref().map(HeaderValue::as_bytes).filter(|key| !key.is_empty());
    let declared = request.body().size_hint().lower();
    let content = input::chunks(request.into_body()).map_err(|problem| problem.to_string()).boxed();
    let body = Incoming { content, declared };
    let written = match asker {
        Asker::Caller(caller) => Box::pin(caller.write(&name, key, change, body)).await?,
        Asker::Granted(opened) => match opened.stage(key, change, body).await? {
            Staging::New(staged) => Written::waiting(staged.to_string()),
            Staging::Repeated(outcome) => Written::waiting(outcome.staged),
        },
    };
    Ok((if written.is_waiting() { StatusCode::ACCEPTED } else { StatusCode::OK }, Json(written)).into_response())
}
