//! What a snapshot put in the pod, remembered so that the code's changes can be found without reading every file.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::time::{Duration, Instant};

use sandboxrun_protocol::{EntryChange, NodeKind};

use super::entry::{Digest, EntryState, FoundEntry, as_path};
use crate::python;
use crate::scratch::Layout;

/// This is longer than a tick of the clock from which files get their times.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// The snapshot that is in the pod, as it was before any code ran.
pub struct Loaded {
    pub snapshot: String,
    /// The top-level Python modules that the files in /work provide.
    pub modules: HashSet<String>,
    /// Whether the home folder has files that Python or matplotlib reads as it starts.
    pub configures_python: bool,
    pub(super) entries: BTreeMap<Vec<u8>, LoadedEntry>,
    pub(super) chunks: HashSet<Digest>,
    /// The files that the image put in the home folder. They are no part of a snapshot unless the code changes them.
    seeded: HashMap<Vec<u8>, EntryState>,
    finished_at: Instant,
}

pub(super) struct LoadedEntry {
    /// This is `None` if the entry lies in a folder that cannot be entered.
    pub state: Option<EntryState>,
    /// The names of one file have the same value here.
    pub link: Option<u64>,
    chunks: Vec<Digest>,
}

impl Loaded {
    /// Stands for no snapshot, so that all that is found counts as new.
    pub(super) fn nothing() -> Self {
        Self {
            snapshot: String::new(),
            modules: HashSet::new(),
            configures_python: false,
            entries: BTreeMap::new(),
            chunks: HashSet::new(),
            seeded: HashMap::new(),
            finished_at: Instant::now(),
        }
    }

    /// Waits until a write by the code is sure to give a file other times than the load gave it.
    pub fn wait_for_clock_tick(&self) {
        std::thread::sleep(CLOCK_TICK.saturating_sub(self.finished_at.elapsed()));
    }

    /// Leaves `folder` out of the comparison, so that the snapshot keeps it as it was. The walk must leave it out too.
    pub fn ignore_changes_in(&mut self, folder: &Path) {
        self.entries.retain(|path, _| !as_path(path).starts_with(folder));
    }

    /// Whether `found` is a file of the image that neither the snapshot nor the code has written.
    pub(super) fn is_untouched_seed(&self, found: &FoundEntry) -> bool {
        let is_as_seeded = self.seeded.get(&found.path).is_some_and(|seeded| seeded.version == found.state.version);
        is_as_seeded && !self.entries.contains_key(&found.path)
    }
}

/// Follows the changes of a load as they pass, and becomes a [`Loaded`] once they are unpacked.
#[derive(Default)]
pub(super) struct PartlyLoaded {
    entries: BTreeMap<Vec<u8>, LoadedEntry>,
    seeded: HashMap<Vec<u8>, EntryState>,
    /// The paths that this load has put, in order.
    put: Vec<Vec<u8>>,
}

impl From<Loaded> for PartlyLoaded {
    fn from(base: Loaded) -> Self {
        Self { entries: base.entries, seeded: base.seeded, put: Vec::new() }
    }
}

impl PartlyLoaded {
    pub fn record_change(&mut self, change: &EntryChange) {
        let (path, node) = match change {
            EntryChange::Remove(path) => return self.remove_tree(&path.0),
            EntryChange::Put(path, node) => (&path.0, node),
        };

        // A folder that is put again keeps its contents.
        if node.kind != NodeKind::Folder {
            self.remove_tree(path);
        }

        let link = if let NodeKind::File { link, .. } = node.kind { link } else { None };
        self.entries.insert(path.clone(), LoadedEntry { state: None, link, chunks: Vec::new() });
        self.put.push(path.clone());
    }

    pub fn record_chunk(&mut self, chunk: &[u8]) {
        if let Some(entry) = self.put.last().and_then(|path| self.entries.get_mut(path)) {
            entry.chunks.extend(chunk.first_chunk());
        }
    }

    /// Reads the state of all that was put. The unpacker must have ended.
    pub fn finish(mut self, snapshot: String, layout: &Layout) -> Loaded {
        for path in &self.put {
            if let Some(entry) = self.entries.get_mut(path) {
                entry.state = EntryState::read(as_path(path));
            }
        }

        for path in layout.seeded_files() {
            if let Some(state) = EntryState::read(&path) {
                self.seeded.entry(path.into_os_string().into_vec()).or_insert(state);
            }
        }

        let is_in_home = |path: &str| self.entries.contains_key(layout.home.join(path).as_os_str().as_bytes());
        Loaded {
            snapshot,
            modules: self.modules_in(&layout.files),
            configures_python: python::HOME_CONFIGURATION.into_iter().any(is_in_home),
            chunks: self.entries.values().flat_map(|entry| &entry.chunks).copied().collect(),
            entries: self.entries,
            seeded: self.seeded,
            finished_at: Instant::now(),
        }
    }

    fn remove_tree(&mut self, path: &[u8]) {
        self.entries.remove(path);
        self.entries.extract_if(paths_under(path), |_, _| true).for_each(drop);
    }

    fn modules_in(&self, work: &Path) -> HashSet<String> {
        let work = work.as_os_str().as_bytes();
        let relative_paths = self.entries.range(paths_under(work)).map(|(path, _)| as_path(&path[work.len() + 1..]));
        relative_paths.filter_map(python::module_of).map(str::to_owned).collect()
    }
}

/// The byte after `/` is `0`, so in a sorted map this range holds exactly the paths under `folder`.
pub fn paths_under(folder: &[u8]) -> Range<Vec<u8>> {
    [folder, b"/"].concat()..[folder, b"0"].concat()
}
