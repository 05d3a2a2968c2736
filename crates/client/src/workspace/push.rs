//! Pushes a folder with what the service needs to merge it, and records what was sent.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use bytes::Bytes;
use sandboxrun_workspace::files::changes::decode;
use sandboxrun_workspace::files::{Changes, ChangesParams, Content, PreambleLine, PushParams, Query};

use super::disk::Disk;
use super::json::read_changes;
use super::local_tree::LocalTree;
use super::records::{FolderRecord, LocalRecords, Transition};
use super::written::Applied;
use crate::git::resolved;

pub struct Push<'a, Q> {
    /// This function asks the workspace.
    pub query: Q,
    pub name: &'a str,
    pub records: LocalRecords,
    /// The push itself chooses `merge`.
    pub params: PushParams,
}

#[derive(Debug)]
pub struct Pushed {
    pub applied: Applied,
    /// This says why the push could not be recorded.
    pub unrecorded: Option<anyhow::Error>,
}

impl<Q: AsyncFn(Query) -> Result<Content>> Push<'_, Q> {
    /// `upload` must send the bytes that it is given, followed by the tree's archive.
    pub async fn send(
        &self,
        tree: &LocalTree,
        upload: impl AsyncFnOnce(PushParams, Bytes) -> Result<Applied>,
    ) -> Result<Pushed> {
        let as_archive = PushParams { merge: false, force: false, ..self.params.clone() };
        let Some(folder) = &tree.folder else {
            return Ok(Pushed { applied: upload(as_archive, Bytes::new()).await?, unrecorded: None });
        };
        let folder = resolved(&std::path::absolute(folder)?);
        if self.params.replace {
            let applied = upload(as_archive, Bytes::new()).await?;
            let record = FolderRecord { pushed: tree.paths.clone(), ..FolderRecord::new(&self.describe().await?) };
            return Ok(self.record(&folder, &record, applied));
        }

        let changes = self.describe().await?;
        let mut record = self.records.load(&folder, self.name);
        if !record.applies_to(&changes) {
            record = FolderRecord::new(&changes);
        }
        let mut disk = Disk::new(&folder);
        let deleted = find_deleted(&record, &mut disk)?;
        let preamble = preamble(&record, &deleted)?;
        // The files are hashed before they are sent, so that an edit in between counts as the user's own.
        advance(&mut record, &mut disk, &tree.paths, &deleted)?;

        let applied = upload(PushParams { merge: true, ..self.params.clone() }, preamble).await?;
        Ok(self.record(&folder, &record, applied))
    }

    async fn describe(&self) -> Result<Changes> {
        let path = self.params.path.clone();
        let params = ChangesParams { path, gitignore: false, trust: true, optional: true, ..ChangesParams::default() };
        read_changes((self.query)(Query::Changes(params)).await?).await
    }

    fn record(&self, folder: &Path, record: &FolderRecord, applied: Applied) -> Pushed {
        Pushed { applied, unrecorded: self.records.save(folder, self.name, record).err() }
    }
}

fn find_deleted(record: &FolderRecord, disk: &mut Disk) -> Result<BTreeSet<String>> {
    let pulled = record.paths.iter().filter(|(_, pulled)| pulled.new.is_some()).map(|(path, _)| path);
    let mut deleted = BTreeSet::new();
    for path in record.pushed.iter().chain(pulled) {
        if disk.metadata(&decode(path))?.is_none() {
            deleted.insert(path.clone());
        }
    }
    Ok(deleted)
}

fn preamble(record: &FolderRecord, deleted: &BTreeSet<String>) -> Result<Bytes> {
    let mut lines = Vec::new();
    for (path, pulled) in &record.paths {
        let path = path.clone();
        let Transition { old, new } = pulled.clone();
        lines.push(if record.whole {
            PreambleLine::Copied { path, new }
        } else {
            PreambleLine::Pulled { path, old, new }
        });
    }
    lines.extend(deleted.iter().cloned().map(PreambleLine::Deleted));

    let mut bytes = Vec::new();
    for line in &lines {
        serde_json::to_writer(&mut bytes, line)?;
        bytes.push(b'\n');
    }
    bytes.push(b'\n');
    Ok(bytes.into())
}

/// What was pulled still counts where the user has not changed it, since the push leaves those paths alone.
fn advance(
    record: &mut FolderRecord,
    disk: &mut Disk,
    sent: &BTreeSet<String>,
    deleted: &BTreeSet<String>,
) -> Result<()> {
    record.paths.retain(|path, pulled| !deleted.contains(path) || pulled.new.is_none());
    for path in sent {
        if record.whole {
            record.paths.insert(path.clone(), Transition { old: None, new: disk.state(&decode(path))? });
        } else if let Some(pulled) = record.paths.get(path)
            && pulled.new != disk.state(&decode(path))?
        {
            record.paths.remove(path);
        }
    }

    record.pushed.extend(sent.iter().cloned());
    record.pushed.retain(|path| !deleted.contains(path));
    Ok(())
}
