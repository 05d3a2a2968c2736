//! Brings a workspace's changes to a folder of the user's, and loses nothing that the user did there.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use sandboxrun_workspace::files::changes::decode;
use sandboxrun_workspace::files::{
    ArchiveParams, Changes, ChangesParams, Content, EMPTY, HeldBack, PathState, Query, ReadParams, is_in_git_dir,
};
use sandboxrun_workspace::snapshot::path::as_path;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::disk::Disk;
use super::download::{DOWNLOAD_PREFIX, Download};
use super::hooks::hold_back;
use super::incoming::Incoming;
use super::json::read_changes;
use super::merged::is_merged;
use super::names::folders_above;
use super::plan::{PullPlan, decide};
use super::records::{DiffsByPath, FolderRecord, LocalRecords, Transition};
use crate::git::{is_git_dir, resolved};

type IncomingByPath = BTreeMap<String, Incoming>;

pub struct Pull<'a, Q> {
    /// This function asks the workspace.
    pub query: Q,
    pub name: &'a str,
    pub records: LocalRecords,
    /// The pull itself chooses `since`.
    pub params: ChangesParams,
    /// The workspace's side wins each conflict.
    pub force: bool,
    /// The user has resolved the conflicts of these paths, which are relative to the folder.
    pub merged: &'a [PathBuf],
}

/// Paths are percent-encoded.
#[derive(Debug)]
pub struct Pulled {
    /// Both numbers count files and links, but not folders.
    pub written: usize,
    pub removed: usize,
    pub ignored: Vec<String>,
    pub held_back: Vec<HeldBack>,
    /// The user undid what an earlier pull wrote to these, so they were not written again.
    pub undone: Vec<String>,
    /// This says why the pull could not be recorded.
    pub unrecorded: Option<anyhow::Error>,
}

