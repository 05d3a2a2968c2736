//! A caller's workspaces. To any other caller they do not exist.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::http::StatusCode;
use futures::TryStreamExt;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use sandboxrun_api::workspace::Write;
use sandboxrun_api::{SandboxWorkspace, WorkspaceSpec, is_name, labels};
use sandboxrun_client::Content;
use sandboxrun_client::workspace::{Body, Change, Objects, Query, Staging, Workspaces, WriteError, Written, fork_spec};

use super::backend::retried;
use super::metered::page_that_fits;
use super::runs::MAX_NAME;
use super::{Caller, OWNER_LABEL};
use crate::memory::{Memory, Purpose};
use crate::problem::{Problem, found};
use crate::workspace::{Incoming, Opened};
use sandboxrun_budget::JsonSize;

/// Limit: How long a request to the service waits for its write's turn. The answer is then 202, and the write stays queued.
const WRITING: Duration = Duration::from_secs(40);
/// The workspaces that the API server is asked for at once.
const PAGE: u32 = 100;
/// How often an MCP tool copies what it reads, and the largest file that it reads whole.
const TOOL_COPIES: u64 = 3;
const TOOL_FILE_BYTES: u64 = 16 << 20;

impl Caller {
    fn objects(&self) -> Objects {
        Objects(Api::namespaced(self.client(), self.namespace()))
    }

    fn has(&self, workspace: &SandboxWorkspace) -> bool {
        workspace.annotations().get(labels::CALLER) == Some(&self.identity.id)
    }

    pub async fn make_workspace(
        &self,
        name: &str,
        spec: WorkspaceSpec,
        creation_key: Option<String>,
    ) -> Result<SandboxWorkspace, Problem> {
        if !is_name(name) || name.len() > MAX_NAME {
            return Err(Problem::invalid(
                "name",
                format!("a name has up to {MAX_NAME} lower-case letters, digits, - and ."),
            ));
        }
        let mut wanted = SandboxWorkspace::new(&self.full_name(name), spec);
        wanted.labels_mut().insert(OWNER_LABEL.into(), self.tag().into());
        wanted.annotations_mut().insert(labels::CALLER.into(), self.identity.id.clone());
        wanted.annotations_mut().extend(creation_key.map(|key| (labels::CREATION_KEY.into(), key)));
        let made = Box::pin(self.objects().create(&wanted)).await?.map_err(|why| Problem::invalid("", why))?;
        let taken = || Problem::new(StatusCode::CONFLICT, "that name is taken; choose another").at("name");
        Some(made).filter(|made| self.has(made)).ok_or_else(taken)
    }

    pub async fn find_workspace(&self, name: &str) -> Result<SandboxWorkspace, Problem> {
        let full_name = self.full_name(name);
        let found = if is_name(&full_name) { found(Box::pin(self.objects().0.get(&full_name)).await)? } else { None };
        let missing = format!("there is no workspace {name:?}; it may have been idle for too long");
        found.filter(|found| self.has(found)).ok_or_else(|| Problem::not_found(missing).at("workspace"))
    }

    /// Finds the workspace for a read or a fork, which keeps it from being deleted as idle.
    async fn use_workspace(&self, name: &str) -> Result<SandboxWorkspace, Problem> {
        let workspace = self.find_workspace(name).await?;
        Box::pin(self.objects().note_use(&workspace)).await?;
        Ok(workspace)
    }

    pub async fn fork(
        &self,
        source: &str,
        name: &str,
        snapshot: Option<String>,
        creation_key: Option<String>,
    ) -> Result<SandboxWorkspace, Problem> {
        let spec = fork_spec(self.use_workspace(source).await?, snapshot);
        let spec = spec.ok_or_else(|| Problem::unavailable("the workspace has no snapshot yet; try again"))?;
        self.make_workspace(name, spec, creation_key).await
    }

