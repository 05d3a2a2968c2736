//! Lists scratch once the code has ended, a little at a time, so that the stream is served meanwhile.

use std::fs::{self, Metadata, Permissions, ReadDir};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use sandboxrun_protocol::Excess;

use super::{ROOTS, Stamp};

const SLICE: Duration = Duration::from_millis(50);
const MAX_PATH: usize = 4095;
/// The walk goes this far past the limit on entries, to find where most of them are.
const BEYOND_LIMIT: u64 = 50_000;

pub struct Found {
    pub path: Vec<u8>,
    pub(super) stamp: Stamp,
    /// The device and the inode of a file that has several names.
    pub(super) shared: Option<(u64, u64)>,
}

/// No process may be left that could change scratch. FIFOs and sockets are left out.
pub struct Walk {
    left_out: Vec<PathBuf>,
    most: u64,
    folders: Vec<PathBuf>,
    open: Option<ReadDir>,
    pub(super) found: Vec<Found>,
    /// Why the list is not whole.
    pub(super) excess: Option<Excess>,
}

impl Walk {
    pub fn new(left_out: Vec<PathBuf>, max_entries: u64) -> Self {
        let (folders, most) = (ROOTS.map(PathBuf::from).into(), max_entries + BEYOND_LIMIT);
        Self { left_out, most, folders, open: None, found: Vec::new(), excess: None }
    }

    /// Whether it is at its end.
    pub fn advance(&mut self) -> bool {
        let began = Instant::now();
        while began.elapsed() < SLICE {
            match self.step() {
                Ok(true) => {}
                Ok(false) => return true,
                Err(_) => self.excess = Some(Excess::Unreadable),
            }
        }
        false
    }

    /// False if nothing is left.
    fn step(&mut self) -> io::Result<bool> {
        let Some(entry) = self.open.as_mut().and_then(Iterator::next) else {
            self.open = self.folders.pop().map(fs::read_dir).transpose()?;
            return Ok(self.open.is_some());
        };
        let entry = entry?;
        let (path, metadata) = (entry.path(), entry.metadata()?);
        if path.as_os_str().len() > MAX_PATH {
            self.excess = Some(Excess::PathTooLong);
        } else if self.left_out.iter().all(|own| own.as_os_str() != path) && is_kept(&metadata) {
            // The mode is noted as the code left it, and then opened up for reading.
            let needed = if metadata.is_dir() { 0o500 } else { 0o400 };
            if metadata.mode() & needed != needed {
                fs::set_permissions(&path, Permissions::from_mode(0o700))?;
            }
            self.folders.extend(metadata.is_dir().then(|| path.clone()));
            let shared = (metadata.is_file() && metadata.nlink() > 1).then(|| (metadata.dev(), metadata.ino()));
            self.found.push(Found { path: path.into_os_string().into_vec(), stamp: Stamp::of(&metadata), shared });
        }
        Ok(self.found.len() as u64 <= self.most)
    }
}

fn is_kept(metadata: &Metadata) -> bool {
    metadata.is_file() || metadata.is_dir() || metadata.is_symlink()
}