impl<Q: AsyncFn(Query) -> Result<Content>> Pull<'_, Q> {
    pub async fn to(&self, folder: &Path) -> Result<Pulled> {
        let folder = &resolved(&std::path::absolute(folder)?);
        ensure!(
            !is_in_git_dir(folder.as_os_str().as_bytes()) && !folder.ancestors().any(is_git_dir),
            "{} is among a repository's own files; pull to another folder",
            folder.display()
        );
        let is_new = is_empty(folder)?;
        let (mut changes, record) = self.changes_for(folder, is_new).await?;

        let mut incoming = self.incoming(folder, &changes, &record).await?;
        changes.held_back.extend(hold_back(folder, &mut incoming, self.params.trust)?);
        self.mark_merged(folder, &changes, &mut incoming).await?;
        let incoming = Arc::new(incoming);
        let plan = Arc::new(decide(folder, &incoming, self.force)?);

        if is_new || !plan.updates.is_empty() {
            let existed = folder.exists();
            fs::create_dir_all(folder).with_context(|| format!("cannot create the folder {}", folder.display()))?;
            let applied = self.apply(folder, is_new, &changes, &record, &plan, &incoming).await;
            if applied.is_err() && !existed {
                let _ = fs::remove_dir(folder);
            }
            applied?;
        }

        let record = next_record(record, &changes, &incoming);
        let counts = |state: &Option<PathState>| state.as_ref().is_some_and(|state| !state.is_folder());
        Ok(Pulled {
            written: plan.updates.values().filter(|update| counts(&update.new)).count(),
            removed: plan.updates.values().filter(|update| counts(&update.local) && !counts(&update.new)).count(),
            ignored: changes.ignored,
            held_back: changes.held_back,
            undone: plan.undone.clone(),
            unrecorded: self.records.save(folder, self.name, &record).err(),
        })
    }

    /// A folder that began empty gets all the files, and any other gets what differs from the baseline.
    async fn changes_for(&self, folder: &Path, is_new: bool) -> Result<(Changes, FolderRecord)> {
        let record = if is_new { FolderRecord::default() } else { self.records.load(folder, self.name) };
        let mut changes = self.changes(is_new || record.whole, self.params.snapshot.clone()).await?;
        if record.applies_to(&changes) {
            return Ok((changes, record));
        }

        if record.whole {
            changes = self.changes(false, Some(changes.snapshot)).await?;
        }
        // With no sequence number yet, every diff counts as later than the last pull.
        let record = FolderRecord { whole: is_new, sequence: None, ..FolderRecord::new(&changes) };
        Ok((changes, record))
    }

    async fn changes(&self, whole: bool, snapshot: Option<String>) -> Result<Changes> {
        let params = ChangesParams {
            snapshot,
            since: whole.then(|| EMPTY.into()),
            gitignore: self.params.gitignore && !whole,
            ..self.params.clone()
        };
        read_changes((self.query)(Query::Changes(params)).await?).await
    }

    async fn incoming(&self, folder: &Path, changes: &Changes, record: &FolderRecord) -> Result<IncomingByPath> {
        let diffs = if record.whole { DiffsByPath::new() } else { self.records.diffs(changes) };
        let mut transitions: BTreeMap<_, _> =
            changes.changes.iter().map(|change| (change.path.clone(), Transition::from(change))).collect();

        let reverted = find_reverted(folder, changes, record, &diffs)?;
        if !reverted.is_empty() {
            let all = self.changes(true, Some(changes.snapshot.clone())).await?;
            let held: HashSet<_> = all.held_back.iter().map(|held| held.path.as_str()).collect();
            let states: HashMap<_, _> = all.changes.iter().map(|change| (change.path.as_str(), &change.new)).collect();
            for path in reverted.into_iter().filter(|path| !is_under_any(path, &held)) {
                let state = states.get(path).and_then(|state| (*state).clone());
                transitions.insert(path.to_owned(), Transition { old: state.clone(), new: state });
            }
        }

        let mut incoming = IncomingByPath::new();
        for (path, transition) in transitions {
            let diffed = diffs.get(&path).map(Vec::as_slice).unwrap_or_default();
            let change = Incoming::new(&path, transition, &changes.since, record, diffed);
            incoming.insert(path, change);
        }
        Ok(incoming)
    }

    /// Notes the conflicts that the user has resolved already.
    async fn mark_merged(&self, folder: &Path, changes: &Changes, incoming: &mut IncomingByPath) -> Result<()> {
        let named: HashSet<_> = self.merged.iter().map(|path| folder.join(path)).collect();
        let mut disk = Disk::new(folder);
        for (name, change) in incoming.iter_mut().filter(|(_, change)| change.may_conflict()) {
            let path = decode(name);
            let local = disk.state(&path)?;
            if !change.conflicts_with(local.as_ref()) {
                continue;
            }

            let file = folder.join(as_path(&path));
            let remote = String::from_utf8_lossy(&decode(&format!("{}/{name}", changes.folder))).into_owned();
            let read = async |snapshot: String| {
                (self.query)(Query::File(ReadParams { path: remote.clone(), snapshot: Some(snapshot) })).await
            };
            let is_resolved = match &local {
                _ if named.contains(&file) => true,
                Some(local) => is_merged(&file, local, change, &changes.snapshot, read).await?,
                None => false,
            };
            if is_resolved {
                change.merged.push(local);
            }
        }
        Ok(())
    }

    async fn apply(
        &self,
        folder: &Path,
        is_new: bool,
        changes: &Changes,
        record: &FolderRecord,
        plan: &Arc<PullPlan>,
        incoming: &Arc<IncomingByPath>,
    ) -> Result<()> {
        let download = self.download(folder, changes, record, plan, incoming).await?;
        ensure!(
            decide(folder, incoming, self.force)? == **plan,
            "nothing was pulled, since files in {} changed meanwhile; try again",
            folder.display()
        );
        if is_new {
            // This lets the next pull complete a copy that was interrupted. The second save reports a failure.
            let _ = self.records.save(folder, self.name, record);
        }
        download.commit(folder, plan, is_new)
    }

    /// Asks for ever larger archives until it has all that the plan needs. The first one nearly always does.
    async fn download(
        &self,
        folder: &Path,
        changes: &Changes,
        record: &FolderRecord,
        plan: &Arc<PullPlan>,
        incoming: &Arc<IncomingByPath>,
    ) -> Result<Download> {
        let mut download = Download::new(folder)?;
        for since in record.snapshot.as_deref().into_iter().chain([changes.since.as_str(), EMPTY]) {
            let params = ArchiveParams {
                path: self.params.path.clone(),
                snapshot: Some(changes.snapshot.clone()),
                since: Some(since.into()),
                gitignore: self.params.gitignore && !record.whole,
                trust: self.params.trust,
                all: false,
            };
            let archive = match (self.query)(Query::Archive(params)).await {
                // The snapshot of the last pull may have been collected.
                Err(_) if Some(since) == record.snapshot.as_deref() => continue,
                archive => SyncIoBridge::new(StreamReader::new(archive?.map_err(io::Error::other))),
            };

            let own_plan = plan.clone();
            let incoming = incoming.clone();
            let receive =
                move || download.receive(io::BufReader::new(archive), &own_plan, &incoming).map(|()| download);
            download = tokio::task::spawn_blocking(receive).await??;
            if download.is_complete(plan) {
                break;
            }
        }
        Ok(download)
    }
}

