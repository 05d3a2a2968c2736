//! Answers queries about a workspace's files.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};

use super::changes::Changes;
use super::content::Content;
use super::differences::DifferencesParams;
use super::error::{Code, FileError};
use super::handle::Files;
use super::offload::offload;
use super::request::{ArchiveParams, ChangesParams, EMPTY, Query, ReadParams};
use super::resolve::resolve;
use super::view::View;
use super::{archive, diff, differences, json, listing, origin, search};
use crate::snapshot::Snapshot;

/// An answer's content, with its length if that is known in advance.
type Answer = (Content, Option<u64>);

type AnswerStream = sandboxrun_storage::Content<FileError>;

impl Files {
    /// The work is done off the async threads, and ends if this future is dropped.
    pub async fn query(&self, query: Query) -> Result<Content, FileError> {
        let (content, _) = self.query_with_length(query).await?;
        Ok(content)
    }

    /// Works like [`Files::query`], and also returns the length of an answer that is a file or JSON.
    pub async fn query_with_length(&self, query: Query) -> Result<(Content, Option<u64>), FileError> {
        let files = self.clone();
        offload(async move { files.answer(query).await }).await?
    }

    async fn answer(&self, query: Query) -> Result<Answer, FileError> {
        match query {
            Query::File(params) => self.file(&params).await,
            Query::Entries(params) => {
                let snapshot = self.load(params.snapshot.as_deref()).await?;
                let baseline = self.baseline_of(&snapshot);
                let listing = listing::list(&snapshot, baseline, &params.path, params.recursive).await?;
                Ok(as_json(listing).await)
            }
            Query::Search(params) => {
                let view = self.view(None, &params.path, true).await?;
                let found = search::search(&view, &params, search::MAX_SEARCH_TIME).await?;
                Ok(as_json(found).await)
            }
            Query::Changes(params) => Ok(as_json(self.changes(&params).await?).await),
            Query::Archive(params) if params.all => self.whole_archive(&params).await.map(as_stream),
            Query::Archive(params) => self.archive(&params).await.map(as_stream),
            Query::Differences(params) => self.differences(&params).await.map(as_stream),
            Query::Diff(params) => {
                let view = self.view(params.to.as_deref(), &params.path, false).await?;
                let old = self.old_snapshot(&view, params.from.as_deref()).await?;
                diff::patch(&view, &old.manifest, &params).await.map(as_stream)
            }
        }
    }

    async fn file(&self, params: &ReadParams) -> Result<Answer, FileError> {
        let snapshot = self.load(params.snapshot.as_deref()).await?;
        let found = resolve(&snapshot.manifest, params.path.as_bytes(), true)?.existing()?;
        let Some(file) = found.entry.filter(|entry| !entry.is_folder()) else {
            return Err(found.error(Code::IsAFolder));
        };
        if file.mode & 0o400 == 0 {
            return Err(found.error(Code::Denied));
        }

        let content = self.store.read(file.chunks().to_vec());
        Ok((content.map_err(|error| error.to_string()).boxed(), Some(file.size())))
    }

    async fn changes(&self, params: &ChangesParams) -> Result<Changes, FileError> {
        let lineage = self.lineage().await?;
        let view = match self.view(params.snapshot.as_deref(), &params.path, false).await {
            Err(FileError::Path { code: Code::Missing, path }) if params.optional => {
                let snapshot = self.snapshot_id(params.snapshot.as_deref())?;
                return Ok(Changes::none(self.uid.clone(), lineage, snapshot.to_string(), &path));
            }
            view => view?,
        };

        let old = self.old_snapshot(&view, params.since.as_deref()).await?;
        let selection = view.select(&old.manifest, params.gitignore, params.trust).await?;
        Ok(view.describe(selection, &self.uid, lineage, &old))
    }

    async fn archive(&self, params: &ArchiveParams) -> Result<AnswerStream, FileError> {
        let view = self.view(params.snapshot.as_deref(), &params.path, false).await?;
        let old = self.old_snapshot(&view, params.since.as_deref().or(Some(EMPTY))).await?;
        let selection = view.select(&old.manifest, params.gitignore, params.trust).await?;

        let entries = selection.differences.iter().filter_map(|difference| Some((difference.path, difference.new?)));
        Ok(archive::pack(&self.store, entries, &view.folder))
    }

    /// Unlike [`Files::archive`], this holds nothing back.
    async fn whole_archive(&self, params: &ArchiveParams) -> Result<AnswerStream, FileError> {
        if params.since.is_some() || params.gitignore {
            return Err(FileError::Invalid("all gives every file; leave out since and gitignore".into()));
        }
        let snapshot = self.load(params.snapshot.as_deref()).await?;
        let folder = resolve(&snapshot.manifest, params.path.as_bytes(), true)?.folder()?.path;

        let entries = snapshot.manifest.under(&folder).map(|(path, entry)| (&path[..], entry));
        Ok(archive::pack(&self.store, entries, &folder))
    }

    async fn differences(&self, params: &DifferencesParams) -> Result<AnswerStream, FileError> {
        let (old, new) = tokio::try_join!(self.load(Some(&params.from)), self.load(Some(&params.to)))?;
        Ok(differences::write(&self.store, &old.manifest, &new.manifest, params.outputs))
    }

    /// `path` must lead to a folder, unless `may_be_file`.
    pub(super) async fn view(&self, snapshot: Option<&str>, path: &str, may_be_file: bool) -> Result<View, FileError> {
        let snapshot = self.load(snapshot).await?;
        let found = resolve(&snapshot.manifest, path.as_bytes(), true)?;
        let folder = if may_be_file { found.existing()?.path } else { found.folder()?.path };

        let baseline_id = self.baseline_of(&snapshot);
        let baseline =
            if baseline_id == snapshot.id { snapshot.clone() } else { Arc::new(self.store.load(baseline_id).await?) };
        let origins = origin::read(&self.store, &baseline.manifest).await?.into();
        Ok(View { store: self.store.clone(), snapshot, baseline, origins, folder })
    }

    /// Loads the snapshot to compare the view with. Unless another was asked for, that is the view's baseline.
    async fn old_snapshot(&self, view: &View, asked: Option<&str>) -> Result<Arc<Snapshot>, FileError> {
        match asked {
            Some(EMPTY) => Ok(Arc::new(Snapshot::empty())),
            Some(id) if id != view.baseline.id.to_string() => self.load(Some(id)).await,
            _ => Ok(view.baseline.clone()),
        }
    }
}

async fn as_json(value: impl serde::Serialize + Send + Sync + 'static) -> Answer {
    let (content, length) = json::streamed(value).await;
    (content, Some(length))
}

fn as_stream(stream: AnswerStream) -> Answer {
    (stream.map_err(|error| error.to_string()).boxed(), None)
}
