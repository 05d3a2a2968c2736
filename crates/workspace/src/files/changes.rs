//! Decides what may leave a workspace. The routes `changes`, `archive` and `diff` all choose their paths here.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Read, Write};
use std::sync::Arc;

use crate::snapshot::{CHUNK, Charge, Digest, Entry, Kind, Manifest, Page, Pair, SnapshotId, path};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use sandboxrun_api::workspace::HistoryPoint;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use sha2::{Digest as _, Sha256};

use super::error::FileError;
use super::excerpt::excerpt;
use super::held::{self, HoldReason};
use super::offload::Pace;
use super::view::View;
use super::{ignored, origin};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
/// A difference takes this much memory while it is selected.
const DIFFERENCE_MEMORY: u64 = 72;
/// A path that is ignored or held back takes this much in an answer, beside its text.
const NAME_MEMORY: u64 = 64;

/// How a folder differs between two snapshots. Paths are relative to it, and percent-encoded.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Changes")]
pub struct Changes<List = Vec<ChangedPath>> {
    /// The workspace's UID.
    pub workspace: String,
    /// The workspace as it is now, and then the points that it was restored from. What was pulled from one of these
    /// UIDs at that sequence number or before is part of its history.
    pub lineage: Vec<HistoryPoint>,
    /// The new snapshot.
    pub snapshot: String,
    /// The old snapshot.
    pub since: String,
    /// The folder's absolute path.
    pub folder: String,
    /// A folder comes before what is in it.
    pub changes: List,
    /// What is new, and ignored by git. A folder stands for all that is in it.
    pub ignored: Vec<String>,
    /// What a tool would run unasked. A folder stands for all that is in it.
    pub held_back: Vec<HeldBack>,
}

impl Changes {
    pub(crate) fn none(workspace: String, lineage: Vec<HistoryPoint>, snapshot: String, folder: &str) -> Self {
        Self {
            workspace,
            lineage,
            since: snapshot.clone(),
            snapshot,
            folder: encode(folder.as_bytes()),
            changes: Vec::new(),
            ignored: Vec::new(),
            held_back: Vec::new(),
        }
    }

    /// Gives the sequence number of the workspace's current snapshot.
    pub fn sequence(&self) -> Option<u64> {
        self.lineage.first().map(|point| point.sequence)
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ChangedPath {
    pub path: String,
    /// Null if the path is new.
    pub old: Option<PathState>,
    /// Null if the path was removed.
    pub new: Option<PathState>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HeldBack {
    pub path: String,
    pub reason: HoldReason,
}

/// `folder`, or `file:` or `executable:` and the file's version, or `link:` and the SHA-256 of its target.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct PathState(String);

impl PathState {
    pub fn folder() -> Self {
        Self("folder".into())
    }

    /// This state stands for a FIFO, a socket or a device, which no workspace has.
    pub fn special() -> Self {
        Self("special".into())
    }

    pub fn link(target: &[u8]) -> Self {
        Self(format!("link:{}", Digest::of(target)))
    }

    fn file(mode: u32, version: Digest) -> Self {
        Self(format!("{}:{version}", if mode & 0o100 == 0 { "file" } else { "executable" }))
    }

    /// Gives the state of a file, while it copies `content` to `copy`.
    pub fn of_content(mode: u32, mut content: impl Read, mut copy: impl Write) -> io::Result<Self> {
        let mut version = Sha256::new();
        let mut chunk = Vec::with_capacity(CHUNK);
        while (&mut content).take(CHUNK as u64).read_to_end(&mut chunk)? > 0 {
            version.update(Digest::of(&chunk).0);
            copy.write_all(&chunk)?;
            chunk.clear();
        }
        Ok(Self::file(mode, <[u8; 32]>::from(version.finalize()).into()))
    }

    fn of(entry: &Entry) -> Self {
        match &entry.kind {
            Kind::Folder => Self::folder(),
            Kind::File { .. } => Self::file(entry.mode.into(), entry.version()),
            Kind::Symlink(target) => Self::link(target),
        }
    }

    pub(crate) fn at(manifest: &Manifest, path: &[u8]) -> Option<Self> {
        manifest.get(path).map(|entry| Self::of(&entry.decode()))
    }

    /// Tells whether this is the state of a file with that content, whatever its mode.
    pub fn has_content(&self, content: &[u8]) -> bool {
        let mode = if self.is_executable() { 0o100 } else { 0 };
        Self::of_content(mode, content, io::sink()).is_ok_and(|state| state == *self)
    }

    pub fn is_file(&self) -> bool {
        self.0.starts_with("file:") || self.is_executable()
    }

    pub fn is_executable(&self) -> bool {
        self.0.starts_with("executable:")
    }

    pub fn is_folder(&self) -> bool {
        self.0 == "folder"
    }

    pub fn is_link(&self) -> bool {
        self.0.starts_with("link:")
    }
}

pub fn encode(path: &[u8]) -> String {
    percent_encode(path, ESCAPED).to_string()
}

pub fn decode(path: &str) -> Vec<u8> {
    percent_decode_str(path).collect()
}

/// The paths under a view's folder that differ from an older manifest.
pub(crate) struct Selection<'a> {
    pub differences: Vec<Pair<'a>>,
    pub ignored: Vec<&'a [u8]>,
    pub held: BTreeMap<&'a [u8], HoldReason>,
}

impl View {
    pub async fn select<'a>(
        &'a self,
        old: &'a Manifest,
        gitignore: bool,
        trust: bool,
    ) -> Result<Selection<'a>, FileError> {
        if held::is_in_git_dir(&self.folder) {
            let message = "nothing in .git leaves a workspace; make a bundle in a run, and read that file";
            return Err(FileError::Invalid(message.into()));
        }
        let held = held::find(self, old, trust).await?;
        let origin_file = format!("/{}", origin::IN_SUBFOLDER);
        let mut pace = Pace::default();
        let mut differences = Vec::new();
        for pair in Pair::all(old.under(&self.folder), self.current.under(&self.folder)) {
            pace.tick().await;
            if pair.differs() && !pair.path.windows(origin_file.len()).any(|part| part == origin_file.as_bytes()) {
                self.memory.add(DIFFERENCE_MEMORY).await?;
                differences.push(pair);
            }
        }
        let ignored = if gitignore {
            let is_git = |path: &[u8]| held.get(path).is_some_and(|(_, reason)| *reason == HoldReason::Git);
            let added = differences.iter().filter(|difference| difference.old.is_none() && !is_git(difference.path));
            ignored::among(self, added.map(|difference| difference.path).collect()).await?
        } else {
            HashSet::new()
        };

        let mut selection = Selection { differences, ignored: Vec::new(), held: BTreeMap::new() };
        let is_in_ignored = |path: &[u8]| ignored.contains(path::parent(path));
        let mut selected = 0;
        for at in 0..selection.differences.len() {
            pace.tick().await;
            let difference = selection.differences[at];
            if ignored.contains(difference.path) {
                if !is_in_ignored(difference.path) {
                    selection.ignored.push(difference.path);
                }
            } else if let Some((named, reason)) = held.get(difference.path) {
                if is_change(&difference) && !is_in_ignored(named) {
                    selection.held.insert(named, *reason);
                }
            } else {
                selection.differences[selected] = difference;
                selected += 1;
            }
        }
        selection.differences.truncate(selected);
        Ok(selection)
    }

