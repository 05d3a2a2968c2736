//! Paths in a snapshot. They are absolute, as a sandbox sees them, and need not be UTF-8.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use sandboxrun_api::WorkspaceImage;

pub const WORK: &[u8] = b"/work";
/// Every snapshot covers these folders. They have no entries of their own.
pub const ROOTS: [&[u8]; 3] = [b"/home/sandbox", b"/tmp", WORK];
/// This folder is the supervisor's own, so no snapshot may put anything in it.
const RESERVED: &[u8] = b"/tmp/.sandboxrun";
/// Limit: The bytes of a path in a workspace, which is the most that Linux opens.
pub const MAX_PATH: usize = 4095;

/// Returns what follows `folder` and a slash, if `path` is under it.
pub fn under<'a>(path: &'a [u8], folder: &[u8]) -> Option<&'a [u8]> {
    path.strip_prefix(folder)?.strip_prefix(b"/")
}

/// Returns the one of [`ROOTS`] that `path` is under.
pub fn root_of(path: &[u8]) -> Option<&'static [u8]> {
    ROOTS.into_iter().find(|root| under(path, root).is_some())
}

/// The folders that one snapshot covers: [`ROOTS`], and those that it keeps of its image.
#[derive(Clone, Debug, Default)]
pub struct RootFolders {
    image: Option<Arc<WorkspaceImage>>,
}

impl RootFolders {
    pub fn of(image: Option<&WorkspaceImage>) -> Self {
        Self { image: image.cloned().map(Arc::new) }
    }

    /// Returns the folder that a relative path starts from. It is where the code starts, if the snapshot covers that.
    pub fn working_dir(&self) -> &[u8] {
        let of_image = self.image.as_ref().map(|image| image.working_dir.as_bytes());
        of_image.filter(|folder| self.contains(folder) || self.is_valid(folder)).unwrap_or(WORK)
    }

    pub fn all(&self) -> impl Iterator<Item = &[u8]> {
        let kept = self.image.iter().flat_map(|image| &image.folders);
        kept.map(String::as_bytes).chain(ROOTS.iter().copied())
    }

    pub fn contains(&self, path: &[u8]) -> bool {
        self.all().any(|root| root == path)
    }

    /// Returns the one that `path` is under.
    pub fn root_of<'a>(&self, path: &'a [u8]) -> Option<&'a [u8]> {
        self.all().find(|root| under(path, root).is_some()).map(|root| &path[..root.len()])
    }

    /// Returns whether the snapshot may have an entry at this path.
    pub fn is_valid(&self, path: &[u8]) -> bool {
        let Some(root) = self.root_of(path) else { return false };
        let is_reserved = path == RESERVED || under(path, RESERVED).is_some();
        path.len() <= MAX_PATH && !is_reserved && split(&path[root.len() + 1..]).all(is_valid_name)
    }

    /// Returns the folders above `path` that have entries, the nearest first.
    pub fn ancestors<'a>(&self, path: &'a [u8]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let start = self.root_of(path).map_or(path.len(), |root| root.len() + 1);
        (start..path.len()).rev().filter(|at| path[*at] == b'/').map(|at| &path[..at])
    }

    /// Returns the ancestors of `path`, and then its root folder.
    pub(crate) fn above<'a>(&self, path: &'a [u8]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.ancestors(path).chain(self.root_of(path))
    }
}

fn is_valid_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && name.len() <= 255 && !name.contains(&0)
}

/// Splits the path at each slash.
pub(crate) fn split(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/')
}

/// Splits the path at each slash, and leaves out the empty names and `.`, which lead nowhere.
pub(crate) fn components(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    split(path).filter(|name| !matches!(*name, b"" | b"."))
}

/// Returns all that comes before the last slash.
pub(crate) fn parent(path: &[u8]) -> &[u8] {
    &path[..path.iter().rposition(|byte| *byte == b'/').unwrap_or(0)]
}

/// Returns all that follows the last slash.
pub(crate) fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| *byte == b'/').next().unwrap_or_default()
}

pub fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    [folder, b"/", name].concat()
}

/// Returns the range of the paths under `folder` in a sorted map. `0` is the byte that follows `/`.
pub(crate) fn subtree(folder: &[u8]) -> std::ops::Range<Vec<u8>> {
    [folder, b"/"].concat()..[folder, b"0"].concat()
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
