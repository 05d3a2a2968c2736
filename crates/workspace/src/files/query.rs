//! Answers queries, with access to the bucket.

use std::sync::Arc;

use crate::snapshot::{Limits, Scope, Snapshot, SnapshotId, Store};
use futures::{StreamExt, TryStreamExt};
use kube::ResourceExt;
use sandboxrun_api::{SandboxWorkspace, WorkspaceRules, WorkspaceStatus, labels};
use sandboxrun_storage::{Bucket, Quotas};

use super::Content;
use super::changes::View;
use super::offload::offload;
use super::resolve::resolve;
use super::{ArchiveParams, Code, EMPTY, FileError, Query, archive, diff, listing, origin, search};

/// One workspace, as it stood when this was made.
#[derive(Clone)]
pub struct Files {
    pub store: Store,
    pub uid: String,
    pub status: WorkspaceStatus,
    pub limits: Limits,
}

impl Files {
    pub fn new(bucket: Bucket, workspace: &SandboxWorkspace, rules: &WorkspaceRules) -> Self {
        let caller = workspace.annotations().get(labels::CALLER).map(String::as_str);
        let scope = Scope::new(&workspace.namespace().unwrap_or_default(), workspace.spec.policy(), caller);
        let status = workspace.status.clone().unwrap_or_default();
        Self {
            store: Store::new(bucket, &scope).writing_as(status.installation.clone()),
            uid: workspace.uid().unwrap_or_default(),
            status,
            limits: rules.into(),
        }
    }

    /// A change is then refused if the workspace's owner has no room for it in the bucket.
    #[must_use]
    pub fn within(self, quotas: &Quotas) -> Self {
        Self { store: self.store.within(quotas), ..self }
    }

    /// The files as they were pushed, up to that snapshot.
    pub fn baseline_of(&self, snapshot: &Snapshot) -> SnapshotId {
        let in_status = || SnapshotId::parse(self.status.baseline.as_ref()?);
        snapshot.baseline().or_else(in_status).unwrap_or(snapshot.id)
    }

    pub async fn load(&self, asked: Option<&String>) -> Result<Arc<Snapshot>, FileError> {
        Ok(Arc::new(self.store.load(self.snapshot_id(asked)?).await?))
    }

    /// Default: the current snapshot.
    pub fn snapshot_id(&self, asked: Option<&String>) -> Result<SnapshotId, FileError> {
        let unmade =
            || FileError::Invalid(format!("the workspace has no files yet; try again. {}", self.status.message));
        let id = asked.or(self.status.snapshot.as_ref()).ok_or_else(unmade)?;
        let wrong =
            || FileError::Invalid("a snapshot is sha256: and 64 hex digits; copy one from a run's status".into());
        SnapshotId::parse(id).ok_or_else(wrong)
    }

    /// `path` leads to a folder, unless `may_be_file`.
    pub async fn view(&self, snapshot: Option<&String>, path: &str, may_be_file: bool) -> Result<View, FileError> {
        let snapshot = self.load(snapshot).await?;
        let found = resolve(&snapshot.manifest, path.as_bytes(), true)?;
        let folder = if may_be_file { found.existing()? } else { found.folder()? }.path;
        let baseline = match self.baseline_of(&snapshot) {
            id if id == snapshot.id => snapshot.clone(),
            id => Arc::new(self.store.load(id).await?),
        };
        let origins = origin::read(&self.store, &baseline.manifest).await?.into();
        Ok(View { store: self.store.clone(), snapshot, baseline, origins, folder })
    }

    /// The snapshot to compare the view with. Default: its baseline.
    async fn older(&self, view: &View, asked: Option<&str>) -> Result<Arc<Snapshot>, FileError> {
        match asked {
            Some(EMPTY) => Ok(Arc::new(Snapshot::empty())),
            Some(id) if id != view.baseline.id.to_string() => self.load(Some(&id.to_owned())).await,
            _ => Ok(view.baseline.clone()),
        }
    }