    /// `memory` pays for the answer.
    pub async fn describe(
        &self,
        selection: Selection<'_>,
        workspace: &str,
        lineage: Vec<HistoryPoint>,
        since: SnapshotId,
        memory: &Charge,
    ) -> Result<Changes<ChangeList>, FileError> {
        let Selection { differences, ignored, held } = selection;
        let changes = ChangeList {
            old: excerpt(differences.iter().filter_map(|pair| Some((pair.path, pair.old?))), memory).await?,
            new: excerpt(differences.iter().filter_map(|pair| Some((pair.path, pair.new?))), memory).await?,
            name_start: self.folder.len() + 1,
        };

        let name = |path: &[u8]| encode(self.relative(path));
        memory.add(ignored.iter().chain(held.keys()).map(|path| NAME_MEMORY + 3 * path.len() as u64).sum()).await?;
        Ok(Changes {
            workspace: workspace.to_owned(),
            lineage,
            snapshot: self.current.snapshot.id.to_string(),
            since: since.to_string(),
            folder: encode(&self.folder),
            changes,
            ignored: ignored.into_iter().map(name).collect(),
            held_back: held.into_iter().map(|(path, reason)| HeldBack { path: name(path), reason }).collect(),
        })
    }
}

/// This is encoded as a list of [`ChangedPath`], which would take twice the memory.
pub(crate) struct ChangeList {
    old: Vec<Arc<Page>>,
    new: Vec<Arc<Page>>,
    /// The paths are given from this byte on.
    name_start: usize,
}

impl Serialize for ChangeList {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let old = self.old.iter().flat_map(|page| page.items());
        let new = self.new.iter().flat_map(|page| page.items());
        to.collect_seq(Pair::all(old, new).filter(is_change).map(|pair| {
            let (old, new) = pair.decode();
            ChangedPath {
                path: encode(&pair.path[self.name_start..]),
                old: old.as_ref().map(PathState::of),
                new: new.as_ref().map(PathState::of),
            }
        }))
    }
}

/// As for git, a new time is no change, and of a mode only the owner's right to execute counts.
fn is_change(difference: &Pair) -> bool {
    let (Some(old), Some(new)) = (difference.old, difference.new) else { return true };
    let (old, new) = (old.decode(), new.decode());
    !old.has_content_of(&new) || (new.is_file() && (old.mode ^ new.mode) & 0o100 != 0)
}
