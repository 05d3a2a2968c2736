//! What a process gives up between `fork` and `execve`. All of it is inherited, and none of it can be undone.
#![expect(unsafe_code, reason = "confinement is applied in the child of a fork")]

mod filter;
mod paths;
mod proof;
mod syscalls;

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

pub use proof::{landlock_holds, seccomp_holds};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{self, DumpableBehavior, Pid, Resource, Rlimit};
use sandboxrun_protocol::Launch;
use seccompiler::BpfProgram;

use crate::harden;

/// The supervisor and one relay run under the code's user, so the kernel counts them too.
const OWN_PROCESSES: u64 = 2;
/// Limit: The open files of each of the code's processes.
const OPEN_FILES: u64 = 4096;

/// A child can report only a number, so it adds this, times the control's place in [`CONTROLS`], to the errno.
const CONTROL_STRIDE: i32 = 10_000;
const CONTROLS: [&str; 4] = ["a session of its own", "resource limits", "Landlock", "the seccomp filter"];

/// What the supervisor told the controller. Having been promised, Landlock may not be left out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Landlock {
    Required,
    Absent,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfineError {
    #[error("cannot make the Landlock rules: {0}")]
    Landlock(io::Error),
    #[error("cannot make the seccomp filter: {0}")]
    Seccomp(Box<dyn std::error::Error + Send + Sync>),
}

pub struct Confinement {
    ruleset: Option<OwnedFd>,
    filters: Vec<BpfProgram>,
}

impl Confinement {
    pub fn new(launch: &Launch, landlock: Landlock) -> Result<Self, ConfineError> {
        let required = || paths::ruleset(launch.exec_from_scratch)?.ok_or(io::Error::from(io::ErrorKind::Unsupported));
        let ruleset = (landlock == Landlock::Required).then(required).transpose();
        Ok(Self {
            ruleset: ruleset.map_err(ConfineError::Landlock)?,
            filters: filter::compile(launch).map_err(|error| ConfineError::Seccomp(error.into()))?,
        })
    }

    /// `channel` must stay open until the command has been spawned.
    pub fn impose_on(self, command: &mut Command, processes: Option<u32>, channel: Option<BorrowedFd>) {
        let channel = channel.map(|channel| channel.as_raw_fd());
        let confine = move || {
            if let Some(channel) = channel {
                // SAFETY: the caller keeps it open, and the child has its own copy.
                fcntl_setfd(unsafe { BorrowedFd::borrow_raw(channel) }, FdFlags::empty())?;
            }
            // Before Landlock, which closes /proc to writing.
            volunteer_for_oom_kill();
            let controls: [&dyn Fn() -> io::Result<()>; CONTROLS.len()] =
                [&detach, &|| limit_resources(processes), &|| self.apply_landlock(), &|| self.apply_seccomp()];
            (1..).zip(controls).try_for_each(|(place, apply)| {
                let code = |error: io::Error| place * CONTROL_STRIDE + error.raw_os_error().unwrap_or(libc::EINVAL);
                apply().map_err(|error| io::Error::from_raw_os_error(code(error)))
            })
        };
        // SAFETY: the supervisor has one thread, so its child inherits no lock that is held.
        unsafe { command.pre_exec(confine) };
    }

    fn apply_landlock(&self) -> io::Result<()> {
        let Some(ruleset) = &self.ruleset else { return Ok(()) };
        rustix::thread::set_no_new_privs(true)?;
        // SAFETY: the call takes a descriptor and flags, and touches no memory.
        let result = unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    fn apply_seccomp(&self) -> io::Result<()> {
        self.filters
            .iter()
            .try_for_each(|filter| seccompiler::apply_filter(filter).map_err(|_| io::Error::last_os_error()))
    }
}

/// Names the control that failed, if that is what an error from spawning means.
pub fn failure_in(error: &io::Error) -> Option<String> {
    let code = error.raw_os_error()?;
    let control = CONTROLS.get(usize::try_from(code / CONTROL_STRIDE - 1).ok()?)?;
    Some(format!("cannot give the code {control}: {}", io::Error::from_raw_os_error(code % CONTROL_STRIDE)))
}

/// Bounds the processes and threads of the code: from within, or from outside for a prepared interpreter.
pub fn limit_processes(pid: Option<Pid>, processes: u32) -> io::Result<()> {
    lower(pid, Resource::Nproc, u64::from(processes) + OWN_PROCESSES)
}

/// Signals to the code's process group then reach neither the supervisor nor a relay.
fn detach() -> io::Result<()> {
    process::setsid()?;
    harden::restore_signals()
}

/// There is no limit on address space, since Node and pandas reserve far more than they use.
fn limit_resources(processes: Option<u32>) -> io::Result<()> {
    lower(None, Resource::Core, 0)?;
    lower(None, Resource::Nofile, OPEN_FILES)?;
    processes.map_or(Ok(()), |processes| limit_processes(None, processes))
}

fn lower(pid: Option<Pid>, resource: Resource, to: u64) -> io::Result<()> {
    let limit = Some(process::getrlimit(resource).maximum.map_or(to, |maximum| maximum.min(to)));
    process::prlimit(pid, resource, Rlimit { current: limit, maximum: limit })?;
    Ok(())
}

/// Makes the kernel pick the code before the supervisor. Where that fails, the container's status still tells.
fn volunteer_for_oom_kill() {
    // The file belongs to root while the process is not dumpable.
    let _ = process::set_dumpable_behavior(DumpableBehavior::Dumpable);
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
}

#[cfg(test)]
mod tests;
