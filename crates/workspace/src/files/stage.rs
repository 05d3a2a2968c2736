//! Stages changes in the bucket, for the controller to apply.

use crate::snapshot::{Digest, Draft, Edit, Entry, Kind, SnapshotId};
use futures::TryStreamExt;
use sandboxrun_api::workspace::WriteOutcome;
use tokio_util::io::StreamReader;

use super::Content;
use super::resolve::resolve;
use super::{Change, Code, FileError, Files, WriteParams, archive};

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

    /// Like [`Files::stage`], for a request that may be a repetition. Of all with one key and route, one is applied.
    pub async fn stage_once(&self, key: &[u8], change: Change, body: Content) -> Result<Staging, FileError> {
        let (method, route) = change.route();
        let key = Digest::of(&[format!("{method} {route} ").as_bytes(), key].concat());
        let edit = Edit { key: Some(key), ..Edit::default() };
        let is_restore = matches!(change, Change::Restore(_));
        let refusal = match self.stage_with(edit, change, body).await {
            Ok(staged) => return Ok(Staging::New(staged)),
            Err(refusal @ FileError::Path { .. }) => refusal,
            Err(refusal) if is_restore => refusal,
            Err(other) => return Err(other),
        };
        // The first try may be the very reason: a file that it removed is missing now.
        let earlier = self.store.earlier_outcome(&self.uid, &self.status, key).await?;
        earlier.map(Staging::Repeated).ok_or(refusal)
    }

    async fn stage_with(&self, mut edit: Edit, change: Change, body: Content) -> Result<SnapshotId, FileError> {
        if let Change::Restore(params) = &change {
            return self.stage_restore(edit, params).await;
        }
        let base = self.load(None).await?;
        let mut draft = Draft::staging(self.store.clone(), base.clone(), self.limits);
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
            Change::Restore(_) => unreachable!("it is staged above"),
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
