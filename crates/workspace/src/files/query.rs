//! Answers queries about a workspace's files.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};

use super::changes::Changes;
use super::content::Content;
use super::differences::DifferencesParams;
use super::error::{Code, FileError};
use super::excerpt::excerpt;
use super::handle::Files;
use super::offload::offload;
use super::request::{ArchiveParams, ChangesParams, EMPTY, Query, ReadParams};
use super::resolve::resolve;
use super::view::View;
use super::{archive, diff, differences, json, listing, origin, search};
use crate::snapshot::{Charge, Manifest, Snapshot, SnapshotId};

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
        let memory = self.store.charge();
        let work = async move { files.answer(query, &memory).await.map(|answer| (answer, memory)) };
        let ((content, length), memory) = offload(work).await??;

        // The closure owns the charge, so it lasts as long as the stream.
        Ok((content.inspect(move |_| _ = &memory).boxed(), length))
    }

    /// `memory` pays for what the answer holds until it has been sent.
    async fn answer(&self, query: Query, memory: &Charge) -> Result<Answer, FileError> {
        match query {
            Query::File(params) => self.file(&params, memory).await,
            Query::Entries(params) => {
                let manifest = self.open(params.snapshot.as_deref()).await?;
                let baseline = self.baseline_of(&manifest.snapshot);
                let listing = listing::list(&manifest, baseline, &params.path, params.recursive, memory).await?;
                Ok(as_json(listing).await)
            }
            Query::Search(params) => {
                let view = self.view(None, &params.path, true).await?;
                let found = search::search(&view, &params, search::MAX_SEARCH_TIME).await?;
                memory.add(search::FOUND_MEMORY).await?;
                Ok(as_json(found).await)
            }
            Query::Changes(params) => self.changes(&params, memory).await,
            Query::Archive(params) if params.all => self.whole_archive(&params, memory).await.map(as_stream),
            Query::Archive(params) => self.archive(&params, memory).await.map(as_stream),
            Query::Differences(params) => self.differences(&params).await.map(as_stream),
            Query::Diff(params) => {
                let view = self.view(params.to.as_deref(), &params.path, false).await?;
                let old = self.old_manifest(&view, params.from.as_deref()).await?;
                diff::patch(&view, &old, &params, memory).await.map(as_stream)
            }
        }
    }

    async fn file(&self, params: &ReadParams, memory: &Charge) -> Result<Answer, FileError> {
        let manifest = self.open(params.snapshot.as_deref()).await?;
        let found = resolve(&manifest, params.path.as_bytes(), true).await?.existing()?;
        let Some(file) = found.entry.filter(|entry| !entry.is_folder()) else {
            return Err(found.error(Code::IsAFolder));
        };
        memory.add(file.memory()).await?;
        let file = file.decode();
        if file.mode & 0o400 == 0 {
            return Err(found.error(Code::Denied));
        }

        let content = self.store.read(file.chunks().to_vec());
        Ok((content.map_err(|error| error.to_string()).boxed(), Some(file.size())))
    }

    async fn changes(&self, params: &ChangesParams, memory: &Charge) -> Result<Answer, FileError> {
        let lineage = self.lineage().await?;
        let view = match self.view(params.snapshot.as_deref(), &params.path, false).await {
            Err(FileError::Path { code: Code::Missing, path }) if params.optional => {
                let snapshot = self.snapshot_id(params.snapshot.as_deref())?;
                return Ok(as_json(Changes::none(self.uid.clone(), lineage, snapshot.to_string(), &path)).await);
            }
            view => view?,
        };

        let old = self.old_manifest(&view, params.since.as_deref()).await?;
        let selection = view.select(&old, params.gitignore, params.trust).await?;
        Ok(as_json(view.describe(selection, &self.uid, lineage, old.snapshot.id, memory).await?).await)
    }

    async fn archive(&self, params: &ArchiveParams, memory: &Charge) -> Result<AnswerStream, FileError> {
        let view = self.view(params.snapshot.as_deref(), &params.path, false).await?;
        let old = self.old_manifest(&view, params.since.as_deref().or(Some(EMPTY))).await?;
        let selection = view.select(&old, params.gitignore, params.trust).await?;

        let entries = selection.differences.iter().filter_map(|difference| Some((difference.path, difference.new?)));
        let pages = excerpt(entries, memory).await?;
        archive::pack(&self.store, pages, &view.folder, view.current.snapshot.stored_bytes()).await
    }

    /// Unlike [`Files::archive`], this holds nothing back.
    async fn whole_archive(&self, params: &ArchiveParams, memory: &Charge) -> Result<AnswerStream, FileError> {
        if params.since.is_some() || params.gitignore {
            return Err(FileError::Invalid("all gives every file; leave out since and gitignore".into()));
        }
        let manifest = self.open(params.snapshot.as_deref()).await?;
        let folder = resolve(&manifest, params.path.as_bytes(), true).await?.folder()?.path;
        manifest.load_tree(&folder).await?;

        // The pages outlast the manifest, so the answer takes over their charge.
        let stored_bytes = manifest.snapshot.stored_bytes();
        let pages: Vec<_> = manifest.pages_under(&folder).cloned().collect();
        drop(manifest);
        memory.add(pages.iter().map(|page| page.memory()).sum()).await?;
        archive::pack(&self.store, pages, &folder, stored_bytes).await
    }

    async fn differences(&self, params: &DifferencesParams) -> Result<AnswerStream, FileError> {
        let (old, new) = tokio::try_join!(self.load(Some(&params.from)), self.load(Some(&params.to)))?;
        differences::write(&self.store, &old, &new, params.outputs).await
    }

    /// `path` must lead to a folder, unless `may_be_file`.
    pub(super) async fn view(&self, snapshot: Option<&str>, path: &str, may_be_file: bool) -> Result<View, FileError> {
        let current = Arc::new(self.open(snapshot).await?);
        let found = resolve(&current, path.as_bytes(), true).await?;
        let folder = if may_be_file { found.existing()?.path } else { found.folder()?.path };
        current.load_tree(&folder).await?;

        let baseline = self.beside(&[&current], self.baseline_of(&current.snapshot), &folder).await?;
        for path in current.folders.above(&folder).chain([&folder[..]]) {
            tokio::try_join!(current.find(path), baseline.find(path))?;
        }

        let memory = self.store.charge();
        let mut view = View { store: self.store.clone(), current, baseline, origins: Vec::new(), folder, memory };
        view.origins = origin::read(&view).await?;
        Ok(view)
    }

    /// Loads `folder` of the snapshot `id`, and reads no page that one of `others` has. They must outlast the result.
    pub(super) async fn beside(
        &self,
        others: &[&Arc<Manifest>],
        id: SnapshotId,
        folder: &[u8],
    ) -> Result<Arc<Manifest>, FileError> {
        if let Some(same) = others.iter().find(|other| other.snapshot.id == id) {
            return Ok(Arc::clone(same));
        }
        let manifest = Manifest::open(&self.store, self.store.load(id).await?).await?;
        for other in others {
            manifest.share_pages_of(other);
        }
        manifest.load_tree(folder).await?;
        Ok(Arc::new(manifest))
    }

    /// Loads the snapshot to compare the view with. Unless another was asked for, that is the view's baseline.
    async fn old_manifest(&self, view: &View, asked: Option<&str>) -> Result<Arc<Manifest>, FileError> {
        let id = match asked {
            Some(EMPTY) => Snapshot::empty().id,
            Some(_) => self.snapshot_id(asked)?,
            None => view.baseline.snapshot.id,
        };
        self.beside(&[&view.current, &view.baseline], id, &view.folder).await
    }
}

async fn as_json(value: impl serde::Serialize + Send + Sync + 'static) -> Answer {
    let (content, length) = json::streamed(value).await;
    (content, Some(length))
}

fn as_stream(stream: AnswerStream) -> Answer {
    (stream.map_err(|error| error.to_string()).boxed(), None)
}
