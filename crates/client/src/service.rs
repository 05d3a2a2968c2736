//! The HTTP service as a backend, with one URL and one token.

mod workspaces;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use kube::ResourceExt;
use reqwest::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use reqwest::{Body, Method, RequestBuilder, Response, StatusCode, Url};
use sandboxrun_api::text::excerpt;
use sandboxrun_api::{OutputFile, RunSpec, SandboxRun};
use serde::de::DeserializeOwned;
use serde_json::Value;
use sse_stream::SseStream;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use crate::end_mark::{self, END_MARK_HEADER};
use crate::{Backend, Content, PATIENCE, PolicySummary, RETRY_WINDOW, RunPage, Source};

pub struct Service {
    http: reqwest::Client,
    url: Url,
    user: OnceCell<String>,
    /// Once the service has answered, failing to reach it is an outage and not a wrong URL.
    has_answered: AtomicBool,
}

impl Service {
    /// `None` unless `SANDBOXRUN_URL` is set.
    pub fn from_environment() -> Result<Option<Self>> {
        let variable = |name| Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty());
        let Some(url) = variable("SANDBOXRUN_URL") else { return Ok(None) };
        let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("SANDBOXRUN_URL must be a URL that begins with https:// or http://")?;
        let token =
            variable("SANDBOXRUN_TOKEN").context("SANDBOXRUN_URL is set, so set SANDBOXRUN_TOKEN to your key too")?;
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}")).context("SANDBOXRUN_TOKEN is not a token")?;
        bearer.set_sensitive(true);
        let builder = reqwest::Client::builder()
            .default_headers([(AUTHORIZATION, bearer)].into_iter().collect())
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(10))
            .tcp_keepalive(Duration::from_secs(10));
        let http = if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder }.build()?;
        Ok(Some(Self { http, url, user: OnceCell::new(), has_answered: AtomicBool::new(false) }))
    }

    fn request(&self, method: Method, path: &[&str], query: &[(&str, &str)]) -> RequestBuilder {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("it is an HTTP URL").pop_if_empty().push("v1").extend(path);
        url.query_pairs_mut().extend_pairs(query);
        self.http.request(method, url)
    }

    /// Tries again while the service is busy or away, and if the answer breaks off while `read` takes it.
    async fn exchange<T, F: Future<Output = reqwest::Result<T>>>(
        &self,
        request: impl Fn() -> RequestBuilder,
        read: impl Fn(Response) -> F,
    ) -> Result<T> {
        // Patience counts from the first failure, so that a long upload is repeated too.
        let mut failing_since = None;
        let mut pause = Duration::from_millis(100);
        loop {
            let sent = request().send().await;
            self.has_answered.fetch_or(sent.is_ok(), Ordering::Relaxed);
            let failure = match sent {
                Ok(answer) if answer.status().is_success() => match read(answer).await {
                    Ok(whole) => return Ok(whole),
                    Err(error) => Err(error),
                },
                other => other,
            };
            let may_wait = failing_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE;
            match failure {
                Ok(answer) if may_wait && is_transient(&answer) => {}
                Ok(answer) => return Err(refusal(answer).await),
                Err(error) if may_wait && self.has_answered.load(Ordering::Relaxed) && !error.is_builder() => {}
                Err(error) => {
                    let error = anyhow!(error);
                    bail!(
                        "the service cannot be reached ({}); check SANDBOXRUN_URL and the network",
                        error.root_cause()
                    )
                }
            }
            sleep(pause.mul_f64(rand::random_range(0.5..1.5))).await;
            pause = (pause * 2).min(Duration::from_secs(2));
        }
    }

    /// The answer's body ends in an error unless it is whole.
    async fn send(&self, request: impl Fn() -> RequestBuilder) -> Result<Response> {
        let request = || request().header(END_MARK_HEADER, "wanted");
        let answer = self.exchange(request, |answer| std::future::ready(Ok(answer))).await?;
        let (head, body) = http::Response::from(answer).into_parts();
        let body = body.into_data_stream().map_err(|_| end_mark::BROKE_OFF.to_owned());
        let body = Body::wrap_stream(end_mark::checked(&head.headers, body.boxed()));
        Ok(http::Response::from_parts(head, body).into())
    }

    async fn json<T: DeserializeOwned>(&self, request: impl Fn() -> RequestBuilder) -> Result<T> {
        let body = self.exchange(request, Response::bytes).await?;
        serde_json::from_slice(&body).context("the answer is not the service's; check SANDBOXRUN_URL")
    }

    /// Each state that one stream of events gives, until it breaks or falls silent.
    async fn events(&self, run: SandboxRun) -> Result<BoxStream<'static, SandboxRun>> {
        let answer = self.send(|| self.request(Method::GET, &["runs", &run.name_any(), "events"], &[])).await?;
        let bytes = stream::unfold(answer, async |mut answer| {
            let chunk = tokio::time::timeout(Duration::from_secs(45), answer.chunk()).await.ok()?.transpose()?;
            Some((chunk, answer))
        });
        let events = SseStream::from_bytes_stream(bytes).take_while(|event| std::future::ready(event.is_ok()));
        let state = move |event: sse_stream::Sse| match event.event.as_deref()? {
            "state" => Some(SandboxRun { status: serde_json::from_str(&event.data?).ok(), ..run.clone() }),
            "end" => serde_json::from_str(&event.data?).ok(),
            _ => None,
        };
        Ok(events.filter_map(move |event| std::future::ready(event.ok().and_then(&state))).boxed())
    }
}