    async fn archive(&self, params: ArchiveParams) -> Result<sandboxrun_storage::Content<FileError>, FileError> {
        if params.all {
            if params.since.is_some() || params.gitignore {
                return Err(FileError::Invalid("all gives every file; leave out since and gitignore".into()));
            }
            let snapshot = self.load(params.snapshot.as_ref()).await?;
            let folder = resolve(&snapshot.manifest, params.path.as_bytes(), true)?.folder()?.path;
            let entries = snapshot.manifest.under(&folder).map(|(path, entry)| (&path[..], entry));
            return Ok(archive::write(&self.store, entries, &folder));
        }
        let view = self.view(params.snapshot.as_ref(), &params.path, false).await?;
        let old = self.older(&view, params.since.as_deref().or(Some(EMPTY))).await?;
        let selection = view.select(&old.manifest, params.gitignore, params.trust).await?;
        let entries = selection.differences.iter().filter_map(|difference| Some((difference.path, difference.new?)));
        Ok(archive::write(&self.store, entries, &view.folder))
    }

    /// A file's content and its size.
    pub async fn read(&self, params: &super::ReadParams) -> Result<(Content, u64), FileError> {
        let files = self.clone();
        let params = params.clone();
        offload(async move { files.open(&params).await }).await?
    }

    async fn open(&self, params: &super::ReadParams) -> Result<(Content, u64), FileError> {
        let snapshot = self.load(params.snapshot.as_ref()).await?;
        let found = resolve(&snapshot.manifest, params.path.as_bytes(), true)?.existing()?;
        match found.entry.filter(|entry| !entry.is_folder()) {
            Some(file) if file.mode & 0o400 != 0 => {
                let content = self.store.read(file.chunks().to_vec());
                Ok((content.map_err(|error| error.to_string()).boxed(), file.size()))
            }
            Some(_) => Err(found.error(Code::Denied)),
            None => Err(found.error(Code::IsAFolder)),
        }
    }

    /// The work is done off the async threads, and ends if this future is dropped.
    pub async fn query(&self, query: Query) -> Result<Content, FileError> {
        Ok(self.query_with_length(query).await?.0)
    }

    /// The length is known for a file and for JSON.
    pub async fn query_with_length(&self, query: Query) -> Result<(Content, Option<u64>), FileError> {
        let files = self.clone();
        offload(async move { files.answer(query).await }).await?
    }

    async fn answer(&self, query: Query) -> Result<(Content, Option<u64>), FileError> {
        let content = match query {
            Query::Entries(params) => {
                let snapshot = self.load(params.snapshot.as_ref()).await?;
                return json(
                    listing::list(&snapshot, self.baseline_of(&snapshot), &params.path, params.recursive).await?,
                )
                .await;
            }
            Query::Search(params) => {
                let view = self.view(None, &params.path, true).await?;
                return json(search::search(&view, &params, search::PATIENCE).await?).await;
            }
            Query::Differences(params) => {
                let (old, new) = tokio::try_join!(self.load(Some(&params.from)), self.load(Some(&params.to)))?;
                super::differences::write(&self.store, &old.manifest, &new.manifest, params.outputs)
            }
            Query::File(params) => return self.open(&params).await.map(|(content, size)| (content, Some(size))),
            Query::Archive(params) => self.archive(params).await?,
            Query::Changes(params) => {
                let view = match self.view(params.snapshot.as_ref(), &params.path, false).await {
                    Err(FileError::Path { code: Code::Missing, path }) if params.optional => {
                        let (workspace, snapshot) = (self.uid.clone(), self.snapshot_id(params.snapshot.as_ref())?);
                        return json(super::Changes::none(workspace, snapshot.to_string(), path)).await;
                    }
                    view => view?,
                };
                let old = self.older(&view, params.since.as_deref()).await?;
                let selection = view.select(&old.manifest, params.gitignore, params.trust).await?;
                return json(view.describe(selection, &self.uid, &old)).await;
            }
            Query::Diff(params) => {
                let view = self.view(params.to.as_ref(), &params.path, false).await?;
                let old = self.older(&view, params.from.as_deref()).await?;
                diff::patch(&view, &old.manifest, &params).await?
            }
        };
        Ok((content.map_err(|error| error.to_string()).boxed(), None))
    }
}

async fn json(value: impl serde::Serialize + Send + Sync + 'static) -> Result<(Content, Option<u64>), FileError> {
    let (content, size) = super::json::streamed(value).await;
    Ok((content, Some(size)))
}
