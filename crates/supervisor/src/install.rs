//! `supervisor install` runs in the init container, for an image that does not carry this build of the supervisor.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Copies the supervisor into `folder`, and makes the termination log's folder in `log_parent`.
pub fn install(folder: &Path, log_parent: &Path) -> io::Result<()> {
    copy(folder, log_parent)
        .map_err(|error| io::Error::other(format!("cannot install into {}: {error}", folder.display())))
}

fn copy(folder: &Path, log_parent: &Path) -> io::Result<()> {
    let program = folder.join("supervisor");
    fs::copy(std::env::current_exe()?, &program)?;
    fs::set_permissions(program, Permissions::from_mode(0o755))?;
    // `folder` is mounted read-only, so a mount point in it must exist beforehand.
    fs::create_dir_all(folder.join("closed"))?;

    // The termination log is node disk that any user may write, so it is mounted in a folder that the code's user
    // cannot enter.
    let closed = log_parent.join("closed");
    fs::create_dir_all(&closed)?;
    fs::set_permissions(&closed, Permissions::from_mode(0o700))?;
    File::create(closed.join("log"))?;
    fs::set_permissions(closed, Permissions::from_mode(0o000))
}
