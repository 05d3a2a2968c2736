//! What has come out of a workspace to this machine, which tells a later pull the workspace's work from the user's.
//!
//! The SDKs share these files. A record that is lost can cause a conflict, but no loss.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sandboxrun_workspace::snapshot::Digest;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::changes::{Changes, PathState};
use crate::git::resolved;

/// Limit: The states of one path that are remembered from diffs.
const MAX_STATES: usize = 16;

/// A path's state in the baseline, and that which came out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transition {
    pub old: Option<PathState>,
    pub new: Option<PathState>,
}

/// The last pull of one workspace to one folder.
#[derive(Default, Serialize, Deserialize)]
pub struct PullRecord {
    pub workspace: String,
    pub folder: String,
    /// The folder began as a whole copy, so it is compared with the empty snapshot and not with the baseline.
    pub whole: bool,
    #[serde(default)]
    pub snapshot: Option<String>,
    pub paths: BTreeMap<String, Transition>,
}

/// What the diffs of one workspace held, by absolute path. The user may have applied any of them.
pub type DiffRecord = BTreeMap<String, Vec<Transition>>;

/// The folder that the records are in.
#[derive(Clone)]
pub struct Records(pub Option<PathBuf>);

impl Records {
    pub fn of_user() -> Self {
        let named = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let state = named.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        Self(state.map(|state| state.join("sandboxrun")))
    }

    /// A push of `folder` makes its files the baseline, so that earlier pulls no longer count.
    pub fn forget_pull(&self, folder: &Path, name: &str) -> Result<()> {
        let Ok(file) = self.file(&pull_file(&resolved(&std::path::absolute(folder)?), name)) else { return Ok(()) };
        match fs::remove_file(&file) {
            Err(error) if file.exists() => Err(error).with_context(|| format!("cannot remove {}", file.display())),
            _ => Ok(()),
        }
    }

    pub fn add_diff(&self, changes: &Changes) -> Result<()> {
        if changes.changes.is_empty() {
            return Ok(());
        }
        let mut record = self.diffs(&changes.workspace);
        for change in &changes.changes {
            let transition = Transition { old: change.old.clone(), new: change.new.clone() };
            let known = record.entry(format!("{}/{}", changes.folder, change.path)).or_default();
            known.retain(|earlier| earlier.old == transition.old && *earlier != transition);
            known.push(transition);
            known.drain(..known.len().saturating_sub(MAX_STATES));
        }
        self.write(&diff_file(&changes.workspace), &record)
    }

    pub(super) fn diffs(&self, uid: &str) -> DiffRecord {
        self.read(&diff_file(uid))
    }

    /// `folder` has its links resolved.
    pub(super) fn pull(&self, folder: &Path, name: &str) -> PullRecord {
        self.read(&pull_file(folder, name))
    }

    pub(super) fn set_pull(&self, folder: &Path, name: &str, record: &PullRecord) -> Result<()> {
        self.write(&pull_file(folder, name), record)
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

fn pull_file(folder: &Path, name: &str) -> String {
    format!("pulls/{}.json", Digest::of(&[folder.as_os_str().as_encoded_bytes(), b"\0", name.as_bytes()].concat()))
}

fn diff_file(uid: &str) -> String {
    format!("diffs/{}.json", uid.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', ""))
}