/// The service's own 503 has `Retry-After` if it may pass. A gateway's has no problem document.
fn is_transient(answer: &Response) -> bool {
    let is_problem = answer.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/problem+json");
    answer.headers().contains_key(RETRY_AFTER)
        || (!is_problem && (answer.status().is_server_error() || answer.status() == StatusCode::TOO_MANY_REQUESTS))
}

/// An answer of 409, by which the service says of a write that it was refused in its turn.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Conflict(String);

async fn refusal(answer: Response) -> anyhow::Error {
    let status = answer.status();
    let problem = answer.bytes().await.ok().and_then(|body| serde_json::from_slice::<Value>(&body).ok());
    match problem.as_ref().and_then(|problem| problem["detail"].as_str()) {
        Some(detail) if status == StatusCode::CONFLICT => Conflict(excerpt(detail, 4096)).into(),
        Some(detail) => anyhow!(excerpt(detail, 4096)),
        None if status == StatusCode::PAYLOAD_TOO_LARGE => anyhow!(
            "a gateway in front of the service refused the request as too large (413); ask its owner to lift the \
             limit on request bodies"
        ),
        None => anyhow!("the answer was {status}, and not the service's; check SANDBOXRUN_URL"),
    }
}

#[async_trait]
impl Backend for Service {
    async fn user(&self) -> Result<&str> {
        let ask = async || {
            let caller: Value = self.json(|| self.request(Method::GET, &["caller"], &[])).await?;
            caller["user"].as_str().map(str::to_owned).context("the service did not say who you are")
        };
        Ok(self.user.get_or_try_init(ask).await?)
    }

    async fn policy_summary(&self, policy: &str) -> Result<PolicySummary> {
        self.json(|| self.request(Method::GET, &["runtimes"], &[("policy", policy)])).await
    }

    async fn get(&self, name: &str) -> Result<SandboxRun> {
        self.json(|| self.request(Method::GET, &["runs", name], &[])).await
    }

    async fn list(&self, after: Option<String>) -> Result<RunPage> {
        let query: Vec<_> = after.iter().map(|token| ("continue", &**token)).collect();
        let mut page: Value = self.json(|| self.request(Method::GET, &["runs"], &query)).await?;
        Ok(RunPage {
            runs: serde_json::from_value(page["items"].take())?,
            next: page["continue"].as_str().map(String::from),
        })
    }

    async fn submit(&self, name: &str, spec: RunSpec) -> Result<SandboxRun> {
        let body = serde_json::to_vec(&spec)?;
        // The name alone would not stop a retry from running the code again once a short TTL has passed.
        let key = hex::encode(rand::random::<[u8; 16]>());
        self.json(|| {
            self.request(Method::POST, &["runs"], &[("name", name), ("wait", "0")])
                .header(CONTENT_TYPE, "application/json")
                .header("idempotency-key", &key)
                .header("idempotency-window", RETRY_WINDOW.as_secs())
                .body(body.clone())
        })
        .await
    }

    async fn cancel(&self, run: &SandboxRun) -> Result<()> {
        self.send(|| self.request(Method::POST, &["runs", &run.name_any(), "cancel"], &[])).await.map(drop)
    }

    fn states(&self, run: SandboxRun) -> BoxStream<'_, Result<SandboxRun>> {
        let (began, first) = (Instant::now(), stream::iter([run.clone()]).boxed());
        let next = move |(mut run, mut events, is_over): (SandboxRun, BoxStream<'static, SandboxRun>, bool)| async move {
            let start_deadline = Duration::from_secs(run.spec.start_deadline_seconds.unwrap_or(300).into());
            if is_over {
                return Ok(None);
            }
            for attempt in 0_u64.. {
                // Until the run has a status, the stream is given up now and then, to see if it is overdue.
                let patience = if run.status.is_none() { Duration::from_secs(20) } else { Duration::from_hours(24) };
                if let Ok(Some(state)) = tokio::time::timeout(patience, events.next()).await {
                    run = state;
                    break;
                }
                let name = run.name_any();
                ensure!(
                    run.status.is_some() || began.elapsed() < start_deadline,
                    "no controller has taken up run {name:?}; tell the cluster's owner"
                );
                sleep(Duration::from_millis(attempt.min(5) * 200)).await;
                events = self.events(run.clone()).await?;
            }
            let is_over = run.is_finished();
            Ok(Some((run.clone(), (run, events, is_over))))
        };
        stream::try_unfold((run, first, false), next).boxed()
    }

    async fn upload(&self, policy: &str, source: &Source) -> Result<String> {
        // A refusal that comes while the body is being sent can be lost with the connection, so this asks first.
        let (size, put) = (source.size().to_string(), |query: &[_]| self.request(Method::PUT, &["files"], query));
        self.send(|| put(&[("policy", policy), ("check", &size)])).await?;
        let whole = || put(&[("policy", policy)]).header(CONTENT_LENGTH, &size).body(Body::wrap_stream(source.read()));
        let stored: Value = self.json(whole).await?;
        stored["sha256"].as_str().map(str::to_owned).context("the service gave no sha256")
    }

    async fn download(&self, run: &SandboxRun, file: &OutputFile) -> Result<Content> {
        let name = run.name_any();
        // Envoy redirects a path that has an encoded slash.
        let path: Vec<_> = ["runs", &name, "files"].into_iter().chain(file.path.split('/')).collect();
        let answer = self.send(|| self.request(Method::GET, &path, &[])).await?;
        let broke_off = |_| "the download broke off, or the file was changed in the bucket; try again".to_owned();
        Ok(answer.bytes_stream().map_err(broke_off).boxed())
    }
}
