//! Workspaces with a kubeconfig.
//!
//! The caller itself reads and writes the objects. Files go through the HTTP service, so that the caller needs no access
//! to the bucket. If the cluster has no service, the caller's own S3 keys are used.

use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use kube::ResourceExt;
use kube::api::ListParams;
use sandboxrun_api::workspace::Write;
use sandboxrun_api::{SandboxWorkspace, WorkspaceSpec, labels, plan};
use sandboxrun_workspace::files::Content;

use super::backend::{ClusterBackend, open_bucket};
use super::errors::{explain, retried};
use super::service_proxy::ServiceProxy;
use crate::labels::Labels;
use crate::workspace::{Body, Change, Files, Query, Workspaces, Written, fork_spec, read_json};

impl ClusterBackend {
    async fn files_in_bucket(&self, workspace: &SandboxWorkspace) -> Result<Files> {
        let policy = self.policy(workspace.spec.policy()).await?;
        let (rules, storage) = plan::workspaces(workspace.spec.policy(), &policy.spec)?;
        Ok(Files::new(open_bucket(storage)?, workspace, rules))
    }

    /// Finds the workspace, and waits until it has files. Only then does its status say where the service is.
    async fn ready_workspace(&self, name: &str) -> Result<SandboxWorkspace> {
        let workspace = self.workspace(name).await?;
        let objects = self.cluster.workspace_objects();
        Ok(retried(|| objects.when_ready(workspace.clone())).await.map_err(explain)??)
    }

    /// Finds the workspace for a read or a fork, and keeps it from being deleted as idle.
    async fn use_workspace(&self, name: &str) -> Result<SandboxWorkspace> {
        let workspace = self.ready_workspace(name).await?;

        let objects = self.cluster.workspace_objects();
        match retried(|| objects.note_use(&workspace)).await {
            // Someone who may only read the object, and has keys to the bucket, can still read its files.
            Err(kube::Error::Api(status)) if status.code == 403 => {}
            noted => noted.map_err(explain)?,
        }
        Ok(workspace)
    }

    /// Stores the change in the bucket, and gives the hash that names it.
    async fn stage(&self, workspace: &SandboxWorkspace, change: Change, body: Body<'_>) -> Result<String> {
        let Some(proxy) = ServiceProxy::of(self, workspace) else {
            let files = self.files_in_bucket(workspace).await?;
            return Ok(files.stage(change, body()).await?.to_string());
        };

        let (method, route) = change.route();
        let written: Written = read_json(proxy.upload(method, &route, body).await?).await?;
        Ok(written.staged)
    }

    async fn create(&self, wanted: &SandboxWorkspace) -> Result<SandboxWorkspace> {
        let objects = self.cluster.workspace_objects();
        let outcome = retried(|| objects.create(wanted)).await.map_err(explain)?;
        outcome.map_err(anyhow::Error::msg)
    }
}

#[async_trait]
impl Workspaces for ClusterBackend {
    async fn create_workspace(
        &self,
        name: &str,
        spec: WorkspaceSpec,
        labels: &Labels,
        key: &str,
    ) -> Result<SandboxWorkspace> {
        let mut wanted = SandboxWorkspace::new(name, spec);
        labels.put_on(&mut wanted);
        wanted.annotations_mut().insert(labels::CREATION_KEY.into(), key.into());
        self.create(&wanted).await
    }

    async fn fork_workspace(
        &self,
        source: &str,
        name: &str,
        snapshot: Option<String>,
        labels: &Labels,
    ) -> Result<SandboxWorkspace> {
        let source = self.use_workspace(source).await?;
        let spec = fork_spec(source, snapshot).context("the workspace has no snapshot to fork yet; try again")?;

        let mut wanted = SandboxWorkspace::new(name, spec);
        labels.put_on(&mut wanted);
        self.create(&wanted).await
    }

    async fn workspace(&self, name: &str) -> Result<SandboxWorkspace> {
        let namespace = self.cluster.namespace();
        let workspace = retried(|| self.cluster.workspace(name)).await.map_err(explain)?;
        workspace.with_context(|| {
            format!("there is no workspace {name:?} in namespace {namespace:?}; it may have been idle for too long")
        })
    }

    async fn workspaces(&self, selector: Option<&str>) -> Result<Vec<SandboxWorkspace>> {
        let mut params = ListParams { label_selector: selector.map(String::from), ..ListParams::default().limit(200) };
        let mut all = Vec::new();
        loop {
            let page = self.cluster.workspaces(&params).await.map_err(explain)?;
            all.extend(page.items);

            params.continue_token = page.next;
            if params.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    async fn delete_workspace(&self, name: &str) -> Result<()> {
        let workspace = self.workspace(name).await?;
        self.cluster.workspace_objects().delete(&workspace).await.map_err(explain)
    }

    async fn query(&self, name: &str, query: Query) -> Result<Content> {
        let workspace = self.use_workspace(name).await?;
        match ServiceProxy::of(self, &workspace) {
            Some(proxy) => proxy.get(&query.route()).await,
            None => Ok(self.files_in_bucket(&workspace).await?.query(query).await?),
        }
    }

    async fn change(&self, name: &str, change: Change, body: Body<'_>) -> Result<Written> {
        let workspace = self.ready_workspace(name).await?;
        let requester = self.user_name().await?.to_owned();
        let staged = self.stage(&workspace, change, body).await?;

        let objects = self.cluster.workspace_objects();
        let write = Write { staged, requester };
        let written = retried(|| objects.enqueue(&workspace, &write, Duration::ZERO)).await.map_err(explain)?;
        Ok(written?)
    }
}
