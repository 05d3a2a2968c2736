//! Stages changes in the bucket, for the controller to apply.

use std::io;
use std::sync::Arc;

use futures::TryStreamExt;
use sandboxrun_api::workspace::WriteOutcome;
use tokio_util::io::StreamReader;

use super::archive;
use super::content::{Content, store_file};
use super::error::{Code, FileError};
use super::handle::Files;
use super::request::{Change, PathParams, PushParams, WriteParams};
use super::resolve::resolve;
use crate::snapshot::{Digest, Draft, Edit, Entry, Kind, SnapshotId, StoredFile};

pub enum Staging {
    /// The change is to be put in the workspace's queue.
    New(SnapshotId),
    /// The request was made before, and had this outcome.
    Repeated(WriteOutcome),
}

impl Files {
    /// Stores the change in the bucket. It is checked against the workspace here, and again when it is applied.
    pub async fn stage(&self, change: Change, body: Content) -> Result<SnapshotId, FileError> {
        self.stage_with(Edit::default(), change, body).await
    }

    /// Works like [`Files::stage`], for a request that may be a retry. Of all with one key and route, one is applied.
    pub async fn stage_once(&self, key: &[u8], change: Change, body: Content) -> Result<Staging, FileError> {
        let (method, route) = change.route();
        let key = Digest::of(&[format!("{method} {route} ").as_bytes(), key].concat());
        let edit = Edit { key: Some(key), ..Edit::default() };

        let depends_on_files = matches!(change, Change::Restore(_) | Change::Push(PushParams { merge: true, .. }));
        let refusal = match self.stage_with(edit, change, body).await {
            Ok(staged) => return Ok(Staging::New(staged)),
            Err(error) if depends_on_files || matches!(error, FileError::Path { .. }) => error,
            Err(error) => return Err(error),
        };

        // The first try may have caused the refusal. For example, a file that it removed is missing now.
        let earlier = self.store.earlier_outcome(&self.uid, &self.status, key).await?;
        earlier.map(Staging::Repeated).ok_or(refusal)
    }

    async fn stage_with(&self, edit: Edit, change: Change, body: Content) -> Result<SnapshotId, FileError> {
        match change {
            Change::File(params) => self.stage_file(edit, params, body).await,
            Change::Folder(params) => self.stage_folder(edit, params).await,
            Change::Remove(params) => self.stage_removal(edit, params).await,
            Change::Push(params) => self.stage_push(edit, params, body).await,
            Change::Restore(params) => self.stage_restore(edit, &params).await,
        }
    }

    async fn stage_file(&self, mut edit: Edit, params: WriteParams, body: Content) -> Result<SnapshotId, FileError> {
        let base = self.open(None).await?;
        let found = resolve(&base, params.path.as_bytes(), true).await?;
        if found.is_folder() {
            return Err(found.error(Code::IsAFolder));
        }
        let old_mode = found.entry.map(|file| file.decode().mode);
        if old_mode.is_some_and(|mode| mode & 0o200 == 0) {
            return Err(found.error(Code::Denied));
        }
        if let Some(version) = &params.if_version {
            edit.expect = Some((found.path.clone(), parse_version(version)?));
        }

        let mut draft = Draft::empty(self.store.clone(), &base.snapshot, self.limits).await?;
        draft.reuse_content_of(found.entry).await?;
        let chunks = store_file(&mut draft, StreamReader::new(body.map_err(io::Error::other))).await?;
        let mode = params.mode.or(old_mode).unwrap_or(0o644) & 0o7777;
        draft.put(&found.path, &Entry::now(mode, Kind::File(StoredFile { chunks, link: None }))).await?;
        Ok(draft.stage(edit).await?)
    }

    async fn stage_folder(&self, edit: Edit, params: PathParams) -> Result<SnapshotId, FileError> {
        let base = self.open(None).await?;
        let found = resolve(&base, params.path.as_bytes(), true).await?;

        let mut draft = Draft::empty(self.store.clone(), &base.snapshot, self.limits).await?;
        if !found.is_folder() {
            if found.entry.is_some() {
                return Err(found.error(Code::Exists));
            }
            draft.put(&found.path, &Entry::now(0o755, Kind::Folder)).await?;
        }
        Ok(draft.stage(edit).await?)
    }

    async fn stage_removal(&self, edit: Edit, params: PathParams) -> Result<SnapshotId, FileError> {
        let base = self.open(None).await?;
        let found = resolve(&base, params.path.as_bytes(), false).await?.existing()?;
        if found.is_root() {
            return Err(found.error(Code::Denied));
        }

        let draft = Draft::empty(self.store.clone(), &base.snapshot, self.limits).await?;
        Ok(draft.stage(Edit { remove: Some(found.path), ..edit }).await?)
    }

    async fn stage_push(&self, edit: Edit, params: PushParams, body: Content) -> Result<SnapshotId, FileError> {
        let base = Arc::new(self.open(None).await?);
        let found = resolve(&base, params.path.as_bytes(), true).await?;
        if found.entry.is_some() && !found.is_folder() {
            return Err(found.error(Code::NotAFolder));
        }

        let mut draft = Draft::empty(self.store.clone(), &base.snapshot, self.limits).await?;
        if params.merge {
            if params.replace {
                return Err(FileError::Invalid(
                    "replace leaves nothing to merge with; give only one of the two".into(),
                ));
            }
            let merge = Box::pin(self.merge_into(&mut draft, &base, &found.path, params.force, body)).await?;
            return Ok(draft.stage(Edit { is_push: true, merge: Some(merge), ..edit }).await?);
        }

        let archive = StreamReader::new(body.map_err(io::Error::other));
        archive::unpack(&mut draft, &base, &found.path, archive, self.limits).await?;

        let remove = params.replace.then_some(found.path);
        Ok(draft.stage(Edit { is_push: true, remove, ..edit }).await?)
    }
}

fn parse_version(text: &str) -> Result<Digest, FileError> {
    Digest::parse(text)
        .ok_or_else(|| FileError::Invalid("a version has 64 hex digits; copy the one in the file's listing".into()))
}