/// Finds the paths that came here as changes, and have since gone back to the baseline or been pushed.
fn find_reverted<'a>(
    folder: &Path,
    changes: &Changes,
    record: &'a FolderRecord,
    diffs: &'a DiffsByPath,
) -> Result<BTreeSet<&'a str>> {
    let changed: HashSet<_> = changes.changes.iter().map(|change| change.path.as_str()).collect();
    let held_back = changes.held_back.iter().map(|held| &held.path);
    let left_out: HashSet<_> = changes.ignored.iter().chain(held_back).map(String::as_str).collect();
    let is_unlisted = |path: &str| !changed.contains(path) && !is_under_any(path, &left_out);

    let mut reverted: BTreeSet<_> = record.paths.keys().map(String::as_str).filter(|path| is_unlisted(path)).collect();
    let mut disk = Disk::new(folder);
    for (path, diffed) in diffs.iter().filter(|(path, _)| is_unlisted(path)) {
        let local = disk.state(&decode(path))?;
        if diffed.iter().any(|diff| diff.transition.new == local || diff.sequence > record.sequence) {
            reverted.insert(path);
        }
    }
    Ok(reverted)
}

fn is_under_any(path: &str, others: &HashSet<&str>) -> bool {
    others.contains(path) || folders_above(path).any(|folder| others.contains(folder))
}

fn next_record(earlier: FolderRecord, changes: &Changes, incoming: &IncomingByPath) -> FolderRecord {
    let mut paths = earlier.paths;
    for (path, change) in incoming {
        paths.insert(path.clone(), Transition { old: change.old.clone(), new: change.new.clone() });
    }
    paths.retain(|_, transition| transition.old != transition.new);

    let snapshot = Some(changes.snapshot.clone());
    FolderRecord { whole: earlier.whole, snapshot, paths, pushed: earlier.pushed, ..FolderRecord::new(changes) }
}

fn is_empty(folder: &Path) -> Result<bool> {
    let is_download = |entry: fs::DirEntry| entry.file_name().as_bytes().starts_with(DOWNLOAD_PREFIX.as_bytes());
    match fs::read_dir(folder) {
        Ok(mut entries) => Ok(entries.all(|entry| entry.is_ok_and(is_download))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(true),
        Err(error) => Err(error).with_context(|| format!("cannot open the folder {}", folder.display())),
    }
}
