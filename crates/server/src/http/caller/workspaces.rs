//! A caller's workspaces. To any other caller they do not exist.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::http::StatusCode;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use sandboxrun_api::workspace::Write;
use sandboxrun_api::{SandboxWorkspace, WorkspaceSpec, is_name, labels};
use sandboxrun_client::Content;
use sandboxrun_client::workspace::{Body, Change, Objects, Query, Workspaces, Written};

use super::runs::MAX_NAME;
use super::{Caller, OWNER_LABEL};
use crate::http::problem::Problem;
use crate::http::workspace::Opened;

/// Limit: How long a request to the service waits for its write's turn. The answer is then 202, and the write stays queued.
const WRITING: Duration = Duration::from_secs(40);

impl Caller {
    fn objects(&self) -> Objects {
        Objects(Api::namespaced(self.client(), self.namespace()))
    }

    fn has(&self, workspace: &SandboxWorkspace) -> bool {
        workspace.annotations().get(labels::CALLER) == Some(&self.identity.id)
    }

    pub async fn make_workspace(&self, name: &str, spec: WorkspaceSpec) -> Result<SandboxWorkspace, Problem> {
        if !is_name(name) || name.len() > MAX_NAME {
            return Err(Problem::invalid(
                "name",
                format!("a name has up to {MAX_NAME} lower-case letters, digits, - and ."),
            ));
        }
        let mut wanted = SandboxWorkspace::new(&self.full_name(name), spec);
        wanted.labels_mut().insert(OWNER_LABEL.into(), self.tag().into());
        wanted.annotations_mut().insert(labels::CALLER.into(), self.identity.id.clone());
        let made = Box::pin(self.objects().create(&wanted)).await?.map_err(|why| Problem::invalid("", why))?;
        let taken = || Problem::new(StatusCode::CONFLICT, "that name is taken; choose another").at("name");
        Some(made).filter(|made| self.has(made)).ok_or_else(taken)
    }

    pub async fn find_workspace(&self, name: &str) -> Result<SandboxWorkspace, Problem> {
        let full_name = self.full_name(name);
        let found = if is_name(&full_name) { Box::pin(self.objects().0.get_opt(&full_name)).await? } else { None };
        let missing =
            || Problem::not_found(format!("there is no workspace {name:?}; it may have been idle for too long"));
        found.filter(|found| self.has(found)).ok_or_else(missing)
    }

    pub async fn own_workspaces(&self) -> Result<Vec<SandboxWorkspace>, Problem> {
        let mut all =
            self.objects().list(ListParams::default().labels(&format!("{OWNER_LABEL}={}", self.tag()))).await?;
        all.retain(|workspace| self.has(workspace));
        Ok(all)
    }

    pub async fn remove_workspace(&self, name: &str) -> Result<(), Problem> {
        Ok(self.objects().delete(&self.find_workspace(name).await?).await?)
    }

    pub async fn open(&self, name: &str) -> Result<Opened, Problem> {
        let workspace = Arc::new(self.find_workspace(name).await?);
        Ok(Opened { service: self.service.clone(), workspace, account: self.identity.id.clone() })
    }

    pub async fn write(&self, name: &str, change: Change, body: Content) -> Result<Written, Problem> {
        let opened = self.open(name).await?;
        let write = Write { staged: opened.stage(change, body).await?, requester: self.user.clone() };
        let outcome = Box::pin(self.objects().enqueue(&opened.workspace, &write, WRITING)).await?;
        let snapshot = outcome.transpose().map_err(|why| Problem::new(StatusCode::CONFLICT, why))?;
        Ok(Written { staged: write.staged, snapshot })
    }
}

#[async_trait]
impl Workspaces for Caller {
    async fn create_workspace(&self, name: &str, spec: WorkspaceSpec) -> anyhow::Result<SandboxWorkspace> {
        Ok(self.make_workspace(name, spec).await?)
    }

    async fn workspace(&self, name: &str) -> anyhow::Result<SandboxWorkspace> {
        Ok(self.find_workspace(name).await?)
    }

    async fn workspaces(&self) -> anyhow::Result<Vec<SandboxWorkspace>> {
        Ok(self.own_workspaces().await?)
    }

    async fn delete_workspace(&self, name: &str) -> anyhow::Result<()> {
        Ok(self.remove_workspace(name).await?)
    }

    async fn query(&self, name: &str, query: Query) -> anyhow::Result<Content> {
        Ok(self.open(name).await?.query(query).await?)
    }

    async fn change(&self, name: &str, change: Change, body: Body<'_>) -> anyhow::Result<Written> {
        Ok(self.write(name, change, body()).await?)
    }
}
