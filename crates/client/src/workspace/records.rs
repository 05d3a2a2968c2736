//! Records what was pushed, pulled and diffed, so that the workspace's earlier work is not taken for the user's own.
//!
//! The SDKs share these files. If a record is lost, there are more conflicts, but nothing more is overwritten.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sandboxrun_workspace::files::{ChangedPath, Changes, PathState};
use sandboxrun_workspace::snapshot::Digest;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Limit: The states of one path that are remembered from diffs.
const MAX_STATES: usize = 16;

/// A path's state in the baseline, and a later state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transition {
    pub old: Option<PathState>,
    pub new: Option<PathState>,
}

impl From<&ChangedPath> for Transition {
    fn from(change: &ChangedPath) -> Self {
        Self { old: change.old.clone(), new: change.new.clone() }
    }
}

/// What has passed between one local folder and one workspace. Paths are relative and percent-encoded.
#[derive(Default, Serialize, Deserialize)]
pub struct FolderRecord {
    /// This is the workspace's UID.
    pub workspace: String,
    pub folder: String,
    /// The workspace's snapshot had this sequence number when the record was last renewed.
    pub sequence: Option<u64>,
    /// A folder that began as a whole copy is compared with the empty snapshot, and not with the baseline.
    pub whole: bool,
    /// The last pull read this snapshot, and brought these paths.
    pub snapshot: Option<String>,
    pub paths: BTreeMap<String, Transition>,
    /// Pushes of the folder have sent these paths.
    #[serde(default)]
    pub pushed: BTreeSet<String>,
}

impl FolderRecord {
    pub fn new(changes: &Changes) -> Self {
        Self {
            workspace: changes.workspace.clone(),
            folder: changes.folder.clone(),
            sequence: changes.sequence(),
            ..Self::default()
        }
    }

    pub fn applies_to(&self, changes: &Changes) -> bool {
        self.folder == changes.folder && is_in_history(changes, &self.workspace, self.sequence)
    }
}

/// A change that a diff held. The user may have applied it.
#[derive(Serialize, Deserialize)]
pub struct Diffed {
    #[serde(flatten)]
    pub transition: Transition,
    pub snapshot: Option<String>,
    pub sequence: Option<u64>,
}

pub type DiffsByPath = BTreeMap<String, Vec<Diffed>>;

/// A workspace that was restored from a stale backup lacks what the user pulled later, and must not revert it.
fn is_in_history(changes: &Changes, uid: &str, sequence: Option<u64>) -> bool {
    match sequence {
        Some(sequence) => changes.lineage.iter().any(|point| point.uid == uid && sequence <= point.sequence),
        None => uid == changes.workspace,
    }
}

/// The folder in which this machine keeps the records, if it has one.
#[derive(Clone)]
pub struct LocalRecords(pub Option<PathBuf>);

impl LocalRecords {
    pub fn of_user() -> Self {
        let named = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let state = named.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        Self(state.map(|state| state.join("sandboxrun")))
    }

    pub fn add_diff(&self, changes: &Changes) -> Result<()> {
        if changes.changes.is_empty() {
            return Ok(());
        }

        let file = diff_file(&changes.workspace);
        let mut diffs: DiffsByPath = self.read(&file);
        for change in &changes.changes {
            let transition = Transition::from(change);
            let known = diffs.entry(format!("{}/{}", changes.folder, change.path)).or_default();
            known.retain(|earlier| earlier.transition.old == transition.old && earlier.transition != transition);
            known.push(Diffed { transition, snapshot: Some(changes.snapshot.clone()), sequence: changes.sequence() });
            known.drain(..known.len().saturating_sub(MAX_STATES));
        }
        self.write(&file, &diffs)
    }

    /// Gives what diffs held, by the path under the folder that `changes` describes.
    pub(super) fn diffs(&self, changes: &Changes) -> DiffsByPath {
        let start = format!("{}/", changes.folder);
        let mut found = DiffsByPath::new();
        for point in &changes.lineage {
            for (path, mut diffs) in self.read::<DiffsByPath>(&diff_file(&point.uid)) {
                let Some(inside) = path.strip_prefix(&start) else { continue };
                diffs.retain(|diff| is_in_history(changes, &point.uid, diff.sequence));
                found.entry(inside.to_owned()).or_default().extend(diffs);
            }
        }
        found
    }

    /// `folder` must have its links resolved.
    pub(super) fn load(&self, folder: &Path, name: &str) -> FolderRecord {
        self.read(&folder_file(folder, name))
    }

    pub(super) fn save(&self, folder: &Path, name: &str, record: &FolderRecord) -> Result<()> {
        self.write(&folder_file(folder, name), record)
    }

    fn file(&self, name: &str) -> Result<PathBuf> {
        Ok(self.0.as_ref().context("there is no home folder; set XDG_STATE_HOME")?.join(name))
    }

    fn read<T: DeserializeOwned + Default>(&self, name: &str) -> T {
        let bytes = self.file(name).ok().and_then(|file| fs::read(file).ok());
        bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }

    fn write(&self, name: &str, record: &impl Serialize) -> Result<()> {
        let file = self.file(name)?;
        let folder = file.parent().unwrap_or(&file);
        let write = || -> io::Result<()> {
            fs::create_dir_all(folder)?;
            let mut partial = tempfile::NamedTempFile::new_in(folder)?;
            partial.write_all(&serde_json::to_vec(record)?)?;
            partial.persist(&file)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write {}; set XDG_STATE_HOME to a folder of yours", file.display()))
    }
}

fn folder_file(folder: &Path, name: &str) -> String {
    let key = [folder.as_os_str().as_encoded_bytes(), b"\0", name.as_bytes()].concat();
    format!("pulls/{}.json", Digest::of(&key))
}

fn diff_file(uid: &str) -> String {
    format!("diffs/{}.json", uid.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', ""))
}
