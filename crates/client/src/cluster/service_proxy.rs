//! Reaches a workspace's files at the HTTP service through the API server's proxy, with a ticket.

use std::sync::{Arc, OnceLock};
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
use super::streaming;
use crate::end_mark::{self, END_MARK_HEADER};
use crate::retry::{BACKOFF, OUTAGE_TIMEOUT, within};
use crate::{ticket, workspace};

const TICKET_LIFETIME: SignedDuration = SignedDuration::from_mins(10);
/// A larger upload is streamed, on a connection of its own.
const MAX_BUFFERED_BYTES: usize = 8 << 20;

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
    /// What was to be sent could not be read on this machine.
    Unreadable(String),
}

impl ProxyError {
    fn retry_timeout(&self) -> Duration {
        match self {
            Self::Unreachable(error) => retry_timeout(error),
            Self::Refused(answer) => match answer.status() {
                StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => OUTAGE_TIMEOUT,
                _ => Duration::ZERO,
            },
            Self::Unreadable(_) => Duration::ZERO,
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
    pub async fn get(&self, route: &str) -> Result<Content> {
        self.exchange(|| self.send_whole(&Method::GET, route, Bytes::new())).await
    }

    pub async fn upload(&self, method: Method, route: &str, body: workspace::Body<'_>) -> Result<Content> {
        let mut content = body();
        let mut bytes = Vec::new();
        while let Some(chunk) = content.try_next().await.map_err(anyhow::Error::msg)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_BUFFERED_BYTES && streaming::is_possible(&self.backend.config) {
                drop(content);
                return self.exchange(|| self.send_stream(&method, route, body())).await;
            }
        }

        let bytes = Bytes::from(bytes);
        self.exchange(|| self.send_whole(&method, route, bytes.clone())).await
    }

    async fn exchange<F>(&self, attempt: impl Fn() -> F) -> Result<Content>
    where
        F: Future<Output = Result<Response<Body>, ProxyError>>,
    {
        self.renew_ticket().await?;

        let answer = match attempt.retry(BACKOFF).when(within(ProxyError::retry_timeout)).await {
            Ok(answer) => answer,
            Err(ProxyError::Unreachable(error)) => return Err(explain(error)),
            Err(ProxyError::Refused(answer)) => return Err(explain_refusal(*answer).await),
            Err(ProxyError::Unreadable(cause)) => return Err(anyhow!(cause)),
        };

        let (head, body) = answer.into_parts();
        let content = body.into_data_stream().map_err(|_| end_mark::BROKE_OFF.to_owned());
        Ok(end_mark::checked(&head.headers, content.boxed()))
    }

    async fn send_whole(&self, method: &Method, route: &str, body: Bytes) -> Result<Response<Body>, ProxyError> {
        let request = self.request(method, route, body.into())?;
        accepted(self.backend.cluster.kube_client().send(request).await)
    }

    async fn send_stream(&self, method: &Method, route: &str, content: Content) -> Result<Response<Body>, ProxyError> {
        // hyper reports a body that cannot be read as a failed connection, so the real cause is kept here.
        let read_error = Arc::new(OnceLock::<String>::new());
        let noted = read_error.clone();
        let content = content.inspect_err(move |cause| drop(noted.set(cause.clone())));

        let request = self.request(method, route, reqwest::Body::wrap_stream(content))?;
        let answer = Box::pin(streaming::send(&self.backend.config, request)).await;
        match read_error.get() {
            Some(cause) => Err(ProxyError::Unreadable(cause.clone())),
            None => accepted(answer),
        }
    }

    fn request<B>(&self, method: &Method, route: &str, body: B) -> Result<Request<B>, ProxyError> {
        Request::builder()
            .method(method)
            .uri(format!("{}/v1/workspaces/{}/{route}", self.service_path, self.workspace.name_any()))
            .header(ticket::HEADER, format!("{}/{}", self.backend.cluster.namespace(), self.backend.ticket_secret))
            .header(END_MARK_HEADER, "wanted")
            .body(body)
            .map_err(|error| ProxyError::Unreachable(kube::Error::HttpError(error)))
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

fn accepted(answer: kube::Result<Response<Body>>) -> Result<Response<Body>, ProxyError> {
    let answer = answer.map_err(ProxyError::Unreachable)?;
    if answer.status().is_success() { Ok(answer) } else { Err(ProxyError::Refused(Box::new(answer))) }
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