    pub async fn own_workspaces(&self) -> Result<Vec<SandboxWorkspace>, Problem> {
        let mut params = ListParams::default().labels(&format!("{OWNER_LABEL}={}", self.tag()));
        let mut reservation = self.memory.reserve(Purpose::Tree, 0).await?;
        let mut size = JsonSize::default();
        let mut all = Vec::new();
        loop {
            let own = &params;
            let page =
                page_that_fits(PAGE, |limit| async move { self.objects().0.list(&own.clone().limit(limit)).await });
            let page = Box::pin(page).await?;
            for mut workspace in page.items.into_iter().filter(|workspace| self.has(workspace)) {
                workspace.metadata.managed_fields = None;
                serde_json::to_writer(&mut size, &workspace).expect("a workspace is JSON");
                all.push(workspace);
            }
            Memory::grow(Purpose::Tree, &mut reservation, 3 * size.length).await?;
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                self.memory.keep(Purpose::Tree, reservation);
                return Ok(all);
            }
        }
    }

    pub async fn remove_workspace(&self, name: &str) -> Result<(), Problem> {
        Ok(self.objects().delete(&self.find_workspace(name).await?).await?)
    }

    pub async fn open(&self, name: &str) -> Result<Opened, Problem> {
        Ok(self.opened(self.use_workspace(name).await?))
    }

    fn opened(&self, workspace: SandboxWorkspace) -> Opened {
        Opened { service: self.service.clone(), workspace: Arc::new(workspace), memory: self.memory.clone() }
    }

    pub async fn write(
        &self,
        name: &str,
        key: Option<&[u8]>,
        change: Change,
        body: Incoming,
    ) -> Result<Written, Problem> {
        let opened = self.opened(self.find_workspace(name).await?);
        let written = match opened.stage(key, change, body).await? {
            Staging::New(staged) => {
                let write = Write { staged: staged.to_string(), requester: self.user.clone() };
                Box::pin(self.objects().enqueue(&opened.workspace, &write, WRITING)).await?
            }
            Staging::Repeated(outcome) => Written::of(outcome),
        };
        written.map_err(|error| match error {
            WriteError::Refused(why) => Problem::new(StatusCode::CONFLICT, why),
            WriteError::Forgotten => Problem::new(StatusCode::GONE, error.to_string()),
        })
    }

    /// For an MCP tool, which may hold the whole answer, and what it makes of it, until its call ends.
    async fn query_whole(&self, name: &str, query: &Query) -> Result<Content, Problem> {
        let opened = self.open(name).await?;
        let (content, size) = opened.query(query.clone()).await?;
        let size = size.unwrap_or(0);
        let needed = TOOL_COPIES * if matches!(query, Query::File(_)) { size.min(TOOL_FILE_BYTES) } else { size };
        if self.memory.hold_at_once(Purpose::Tool, needed).is_ok() {
            return Ok(content);
        }
        // The calls that have the tools' memory may need the query's before they can end.
        drop(content);
        self.memory.hold(Purpose::Tool, needed).await?;
        Ok(opened.query(query.clone()).await?.0)
    }
}

#[async_trait]
impl Workspaces for Caller {
    async fn create_workspace(&self, name: &str, spec: WorkspaceSpec) -> anyhow::Result<SandboxWorkspace> {
        Ok(retried(|| self.make_workspace(name, spec.clone(), None)).await?)
    }

    async fn fork_workspace(
        &self,
        source: &str,
        name: &str,
        snapshot: Option<String>,
    ) -> anyhow::Result<SandboxWorkspace> {
        Ok(self.fork(source, name, snapshot, None).await?)
    }

    async fn workspace(&self, name: &str) -> anyhow::Result<SandboxWorkspace> {
        Ok(retried(|| self.find_workspace(name)).await?)
    }

    async fn workspaces(&self) -> anyhow::Result<Vec<SandboxWorkspace>> {
        Ok(self.own_workspaces().await?)
    }

    async fn delete_workspace(&self, name: &str) -> anyhow::Result<()> {
        Ok(self.remove_workspace(name).await?)
    }

    async fn query(&self, name: &str, query: Query) -> anyhow::Result<Content> {
        Ok(retried(|| self.query_whole(name, &query)).await?)
    }

    async fn change(&self, name: &str, change: Change, body: Body<'_>) -> anyhow::Result<Written> {
        let key = rand::random::<[u8; 16]>();
        // The tool has the content in memory already, and an edit can have made it far larger than what was read.
        let declared = body().try_fold(0, async |size, chunk| Ok(size + chunk.len() as u64)).await;
        let declared = declared.map_err(anyhow::Error::msg)?;
        self.memory.hold_at_once(Purpose::Tool, declared)?;
        retried(|| self.write(name, Some(&key), change.clone(), Incoming { content: body(), declared })).await.map_err(
            |problem| {
                if problem.status == StatusCode::CONFLICT.as_u16() {
                    WriteError::Refused(problem.to_string()).into()
                } else {
                    problem.into()
                }
            },
        )
    }
}
