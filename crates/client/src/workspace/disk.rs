//! Reads the states of paths in the user's folder, and follows no link in it.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use sandboxrun_workspace::files::PathState;
use sandboxrun_workspace::snapshot::path::as_path;

/// What the disk has where the folders above a path should be.
#[derive(Clone)]
pub enum Above {
    Folders,
    Missing,
    /// A file or a link is at this path.
    Blocked(Vec<u8>),
}

pub struct Disk<'a> {
    pub folder: &'a Path,
    folders: HashMap<Vec<u8>, Above>,
}

impl<'a> Disk<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self { folder, folders: HashMap::new() }
    }

    pub fn state(&mut self, path: &[u8]) -> Result<Option<PathState>> {
        let Some(metadata) = self.metadata(path)? else { return Ok(None) };
        let file = self.folder.join(as_path(path));
        let state = match metadata.file_type() {
            kind if kind.is_dir() => Ok(PathState::folder()),
            kind if kind.is_symlink() => file.read_link().map(|target| PathState::link(target.as_os_str().as_bytes())),
            kind if kind.is_file() => {
                File::open(&file).and_then(|content| PathState::of_content(metadata.mode(), content, io::sink()))
            }
            _ => Ok(PathState::special()),
        };
        state.map(Some).with_context(|| format!("cannot read {}", file.display()))
    }

    pub fn metadata(&mut self, path: &[u8]) -> Result<Option<Metadata>> {
        if matches!(self.above(path)?, Above::Folders) { self.lstat(path) } else { Ok(None) }
    }

    pub fn above(&mut self, path: &[u8]) -> Result<Above> {
        let mut above = Above::Folders;
        let mut unknown = Vec::new();
        for end in (0..path.len()).rev().filter(|at| path[*at] == b'/') {
            if let Some(known) = self.folders.get(&path[..end]) {
                above = known.clone();
                break;
            }
            unknown.push(&path[..end]);
        }

        for folder in unknown.into_iter().rev() {
            if matches!(above, Above::Folders) {
                above = match self.lstat(folder)? {
                    Some(found) if found.is_dir() => Above::Folders,
                    Some(_) => Above::Blocked(folder.to_vec()),
                    None => Above::Missing,
                };
            }
            self.folders.insert(folder.to_vec(), above.clone());
        }
        Ok(above)
    }

    fn lstat(&self, path: &[u8]) -> Result<Option<Metadata>> {
        let file = self.folder.join(as_path(path));
        match file.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => found.map(Some).with_context(|| format!("cannot read {}", file.display())),
        }
    }
}
