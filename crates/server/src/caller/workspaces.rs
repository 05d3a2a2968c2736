//! A caller's workspaces. To any other caller they do not exist.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use kube::ResourceExt;
use sandboxrun_api::image::ImageRef;
use sandboxrun_api::workspace::Write;
use sandboxrun_api::{SandboxWorkspace, WorkspaceSpec, folders, labels};
use sandboxrun_budget::JsonSize;
use sandboxrun_client::Labels;
use sandboxrun_client::workspace::{Change, FileError, Staging, Written, fork_spec};

use super::metered::page_that_fits;
use super::naming::Caller;
use super::runs::list_problem;
use crate::memory::{Purpose, RequestMemory};
use crate::problem::Problem;
use crate::workspace::{OpenWorkspace, WriteBody};

/// Limit: How long a request to the service waits for its write's turn. The answer is then 202, and the write stays queued.
const WRITE_TIMEOUT: Duration = Duration::from_secs(40);
const PAGE_SIZE: u32 = 100;
/// A list is in memory as objects, as the answer's items, and as text.
const LIST_COPIES: u64 = 3;

impl Caller {
    /// A workspace whose image is still on its way comes back without a snapshot.
    pub async fn make_workspace(
        &self,
        name: &str,
        spec: WorkspaceSpec,
        labels: &Labels,
        creation_key: Option<String>,
    ) -> Result<SandboxWorkspace, Problem> {
        let image = spec.image.as_deref().map(str::parse::<ImageRef>).transpose();
        image.map_err(|error| Problem::invalid("image", error.to_string()))?;
        folders::check(&spec.folders).map_err(|error| Problem::invalid("folders", error.to_string()))?;

        let mut wanted = SandboxWorkspace::new(&self.new_full_name(name)?, spec);
        labels.put_on(&mut wanted);
        self.mark_as_own(&mut wanted);
        if let Some(key) = creation_key {
            wanted.annotations_mut().insert(labels::CREATION_KEY.into(), key);
        }

        let outcome = Box::pin(self.cluster().workspace_objects().create(&wanted)).await?;
        let workspace = outcome.map_err(|why| Problem::invalid("", why))?;
        if !self.owns_workspace(&workspace) {
            return Err(Problem::new(StatusCode::CONFLICT, "that name is taken; choose another").at("name"));
        }
        Ok(workspace)
    }

    pub async fn find_workspace(&self, name: &str) -> Result<SandboxWorkspace, Problem> {
        match Box::pin(self.cluster().workspace(&self.full_name(name))).await? {
            Some(workspace) if self.owns_workspace(&workspace) => Ok(workspace),
            _ => {
                let detail = format!("there is no workspace {name:?}; it may have been idle for too long");
                Err(Problem::not_found(detail).at("workspace"))
            }
        }
    }

    /// Finds the workspace for a read or a fork, and keeps it from being deleted as idle.
    async fn use_workspace(&self, name: &str) -> Result<SandboxWorkspace, Problem> {
        let workspace = self.find_workspace(name).await?;
        Box::pin(self.cluster().workspace_objects().note_use(&workspace)).await?;
        Ok(workspace)
    }

    pub async fn fork(
        &self,
        source: &str,
        name: &str,
        snapshot: Option<String>,
        labels: &Labels,
        creation_key: Option<String>,
    ) -> Result<SandboxWorkspace, Problem> {
        let source = self.use_workspace(source).await?;
        let no_snapshot = FileError::no_snapshot(&source.status.clone().unwrap_or_default());
        let spec = fork_spec(source, snapshot).ok_or(no_snapshot)?;
        self.make_workspace(name, spec, labels, creation_key).await
    }

    pub async fn list_workspaces(&self, selector: Option<&str>) -> Result<Vec<SandboxWorkspace>, Problem> {
        let mut params = self.select_tagged(selector);
        let mut reservation = self.memory.reserve(Purpose::Tree, 0).await?;
        let mut size = JsonSize::default();
        let mut all = Vec::new();
        loop {
            let this_page = &params;
            let list = |limit| async move { self.cluster().workspaces(&this_page.clone().limit(limit)).await };
            let page = Box::pin(page_that_fits(PAGE_SIZE, list)).await.map_err(list_problem)?;

            for mut workspace in page.items.into_iter().filter(|workspace| self.owns_workspace(workspace)) {
                workspace.metadata.managed_fields = None;
                serde_json::to_writer(&mut size, &workspace).expect("a workspace is JSON");
                all.push(workspace);
            }
            RequestMemory::grow(Purpose::Tree, &mut reservation, LIST_COPIES * size.length).await?;

            params.continue_token = page.next;
            if params.continue_token.is_none() {
                self.memory.keep(Purpose::Tree, reservation);
                return Ok(all);
            }
        }
    }

    pub async fn remove_workspace(&self, name: &str) -> Result<(), Problem> {
        let workspace = self.find_workspace(name).await?;
        Ok(self.cluster().workspace_objects().delete(&workspace).await?)
    }

    pub async fn open_workspace(&self, name: &str) -> Result<OpenWorkspace, Problem> {
        Ok(self.opened(self.use_workspace(name).await?))
    }

    fn opened(&self, workspace: SandboxWorkspace) -> OpenWorkspace {
        OpenWorkspace { replica: self.replica.clone(), workspace: Arc::new(workspace), memory: self.memory.clone() }
    }

    pub async fn write(
        &self,
        name: &str,
        key: Option<&[u8]>,
        change: Change,
        body: WriteBody,
    ) -> Result<Written, Problem> {
        let opened = self.opened(self.find_workspace(name).await?);
        let written = match opened.stage(key, change, body).await? {
            Staging::New(staged) => {
                let write = Write { staged: staged.to_string(), requester: self.user.clone() };
                let objects = self.cluster().workspace_objects();
                Box::pin(objects.enqueue(&opened.workspace, &write, WRITE_TIMEOUT)).await?
            }
            Staging::Repeated(outcome) => Written::of(outcome),
        };
        Ok(written?)
    }
}
