//! What a client does with workspaces.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures::{StreamExt, stream};
use sandboxrun_api::image::ImageRef;
use sandboxrun_api::{SandboxWorkspace, WorkspaceSpec, folders, is_name};
use sandboxrun_workspace::files::{
    Change, ChangesParams, Content, EntriesParams, FileError, Found, Listing, Query, RestoreParams, SearchParams,
};
use tokio::time::{Instant, sleep};

use super::backend::Body;
use super::json::{read_changes, read_json};
use super::objects::{making_time, pauses};
use super::written::{Applied, Restored, Undone, Written};
use crate::client::Client;

/// Limit: How long a client waits for its write's turn. The write stays in the queue after that.
const WRITING: Duration = Duration::from_mins(15);

fn checked(name: &str) -> Result<&str> {
    ensure!(is_name(name), "{name:?} cannot name a workspace; use lower-case letters, digits, - and .");
    Ok(name)
}

impl Client {
    /// Returns once the workspace has its first snapshot, which for one with an image can take minutes.
    pub async fn create_workspace(&self, name: &str, mut spec: WorkspaceSpec) -> Result<SandboxWorkspace> {
        spec.policy_name = Some(spec.policy().to_owned());
        spec.image.as_deref().map(str::parse::<ImageRef>).transpose()?;
        folders::check(&spec.folders)?;

        let key = hex::encode(rand::random::<[u8; 16]>());
        let began = Instant::now();
        while began.elapsed() < making_time(&spec) {
            let workspace = self.backend.create_workspace(checked(name)?, spec.clone(), &self.labels, &key).await?;
            if workspace.status.as_ref().is_some_and(|status| status.snapshot.is_some()) {
                return Ok(workspace);
            }
        }
        bail!("workspace {name:?} is still being made from its image; ask for it again to wait longer, or delete it")
    }

    /// Makes a workspace that starts as `snapshot`, or as `source` is now. Nothing is copied.
    pub async fn fork_workspace(&self, source: &str, name: &str, snapshot: Option<String>) -> Result<SandboxWorkspace> {
        self.current_snapshot(source).await?;
        self.backend.fork_workspace(checked(source)?, checked(name)?, snapshot, &self.labels).await
    }

    pub async fn workspace(&self, name: &str) -> Result<SandboxWorkspace> {
        self.backend.workspace(checked(name)?).await
    }

    /// `selector` is a label selector of Kubernetes.
    pub async fn workspaces(&self, selector: Option<&str>) -> Result<Vec<SandboxWorkspace>> {
        self.backend.workspaces(selector).await
    }

    pub async fn delete_workspace(&self, name: &str) -> Result<()> {
        self.backend.delete_workspace(checked(name)?).await
    }

    pub async fn query(&self, name: &str, query: Query) -> Result<Content> {
        self.backend.query(checked(name)?, query).await
    }

    pub async fn list_files(&self, name: &str, params: EntriesParams) -> Result<Listing> {
        read_json(self.query(name, Query::Entries(params)).await?).await
    }

    pub async fn search_files(&self, name: &str, params: SearchParams) -> Result<Found> {
        read_json(self.query(name, Query::Search(params)).await?).await
    }

    /// The change waits for the runs that were queued before it.
    pub async fn change(&self, name: &str, change: Change, body: Body<'_>) -> Result<Applied> {
        let mut written = self.backend.change(checked(name)?, change, body).await?;
        let began = Instant::now();
        for pause in pauses().take_while(|_| began.elapsed() < WRITING) {
            if let Some(snapshot) = written.snapshot {
                return Ok(Applied { snapshot, note: written.note });
            }
            sleep(pause).await;
            let workspace = self.workspace(name).await.context("the write is queued, but its outcome is unknown")?;
            written = Written::find(&workspace, &written.staged)?;
        }
        bail!("the write still waits for earlier runs in workspace {name:?}, and will be applied after them")
    }

    /// Puts the workspace back to `snapshot`, or else undoes its last change. It is refused if another change comes first.
    pub async fn restore(&self, name: &str, snapshot: Option<String>) -> Result<Restored> {
        let before = self.current_snapshot(name).await?;
        let change = Change::Restore(RestoreParams { snapshot, if_snapshot: Some(before.clone()) });
        Ok(Restored { before, applied: self.change_with(name, change, Bytes::new()).await? })
    }

    /// Lists what a restore changed, with what git ignores.
    pub async fn undone_by(&self, name: &str, restored: &Restored) -> Result<Undone> {
        let params = ChangesParams {
            snapshot: Some(restored.applied.snapshot.clone()),
            since: Some(restored.before.clone()),
            gitignore: false,
            trust: true,
            ..ChangesParams::default()
        };
        let found = read_changes(self.query(name, Query::Changes(params)).await?).await?;

        let mut undone = Undone::default();
        undone.reverted.extend(found.held_back.into_iter().map(|held| held.path));
        for change in found.changes {
            match (change.old, change.new) {
                (None, _) => undone.brought_back.push(change.path),
                (_, None) => undone.removed.push(change.path),
                _ => undone.reverted.push(change.path),
            }
        }
        Ok(undone)
    }

    /// Waits while the controller makes or restores the workspace.
    async fn current_snapshot(&self, name: &str) -> Result<String> {
        let began = Instant::now();
        let mut pauses = pauses();
        loop {
            let SandboxWorkspace { spec, status, .. } = self.workspace(name).await?;
            let status = status.unwrap_or_default();
            if let Some(snapshot) = status.snapshot {
                return Ok(snapshot);
            }
            match FileError::no_snapshot(&status) {
                FileError::NotReady if began.elapsed() < making_time(&spec) => {
                    sleep(pauses.next().unwrap_or_default()).await;
                }
                error => return Err(error.into()),
            }
        }
    }

    pub async fn change_with(&self, name: &str, change: Change, bytes: Bytes) -> Result<Applied> {
        self.change(name, change, &|| stream::iter([Ok(bytes.clone())]).boxed()).await
    }
}
