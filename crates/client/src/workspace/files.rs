//! Answers queries and stages changes, with access to the bucket.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use sandboxrun_api::{SandboxWorkspace, WorkspaceRules, WorkspaceStatus, labels};
use sandboxrun_storage::Bucket;
use sandboxrun_storage::snapshot::{Digest, Draft, Edit, Entry, Kind, Limits, Scope, Snapshot, SnapshotId, Store};
use tokio_util::io::StreamReader;

use super::resolve::resolve;
use super::{Change, Code, FileError, Query, WriteParams, archive, diff, listing, search};
use crate::Content;

/// One workspace, as it stood when this was made.
pub struct Files {
    store: Store,
    status: WorkspaceStatus,
    limits: Limits,
}

impl Files {
    pub fn new(bucket: Bucket, workspace: &SandboxWorkspace, rules: &WorkspaceRules) -> Self {
        let caller = workspace.annotations().get(labels::CALLER).map(String::as_str);
        let scope = Scope::new(&workspace.namespace().unwrap_or_default(), workspace.spec.policy(), caller);
        Self {
            store: Store::new(bucket, &scope),
            status: workspace.status.clone().unwrap_or_default(),
            limits: rules.into(),
        }
    }

    async fn load(&self, asked: Option<&String>) -> Result<Arc<Snapshot>, FileError> {
        let unmade =
            || FileError::Invalid(format!("the workspace has no files yet; try again. {}", self.status.message));
        let id = asked.or(self.status.snapshot.as_ref()).ok_or_else(unmade)?;
        let wrong =
            || FileError::Invalid("a snapshot is sha256: and 64 hex digits; copy one from a run's status".into());
        Ok(Arc::new(self.store.load(SnapshotId::parse(id).ok_or_else(wrong)?).await?))
    }

    pub async fn query(&self, query: Query) -> Result<Content, FileError> {
        let store = self.store.clone();
        let content = match query {
            Query::Entries(params) => {
                json(&listing::list(&*self.load(params.snapshot.as_ref()).await?, &params.path, params.recursive)?)
            }
            Query::Search(params) => json(&search::search(&store, &*self.load(None).await?, &params).await?),
            Query::File(params) => {
                let snapshot = self.load(params.snapshot.as_ref()).await?;
                let found = resolve(&snapshot.manifest, params.path.as_bytes(), true)?.existing()?;
                match found.entry.filter(|entry| !entry.is_folder()) {
                    Some(file) if file.mode & 0o400 != 0 => store.read(file.chunks().to_vec()).err_into().boxed(),
                    Some(_) => return Err(found.error(Code::Denied)),
                    None => return Err(found.error(Code::IsAFolder)),
                }
            }
            Query::Archive(params) => {
                let snapshot = self.load(params.snapshot.as_ref()).await?;
                let folder = resolve(&snapshot.manifest, params.path.as_bytes(), true)?.folder()?.path;
                archive::write(&store, &snapshot, &folder)
            }
            Query::Diff(params) => {
                let from = params.from.as_ref().or(self.status.baseline.as_ref());
                let (old, new) = tokio::try_join!(self.load(from), self.load(params.to.as_ref()))?;
                let folder = resolve(&new.manifest, params.path.as_bytes(), true)?.folder()?.path;
                diff::patch(store, &old.manifest, &new.manifest, &folder).await?
            }
        };
        Ok(content.map_err(|error| error.to_string()).boxed())
    }

    /// Stores the change in the bucket. It is checked against the workspace here, and again when it is applied.
    pub async fn stage(&self, change: Change, body: Content) -> Result<SnapshotId, FileError> {
        let base = self.load(None).await?;
        let (mut draft, mut edit) = (Draft::staging(self.store.clone(), base.clone(), self.limits), Edit::default());
        let body = StreamReader::new(body.map_err(std::io::Error::other));
        match change {
            Change::File(WriteParams { path, mode, if_version }) => {
                let found = resolve(&base.manifest, path.as_bytes(), true)?;
                if found.is_folder() || found.entry.is_some_and(|file| file.mode & 0o200 == 0) {
                    return Err(found.error(if found.is_folder() { Code::IsAFolder } else { Code::Denied }));
                }
                let wrong =
                    || FileError::Invalid("a version has 64 hex digits; copy the one in the file's listing".into());
                let version = if_version.map(|version| Digest::parse(&version).ok_or_else(wrong)).transpose()?;
                edit.expect = version.map(|version| (found.path.clone(), version));
                let mode = mode.or(found.entry.map(|file| file.mode)).unwrap_or(0o644) & 0o7777;
                let chunks = archive::store_content(&mut draft, body).await?;
                draft.put(found.path, Entry::now(mode, Kind::File { chunks, link: None }))?;
            }
            Change::Folder(params) => match resolve(&base.manifest, params.path.as_bytes(), true)? {
                found if found.is_folder() => {}
                found if found.entry.is_some() => return Err(found.error(Code::Exists)),
                found => draft.put(found.path, Entry::now(0o755, Kind::Folder))?,
            },
            Change::Remove(params) => match resolve(&base.manifest, params.path.as_bytes(), false)?.existing()? {
                found if found.is_root() => return Err(found.error(Code::Denied)),
                found => edit.remove = Some(found.path),
            },
            Change::Push(params) => {
                let found = resolve(&base.manifest, params.path.as_bytes(), true)?;
                if found.entry.is_some() && !found.is_folder() {
                    return Err(found.error(Code::NotAFolder));
                }
                archive::read(&mut draft, &found.path, body, self.limits).await?;
                (edit.is_push, edit.remove) = (true, params.replace.then_some(found.path));
            }
        }
        Ok(draft.stage(edit).await?)
    }
}

fn json(value: &impl serde::Serialize) -> sandboxrun_storage::Content<FileError> {
    stream::iter([Ok(Bytes::from(serde_json::to_vec(value).expect("it has no map")))]).boxed()
}
