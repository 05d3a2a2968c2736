//! Workspaces through the HTTP service.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use sandboxrun_api::{SandboxWorkspace, WorkspaceSpec};
use sandboxrun_workspace::files::Content;
use serde_json::Value;

use super::backend::{ServiceBackend, new_idempotency_key};
use crate::end_mark::BROKE_OFF;
use crate::labels::Labels;
use crate::workspace::{Body, Change, Query, Workspaces, WriteError, Written};

#[async_trait]
impl Workspaces for ServiceBackend {
    async fn create_workspace(
        &self,
        name: &str,
        spec: WorkspaceSpec,
        labels: &Labels,
        key: &str,
    ) -> Result<SandboxWorkspace> {
        let body = serde_json::to_vec(&spec)?;
        self.json(|| {
            self.creation(&["workspaces"], &[("name", name)], labels)
                .header("idempotency-key", key)
                .header(CONTENT_TYPE, "application/json")
                .body(body.clone())
        })
        .await
    }

    async fn fork_workspace(
        &self,
        source: &str,
        name: &str,
        mut snapshot: Option<String>,
        labels: &Labels,
    ) -> Result<SandboxWorkspace> {
        // The client chooses the snapshot, so that a retry asks for the same fork even if the source has changed.
        if snapshot.is_none() {
            snapshot = self.workspace(source).await?.status.and_then(|status| status.snapshot);
        }
        let snapshot = snapshot.context("the workspace has no snapshot to fork yet; try again")?;

        let query = [("name", name), ("snapshot", &snapshot)];
        self.json(|| self.creation(&["workspaces", source, "fork"], &query, labels)).await
    }

    async fn workspace(&self, name: &str) -> Result<SandboxWorkspace> {
        self.json(|| self.request(Method::GET, &["workspaces", name], &[])).await
    }

    async fn workspaces(&self, selector: Option<&str>) -> Result<Vec<SandboxWorkspace>> {
        let query = selector.map(|selector| ("labelSelector", selector));
        let mut list: Value = self.json(|| self.request(Method::GET, &["workspaces"], query.as_slice())).await?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    async fn delete_workspace(&self, name: &str) -> Result<()> {
        self.send(|| self.request(Method::DELETE, &["workspaces", name], &[])).await?;
        Ok(())
    }

    async fn query(&self, name: &str, query: Query) -> Result<Content> {
        let answer = self.send(|| self.files_request(Method::GET, name, &query.route())).await?;
        Ok(answer.bytes_stream().map_err(|_| BROKE_OFF.to_owned()).boxed())
    }

    async fn change(&self, name: &str, change: Change, body: Body<'_>) -> Result<Written> {
        // A refusal that comes while the body is being sent can be lost with the connection, so this asks first.
        self.workspace(name).await?;

        let (method, route) = change.route();
        let key = new_idempotency_key();
        // reqwest reports a body that cannot be read as a failed connection, so the real cause is kept here.
        let read_error = Arc::new(OnceLock::<String>::new());
        let request = || {
            let read_error = read_error.clone();
            let content = body().inspect_err(move |cause| drop(read_error.set(cause.clone())));
            self.files_request(method.clone(), name, &route)
                .header("idempotency-key", &key)
                .body(reqwest::Body::wrap_stream(content))
        };

        let outcome = self.json(request).await;
        outcome.map_err(|error| match read_error.get() {
            Some(cause) if !error.is::<WriteError>() => anyhow!(cause.clone()),
            _ => error,
        })
    }
}
