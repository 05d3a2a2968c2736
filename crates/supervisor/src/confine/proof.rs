//! Tries the controls on a child, since a kernel may accept one and not enforce it.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::{fs, io, ptr};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{AddressFamily, SocketType, socket};
use rustix::process::{Pid, WaitOptions, waitpid};
use sandboxrun_protocol::Launch;

use super::{Confinement, Landlock};
use crate::scratch::Layout;

pub fn seccomp_holds() -> io::Result<bool> {
    let confinement = Confinement::new(&Launch::default(), Landlock::Absent).map_err(io::Error::other)?;
    in_child(|| {
        if confinement.apply_seccomp().is_err() {
            return false;
        }

        // SAFETY: no process has the id 0, so the call fails whatever the filter does; only the reason differs.
        unsafe { libc::syscall(libc::SYS_ptrace, libc::PTRACE_CONT, 0, 0, 0) };
        let refuses_ptrace = io::Error::last_os_error().raw_os_error() == Some(libc::ENOSYS);
        let refuses_ip_sockets = socket(AddressFamily::INET, SocketType::STREAM, None).err() == Some(Errno::PERM);
        refuses_ptrace && refuses_ip_sockets
    })
}

pub fn landlock_holds() -> io::Result<bool> {
    let Some(ruleset) = super::paths::ruleset(false)? else { return Ok(false) };
    let confinement = Confinement { ruleset: Some(ruleset), filters: Vec::new() };

    // The file is empty, so where Landlock does not refuse it with EACCES, `execve` fails with ENOEXEC.
    let path = Layout::pod().own.join("not-a-program");
    fs::write(&path, "")?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
    let program = CString::new(path.as_os_str().as_bytes())?;

    let held = in_child(|| {
        if confinement.apply_landlock().is_err() {
            return false;
        }
        // SAFETY: the path is a C string, and both lists end in a null pointer.
        unsafe { libc::execve(program.as_ptr(), [program.as_ptr(), ptr::null()].as_ptr(), [ptr::null()].as_ptr()) };
        io::Error::last_os_error().raw_os_error() == Some(libc::EACCES)
    });

    fs::remove_file(path)?;
    held
}

/// Confinement cannot be undone, so each check runs in a child that ends with it.
fn in_child(check: impl FnOnce() -> bool) -> io::Result<bool> {
    // SAFETY: the supervisor has one thread, so its child inherits no lock that is held.
    match unsafe { libc::fork() } {
        ..0 => Err(io::Error::last_os_error()),
        0 => {
            let status = i32::from(!check());
            // SAFETY: `_exit` runs none of the parent's cleanup.
            unsafe { libc::_exit(status) }
        }
        child => {
            let ended = retry_on_intr(|| waitpid(Pid::from_raw(child), WaitOptions::empty()))?;
            Ok(ended.is_some_and(|(_, status)| status.exit_status() == Some(0)))
        }
    }
}
