//! The SeaweedFS server in the same pod.

use std::time::Duration;

use anyhow::ensure;
use bytes::Bytes;
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, CONTENT_LENGTH, UPGRADE};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::body::Body;

// The chart starts SeaweedFS with these ports.
const S3: &str = "http://127.0.0.1:8334";
const FILER: &str = "http://127.0.0.1:8888";
const MASTER: &str = "http://127.0.0.1:9333";

const BUCKET: &str = "runs";
/// The rules make this folder read-only, so a refused write to it shows that they are in force.
const PROBE: &str = "/rules-are-loaded/";

pub struct Seaweed {
    client: Client<HttpConnector, Body>,
}

impl Seaweed {
    pub fn new() -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let mut client = Client::builder(TokioExecutor::new());
        // The filer closes a connection that has been idle for ten seconds.
        client.pool_timer(TokioTimer::new()).pool_idle_timeout(Duration::from_secs(5));
        Self { client: client.build(connector) }
    }

    /// The path, the query and `Host` stay as they are, because the signature covers them.
    pub async fn forward(&self, mut request: Request<Incoming>) -> anyhow::Result<Response<Body>> {
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        *request.uri_mut() = format!("{S3}{target}").parse()?;
        request.headers_mut().remove(CONNECTION);
        request.headers_mut().remove(UPGRADE);
        Ok(self.client.request(request.map(Either::Left)).await?.map(Either::Left))
    }

    /// Waits until SeaweedFS serves the bucket and syncs every write.
    pub async fn prepare(&self) {
        let mut reported = Instant::now();
        while let Err(error) = self.try_to_prepare().await {
            if reported.elapsed() > Duration::from_secs(20) {
                tracing::warn!(
                    error = format!("{error:#}"),
                    "waiting for SeaweedFS; see the log of the container store"
                );
                reported = Instant::now();
            }
            sleep(Duration::from_millis(250)).await;
        }
    }

    /// Only what is missing is written, so a store whose disk is full starts too.
    async fn try_to_prepare(&self) -> anyhow::Result<()> {
        self.ensure_writes_are_synced().await?;
        self.ensure_bucket().await?;
        ensure!(self.is_up().await, "the S3 server does not answer");
        Ok(())
    }

    async fn ensure_writes_are_synced(&self) -> anyhow::Result<()> {
        let probe = self.call(Method::POST, format!("{FILER}{PROBE}"), Bytes::new()).await?.status();
        if probe == StatusCode::INSUFFICIENT_STORAGE {
            return Ok(());
        }

        // SeaweedFS has no flag for syncing. Rules that are saved inside the index are loaded before it serves.
        let rules = json!({"version": 2, "locations": [
            {"locationPrefix": "/", "fsync": true},
            {"locationPrefix": PROBE, "readOnly": true},
        ]});
        let url = format!("{FILER}/etc/seaweedfs/filer.conf?saveInside=true&fsync=true");
        let status = self.call(Method::PUT, url, rules.to_string().into()).await?.status();
        anyhow::bail!("the rule to sync writes is not in force yet, and saving it gave {status}")
    }

    async fn ensure_bucket(&self) -> anyhow::Result<()> {
        let bucket = format!("{FILER}/buckets/{BUCKET}/");
        let listed = self.call(Method::GET, format!("{bucket}?limit=1"), Bytes::new()).await?.status();
        if listed.is_success() {
            return Ok(());
        }

        let created = self.call(Method::POST, format!("{bucket}?mode=0777"), Bytes::new()).await?.status();
        ensure!(created.is_success(), "creating the bucket gave {created}");
        Ok(())
    }

    pub async fn is_up(&self) -> bool {
        let answer = timeout(Duration::from_secs(5), self.call(Method::GET, format!("{S3}/healthz"), Bytes::new()));
        matches!(answer.await, Ok(Ok(answer)) if answer.status().is_success())
    }

    /// Returns the size of the object at `/BUCKET/KEY`, or 0 if there is none.
    pub async fn size_of(&self, path: &str) -> anyhow::Result<u64> {
        let answer = self.call(Method::HEAD, format!("{FILER}/buckets{path}"), Bytes::new()).await?;
        let length = answer.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        Ok(length.unwrap_or(0))
    }

    /// Rewrites each volume file of which at least this share is deleted, one after another.
    pub async fn compact(&self, share: f32) -> anyhow::Result<()> {
        let url = format!("{MASTER}/vol/vacuum?garbageThreshold={share}");
        let status = self.call(Method::GET, url, Bytes::new()).await?.status();
        ensure!(status.is_success(), "SeaweedFS answered {status}");
        Ok(())
    }

    async fn call(&self, method: Method, url: String, body: Bytes) -> anyhow::Result<Response<Incoming>> {
        let request = Request::builder().method(method).uri(url).body(Either::Right(body.into()))?;
        Ok(self.client.request(request).await?)
    }
}
