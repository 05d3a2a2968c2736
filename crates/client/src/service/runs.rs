//! Runs and their files through the HTTP service.

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use kube::ResourceExt;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, Method};
use sandboxrun_api::{OutputFile, RunSpec, SandboxRun};
use sandboxrun_workspace::files::Content;
use serde_json::Value;

use super::backend::{ServiceBackend, new_idempotency_key};
use super::events;
use crate::backend::{Backend, ListPage};
use crate::draft::Source;
use crate::labels::Labels;
use crate::policy_summary::PolicySummary;
use crate::retry::RETRY_WINDOW;

#[async_trait]
impl Backend for ServiceBackend {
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

    async fn list(&self, selector: Option<&str>, after: Option<String>) -> Result<ListPage<SandboxRun>> {
        let mut query = vec![("limit", "50")];
        query.extend(selector.map(|selector| ("labelSelector", selector)));
        query.extend(after.as_deref().map(|token| ("continue", token)));
        let mut page: Value = self.json(|| self.request(Method::GET, &["runs"], &query)).await?;

        let items = serde_json::from_value(page["items"].take())?;
        Ok(ListPage { items, next: page["continue"].as_str().map(String::from) })
    }

    async fn submit(&self, name: &str, spec: RunSpec, labels: &Labels) -> Result<SandboxRun> {
        let body = serde_json::to_vec(&spec)?;
        // The name alone would not stop a retry from running the code again once a short TTL has passed.
        let key = new_idempotency_key();
        self.json(|| {
            self.creation(&["runs"], &[("name", name), ("wait", "0")], labels)
                .header(CONTENT_TYPE, "application/json")
                .header("idempotency-key", &key)
                .header("idempotency-window", RETRY_WINDOW.as_secs())
                .body(body.clone())
        })
        .await
    }

    async fn cancel(&self, run: &SandboxRun) -> Result<()> {
        self.send(|| self.request(Method::POST, &["runs", &run.name_any(), "cancel"], &[])).await?;
        Ok(())
    }

    fn states(&self, run: SandboxRun) -> BoxStream<'_, Result<SandboxRun>> {
        events::states(self, run)
    }

    async fn upload(&self, policy: &str, source: &Source) -> Result<String> {
        // A refusal that comes while the body is being sent can be lost with the connection, so this asks first.
        let size = source.size().to_string();
        self.send(|| self.request(Method::PUT, &["files"], &[("policy", policy), ("check", &size)])).await?;

        let upload = || {
            self.request(Method::PUT, &["files"], &[("policy", policy)])
                .header(CONTENT_LENGTH, &size)
                .body(Body::wrap_stream(source.read()))
        };
        let stored: Value = self.json(upload).await?;
        stored["sha256"].as_str().map(str::to_owned).context("the service gave no sha256")
    }

    async fn download(&self, run: &SandboxRun, file: &OutputFile) -> Result<Content> {
        let name = run.name_any();
        let mut path = vec!["runs", &name, "files"];
        // Envoy redirects a path that has an encoded slash, so each folder is a segment of its own.
        path.extend(file.path.split('/'));

        let answer = self.send(|| self.request(Method::GET, &path, &[])).await?;
        let broke_off = |_| "the download broke off, or the file was changed in the bucket; try again".to_owned();
        Ok(answer.bytes_stream().map_err(broke_off).boxed())
    }
}
