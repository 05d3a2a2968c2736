//! Lists scratch once the code has ended. It works in slices of time, so that the stream is served meanwhile.

use std::collections::HashMap;
use std::fs::{self, DirEntry, Permissions, ReadDir};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use sandboxrun_protocol::Excess;

use super::entry::{EntryState, FoundEntry, Inode};
use crate::scratch::Layout;

const TIME_SLICE: Duration = Duration::from_millis(50);
/// Linux opens no longer path.
pub const MAX_PATH: usize = 4095;
/// The walk goes this far past the limit on entries, to find where most of them are.
pub const BEYOND_LIMIT: u64 = 50_000;

/// No process may be left that could change scratch, or it could put a link in place of a folder that is still to be listed.
pub struct Walk {
    pub(super) roots: Vec<PathBuf>,
    left_out: Vec<PathBuf>,
    max_found: u64,
    unlisted_folders: Vec<PathBuf>,
    open_folder: Option<ReadDir>,
    /// The state of each file with several names, as its first name showed it.
    shared_states: HashMap<Inode, EntryState>,
    pub(super) found: Vec<FoundEntry>,
    /// Why the list is not whole.
    pub(super) excess: Option<Excess>,
    /// An entry that the code's user cannot read, as an image can have.
    pub(super) unreadable: Option<PathBuf>,
}

impl Walk {
    /// The supervisor's own folder is left out in any case.
    pub fn new(layout: &Layout, mut left_out: Vec<PathBuf>, max_entries: u64) -> Self {
        left_out.push(layout.own.clone());
        Self::of_folders(layout.workspace_roots(), left_out, max_entries)
    }

    pub fn of_folders(roots: Vec<PathBuf>, left_out: Vec<PathBuf>, max_entries: u64) -> Self {
        Self {
            left_out,
            max_found: max_entries + BEYOND_LIMIT,
            unlisted_folders: roots.clone(),
            roots,
            open_folder: None,
            shared_states: HashMap::new(),
            found: Vec::new(),
            excess: None,
            unreadable: None,
        }
    }

    /// Works for one slice of time, and returns whether the walk is over.
    pub fn advance(&mut self) -> bool {
        let began = Instant::now();
        while !self.is_over() && began.elapsed() < TIME_SLICE {
            if self.step().is_err() {
                self.excess = Some(Excess::Unreadable);
            }
        }
        self.is_over()
    }

    fn is_over(&self) -> bool {
        let has_listed_all = self.open_folder.is_none() && self.unlisted_folders.is_empty();
        has_listed_all || self.found.len() as u64 > self.max_found
    }

    fn step(&mut self) -> io::Result<()> {
        if let Some(entry) = self.open_folder.as_mut().and_then(Iterator::next) {
            let entry = entry?;
            return self.visit(&entry).inspect_err(|_| self.unreadable = Some(entry.path()));
        }

        self.open_folder = None;
        if let Some(folder) = self.unlisted_folders.pop() {
            self.open_folder = Some(fs::read_dir(&folder).inspect_err(|_| self.unreadable = Some(folder))?);
        }
        Ok(())
    }

    fn visit(&mut self, entry: &DirEntry) -> io::Result<()> {
        let path = entry.path();
        let metadata = entry.metadata()?;
        if path.as_os_str().len() > MAX_PATH {
            self.excess = Some(Excess::PathTooLong);
            return Ok(());
        }

        // A snapshot cannot hold a FIFO or a socket.
        let can_be_saved = metadata.is_file() || metadata.is_dir() || metadata.is_symlink();
        if !can_be_saved || self.left_out.iter().any(|left_out| left_out.as_os_str() == path) {
            return Ok(());
        }

        // The state is noted before the mode is opened up below, which a file's other names would show too.
        let mut state = EntryState::of(&metadata);
        let shared_inode = (metadata.is_file() && metadata.nlink() > 1).then(|| (metadata.dev(), metadata.ino()));
        if let Some(inode) = shared_inode {
            state = *self.shared_states.entry(inode).or_insert(state);
        }

        let needed_to_read = if metadata.is_dir() { 0o500 } else { 0o400 };
        if metadata.mode() & needed_to_read != needed_to_read {
            fs::set_permissions(&path, Permissions::from_mode(0o700))?;
        }

        if metadata.is_dir() {
            self.unlisted_folders.push(path.clone());
        }
        self.found.push(FoundEntry { path: path.into_os_string().into_vec(), state, shared_inode });
        Ok(())
    }
}
