//! Reaches a workspace's files at the HTTP service through the API server's proxy, with a ticket.

use std::time::Duration;

use anyhow::{Result, anyhow};
use backon::Retryable;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use kube::client::Body;
use sandboxrun_api::SandboxWorkspace;
use sandboxrun_api::text::excerpt;
use sandboxrun_workspace::files::Content;
use serde_json::{Map, Value, json};

use super::backend::ClusterBackend;
use super::errors::{explain, retried, retry_timeout};
use crate::end_mark::{self, END_MARK_HEADER};
use crate::retry::{BACKOFF, OUTAGE_TIMEOUT, within};
use crate::ticket;

const TICKET_LIFETIME: SignedDuration = SignedDuration::from_mins(10);

/// The way to one workspace's files.
pub struct ServiceProxy<'a> {
    backend: &'a ClusterBackend,
    workspace: &'a SandboxWorkspace,
    /// The API server passes on the requests under this path.
    service_path: &'a str,
}

enum ProxyError {
    Unreachable(kube::Error),
    Refused(Box<Response<Body>>),
}

impl ProxyError {
    fn retry_timeout(&self) -> Duration {
        match self {
            Self::Unreachable(error) => retry_timeout(error),
            Self::Refused(answer) => match answer.status() {
                StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => OUTAGE_TIMEOUT,
                _ => Duration::ZERO,
            },
        }
    }
}

impl<'a> ServiceProxy<'a> {
    /// Gives `None` if the cluster has no HTTP service.
    pub fn of(backend: &'a ClusterBackend, workspace: &'a SandboxWorkspace) -> Option<Self> {
        let service_path = workspace.status.as_ref()?.service_path.as_deref()?;
        Some(Self { backend, workspace, service_path })
    }

    /// `route` is the part of the URL after the workspace's name.
    pub async fn send(&self, method: Method, route: &str, body: Bytes) -> Result<Content> {
        self.renew_ticket().await?;

        let attempt = || self.send_once(&method, route, body.clone());
        let answer = match attempt.retry(BACKOFF).when(within(ProxyError::retry_timeout)).await {
            Ok(answer) => answer,
            Err(ProxyError::Unreachable(error)) => return Err(explain(error)),
            Err(ProxyError::Refused(answer)) => return Err(explain_refusal(*answer).await),
        };

        let (head, body) = answer.into_parts();
        let content = body.into_data_stream().map_err(|_| end_mark::BROKE_OFF.to_owned());
        Ok(end_mark::checked(&head.headers, content.boxed()))
    }

    async fn send_once(&self, method: &Method, route: &str, body: Bytes) -> Result<Response<Body>, ProxyError> {
        let cluster = &self.backend.cluster;
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/v1/workspaces/{}/{route}", self.service_path, self.workspace.name_any()))
            .header(ticket::HEADER, format!("{}/{}", cluster.namespace(), self.backend.ticket_secret))
            .header(END_MARK_HEADER, "wanted")
            .body(body.into())
            .map_err(|error| ProxyError::Unreachable(kube::Error::HttpError(error)))?;

        let answer = cluster.kube_client().send(request).await.map_err(ProxyError::Unreachable)?;
        if answer.status().is_success() { Ok(answer) } else { Err(ProxyError::Refused(Box::new(answer))) }
    }

    /// Renews this client's ticket if half of its time has passed, and removes the tickets that have expired.
    async fn renew_ticket(&self) -> Result<()> {
        let secret = &self.backend.ticket_secret;
        let now = Timestamp::now();
        if ticket::expiry(self.workspace, secret).is_some_and(|expiry| expiry > now + TICKET_LIFETIME / 2) {
            return Ok(());
        }

        let mut annotations = Map::new();
        for expired in ticket::expired(self.workspace, now) {
            annotations.insert(expired, Value::Null);
        }
        let expiry = (now + TICKET_LIFETIME).round(jiff::Unit::Second)?;
        annotations.insert(ticket::annotation(secret), expiry.to_string().into());

        let api = self.backend.cluster.workspace_api();
        let name = self.workspace.name_any();
        let params = PatchParams::default();
        let patch = Patch::Merge(json!({"metadata": {"uid": self.workspace.uid(), "annotations": annotations}}));
        retried(|| api.patch(&name, &params, &patch)).await.map_err(explain)?;
        Ok(())
    }
}

/// The service answers with a problem document, and the API server with a status of its own.
async fn explain_refusal(answer: Response<Body>) -> anyhow::Error {
    let status = answer.status();
    let document: Value = match answer.into_body().collect().await {
        Ok(body) => serde_json::from_slice(&body.to_bytes()).unwrap_or_default(),
        Err(error) => return error.into(),
    };

    match document["detail"].as_str() {
        Some(detail) => anyhow!(excerpt(detail, 4096)),
        None => anyhow!("the API server did not get through to the HTTP service ({status}): {}", document["message"]),
    }
}
