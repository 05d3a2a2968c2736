//! Paths in a snapshot. They are absolute, as a sandbox sees them, and need not be UTF-8.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub const WORK: &[u8] = b"/work";
/// The folders that a snapshot covers. They have no entries of their own.
pub const ROOTS: [&[u8]; 3] = [b"/home/sandbox", b"/tmp", WORK];
/// The supervisor's own folder, which no snapshot may fill.
const RESERVED: &[u8] = b"/tmp/.sandboxrun";
/// Limit: The bytes of a path in a workspace, which is the most that Linux opens.
pub const MAX_PATH: usize = 4095;

/// What follows `folder` and a slash, if `path` is under it.
pub fn under<'a>(path: &'a [u8], folder: &[u8]) -> Option<&'a [u8]> {
    path.strip_prefix(folder)?.strip_prefix(b"/")
}

pub fn root_of(path: &[u8]) -> Option<&'static [u8]> {
    ROOTS.into_iter().find(|root| under(path, root).is_some())
}

pub fn is_valid(path: &[u8]) -> bool {
    let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && name.len() <= 255 && !name.contains(&0);
    let inside = ROOTS.into_iter().find_map(|root| under(path, root));
    inside.is_some_and(|inside| inside.split(|byte| *byte == b'/').all(is_name))
        && path.len() <= MAX_PATH
        && path != RESERVED
        && under(path, RESERVED).is_none()
}

/// The folders above `path` that have entries, the nearest first.
pub fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    let above = (0..path.len()).rev().filter(|at| path[*at] == b'/').map(|at| &path[..at]);
    above.take_while(|folder| root_of(folder).is_some())
}

pub fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    [folder, b"/", name].concat()
}

/// The range of the paths under `folder`, in a sorted map.
pub fn subtree(folder: &[u8]) -> std::ops::Range<Vec<u8>> {
    [folder, b"/"].concat()..[folder, b"0"].concat()
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
