//! A workspace in the pod: loading a snapshot, and finding and sending what the code changed.

mod changes;
mod load;
mod save;
mod unpack;
mod walk;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Instant;

pub use changes::Changes;
pub use load::Load;
pub use save::Saving;
pub use unpack::unpack;
pub use walk::Walk;

use crate::scratch;

const ROOTS: [&str; 3] = [scratch::HOME, "/tmp", scratch::WORK];

type Digest = [u8; 32];

/// The snapshot that is in the pod, as it was before any code ran.
pub struct Loaded {
    pub snapshot: String,
    /// The first parts of the paths of its Python modules in /work.
    pub modules: HashSet<String>,
    entries: BTreeMap<Vec<u8>, Known>,
    chunks: HashSet<Digest>,
    /// The files that the image put in the home folder. They are no part of a snapshot unless the code changes them.
    seed: HashMap<Vec<u8>, Stamp>,
    at: Instant,
}

struct Known {
    /// `None` if it lies in a folder that cannot be entered.
    stamp: Option<Stamp>,
    link: Option<u64>,
    chunks: Vec<Digest>,
}

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    /// The inode, the size and the time of modification, which an ordinary write changes.
    written: (u64, u64, (i64, i64)),
    mode: u32,
    /// A program can set the time of modification back, but not this.
    changed: (i64, i64),
    /// On tmpfs, a write through a memory map may change no time but this, which making the map does.
    accessed: (i64, i64),
}

impl Stamp {
    fn of(found: &Metadata) -> Self {
        let (changed, accessed) = ((found.ctime(), found.ctime_nsec()), (found.atime(), found.atime_nsec()));
        Self {
            written: (found.ino(), found.size(), (found.mtime(), found.mtime_nsec())),
            mode: found.mode(),
            changed: if found.is_dir() { (0, 0) } else { changed },
            accessed: if found.is_file() { accessed } else { (0, 0) },
        }
    }
}

impl Loaded {
    /// Whether it has files that Python or matplotlib reads from the home folder as it starts.
    pub fn configures_python(&self) -> bool {
        [".local/lib", ".config/matplotlib/matplotlibrc"]
            .iter()
            .any(|path| self.entries.contains_key(format!("{}/{path}", scratch::HOME).as_bytes()))
    }
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The range of the paths under `folder`, in a sorted map.
fn subtree(folder: &[u8]) -> std::ops::Range<Vec<u8>> {
    [folder, b"/"].concat()..[folder, b"0"].concat()
}
