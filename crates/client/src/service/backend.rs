//! Requests to the service. `runs.rs` and `workspaces.rs` implement the backend's traits with them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use backon::Retryable;
use futures::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{Body, Method, RequestBuilder, Response, Url};
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

use super::errors::{explain, is_transient};
use crate::end_mark::{self, END_MARK_HEADER};
use crate::labels::Labels;
use crate::retry::{BACKOFF, OUTAGE_TIMEOUT, within};

pub struct ServiceBackend {
    http: reqwest::Client,
    url: Url,
    pub(super) user: OnceCell<String>,
    /// Once the service has answered, failing to reach it is an outage and not a wrong URL.
    has_answered: AtomicBool,
}

enum RequestError {
    Unreachable(reqwest::Error),
    Refused(Box<Response>),
}

impl ServiceBackend {
    /// Gives `None` unless `SANDBOXRUN_URL` is set.
    pub fn from_environment() -> Result<Option<Self>> {
        let Some(url) = variable("SANDBOXRUN_URL") else { return Ok(None) };
        let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("SANDBOXRUN_URL must be a URL that begins with https:// or http://")?;

        let token =
            variable("SANDBOXRUN_TOKEN").context("SANDBOXRUN_URL is set, so set SANDBOXRUN_TOKEN to your key too")?;
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}")).context("SANDBOXRUN_TOKEN is not a token")?;
        bearer.set_sensitive(true);

        let mut builder = reqwest::Client::builder()
            .default_headers([(AUTHORIZATION, bearer)].into_iter().collect())
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(10))
            .tcp_keepalive(Duration::from_secs(10));
        // Plain HTTP must work on a machine that has no root certificates to load.
        if url.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        Ok(Some(Self { http: builder.build()?, url, user: OnceCell::new(), has_answered: AtomicBool::new(false) }))
    }

    pub(super) fn request(&self, method: Method, path: &[&str], query: &[(&str, &str)]) -> RequestBuilder {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("it is an HTTP URL").pop_if_empty().push("v1").extend(path);
        url.query_pairs_mut().extend_pairs(query);
        self.http.request(method, url)
    }

    /// Begins a request that makes a run or a workspace.
    pub(super) fn creation(&self, path: &[&str], query: &[(&str, &str)], labels: &Labels) -> RequestBuilder {
        let text = labels.to_string();
        let mut query = query.to_vec();
        query.extend((!labels.is_empty()).then_some(("labels", text.as_str())));
        self.request(Method::POST, path, &query)
    }

    /// `route` is the part of the URL after the workspace's name, and is encoded already.
    pub(super) fn files_request(&self, method: Method, workspace: &str, route: &str) -> RequestBuilder {
        let base = self.url.as_str().trim_end_matches('/');
        self.http.request(method, format!("{base}/v1/workspaces/{workspace}/{route}"))
    }

    /// Gives the answer with its body unread. The body ends in an error unless it is whole.
    pub(super) async fn send(&self, request: impl Fn() -> RequestBuilder) -> Result<Response> {
        let request = || request().header(END_MARK_HEADER, "wanted");
        let answer = self.exchange(request, |answer| std::future::ready(Ok(answer))).await?;

        let (head, body) = http::Response::from(answer).into_parts();
        let body = body.into_data_stream().map_err(|_| end_mark::BROKE_OFF.to_owned());
        let body = Body::wrap_stream(end_mark::checked(&head.headers, body.boxed()));
        Ok(http::Response::from_parts(head, body).into())
    }

    pub(super) async fn json<T: DeserializeOwned>(&self, request: impl Fn() -> RequestBuilder) -> Result<T> {
        let body = self.exchange(request, Response::bytes).await?;
        serde_json::from_slice(&body).context("the answer is not the service's; check SANDBOXRUN_URL")
    }

    /// Tries again while the service is busy or away, and if the answer breaks off while `read` takes it.
    async fn exchange<T, F: Future<Output = reqwest::Result<T>>>(
        &self,
        request: impl Fn() -> RequestBuilder,
        read: impl Fn(Response) -> F,
    ) -> Result<T> {
        let attempt = || async {
            let answer = request().send().await.map_err(RequestError::Unreachable)?;
            self.has_answered.store(true, Ordering::Relaxed);
            if !answer.status().is_success() {
                return Err(RequestError::Refused(Box::new(answer)));
            }
            read(answer).await.map_err(RequestError::Unreachable)
        };

        match attempt.retry(BACKOFF).when(within(|error: &RequestError| self.retry_timeout(error))).await {
            Ok(answer) => Ok(answer),
            Err(RequestError::Refused(answer)) => Err(explain(*answer).await),
            Err(RequestError::Unreachable(error)) => {
                let error = anyhow!(error);
                bail!("the service cannot be reached ({}); check SANDBOXRUN_URL and the network", error.root_cause())
            }
        }
    }

    fn retry_timeout(&self, error: &RequestError) -> Duration {
        let may_succeed_later = match error {
            RequestError::Refused(answer) => is_transient(answer),
            RequestError::Unreachable(error) => self.has_answered.load(Ordering::Relaxed) && !error.is_builder(),
        };
        if may_succeed_later { OUTAGE_TIMEOUT } else { Duration::ZERO }
    }
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?.trim().to_owned();
    if value.is_empty() { None } else { Some(value) }
}

pub(super) fn new_idempotency_key() -> String {
    hex::encode(rand::random::<[u8; 16]>())
}
