//! What a process gives up between `fork` and `execve`. All of it is inherited, and none of it can be undone.
#![expect(unsafe_code, reason = "confinement is applied in the child of a fork")]

mod filter;
mod paths;
pub mod proof;
mod syscalls;

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{self, DumpableBehavior, Pid, Resource, Rlimit};
use sandboxrun_protocol::Launch;
use seccompiler::BpfProgram;

use crate::harden;

/// The supervisor and one relay run under the code's user, so the kernel counts them too.
const OWN_PROCESSES: u64 = 2;
/// Limit: The open files of each of the code's processes.
const OPEN_FILES: u64 = 4096;

/// A child can report only an errno to its parent, so it adds a multiple of this that says which control failed.
const CONTROL_STRIDE: i32 = 10_000;

#[derive(Clone, Copy)]
enum Control {
    Session = 1,
    ResourceLimits,
    Landlock,
    Seccomp,
}

impl Control {
    const ALL: [Self; 4] = [Self::Session, Self::ResourceLimits, Self::Landlock, Self::Seccomp];

    fn name(self) -> &'static str {
        match self {
            Self::Session => "a session of its own",
            Self::ResourceLimits => "resource limits",
            Self::Landlock => "Landlock",
            Self::Seccomp => "the seccomp filter",
        }
    }

    /// Encodes this control in the error, for [`failure_in`] to read in the parent.
    fn failed(self, error: &io::Error) -> io::Error {
        io::Error::from_raw_os_error(self as i32 * CONTROL_STRIDE + error.raw_os_error().unwrap_or(libc::EINVAL))
    }
}

/// Once the supervisor has told the controller that Landlock holds, no process may start without it.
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
    /// Builds the rules in the parent, where a failure can still be reported with its message.
    pub fn new(launch: &Launch, landlock: Landlock) -> Result<Self, ConfineError> {
        let ruleset = match landlock {
            Landlock::Absent => None,
            Landlock::Required => {
                let ruleset = paths::ruleset(launch.exec_from_scratch).map_err(ConfineError::Landlock)?;
                Some(ruleset.ok_or_else(|| ConfineError::Landlock(io::ErrorKind::Unsupported.into()))?)
            }
        };
        let filters = filter::compile(launch).map_err(|error| ConfineError::Seccomp(error.into()))?;
        Ok(Self { ruleset, filters })
    }

    /// `channel` must stay open until the command has been spawned.
    pub fn impose_on(self, command: &mut Command, processes: Option<u32>, channel: Option<BorrowedFd>) {
        let channel = channel.map(|channel| channel.as_raw_fd());
        let confine = move || {
            if let Some(channel) = channel {
                // SAFETY: the caller keeps it open, and the child has its own copy.
                fcntl_setfd(unsafe { BorrowedFd::borrow_raw(channel) }, FdFlags::empty())?;
            }
            self.apply(processes)
        };
        // SAFETY: the supervisor has one thread, so its child inherits no lock that is held.
        unsafe { command.pre_exec(confine) };
    }

    /// Runs in the child. If any control fails, the program is never executed.
    fn apply(&self, processes: Option<u32>) -> io::Result<()> {
        // This writes to /proc, so it comes before Landlock, which allows writes only in scratch.
        raise_oom_score();

        // The child leaves the supervisor's process group before it unblocks signals, so it gets none meant for that group.
        detach().map_err(|error| Control::Session.failed(&error))?;

        // Hard limits are lowered too, so nothing that the code does later can raise them.
        limit_resources(processes).map_err(|error| Control::ResourceLimits.failed(&error))?;

        // Landlock comes before `execve`, so that it governs the first program as well as those that it starts.
        self.apply_landlock().map_err(|error| Control::Landlock.failed(&error))?;

        // The filter comes last, so that no step above depends on a call that the allow-list might leave out.
        self.apply_seccomp().map_err(|error| Control::Seccomp.failed(&error))
    }

    fn apply_landlock(&self) -> io::Result<()> {
        let Some(ruleset) = &self.ruleset else { return Ok(()) };

        // The kernel refuses Landlock to an unprivileged process that could still gain privileges.
        rustix::thread::set_no_new_privs(true)?;

        // SAFETY: the call takes a descriptor and flags, and touches no memory.
        let result = unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    fn apply_seccomp(&self) -> io::Result<()> {
        for filter in &self.filters {
            seccompiler::apply_filter(filter).map_err(|_| io::Error::last_os_error())?;
        }
        Ok(())
    }
}

/// Confines this process as code is confined, but lets it write only in `volume`.
pub fn confine_agent(volume: &Path, landlock: Landlock) -> io::Result<()> {
    let mut confinement = Confinement::new(&Launch::default(), Landlock::Absent).map_err(io::Error::other)?;
    if landlock == Landlock::Required {
        confinement.ruleset = Some(paths::ruleset_for_agent(volume)?.ok_or(io::ErrorKind::Unsupported)?);
    }
    limit_resources(Some(0))?;
    confinement.apply_landlock()?;
    confinement.apply_seccomp()
}

/// Names the control that failed, if that is what an error from spawning means.
pub fn failure_in(error: &io::Error) -> Option<String> {
    let code = error.raw_os_error()?;
    let control = Control::ALL.into_iter().find(|control| *control as i32 == code / CONTROL_STRIDE)?;
    let cause = io::Error::from_raw_os_error(code % CONTROL_STRIDE);
    Some(format!("cannot give the code {}: {cause}", control.name()))
}

/// Bounds the code's processes and threads. A prepared interpreter is named by `pid`, since it started before its job
/// came.
pub fn limit_processes(pid: Option<Pid>, processes: u32) -> io::Result<()> {
    lower(pid, Resource::Nproc, u64::from(processes) + OWN_PROCESSES)
}

/// In a session of its own, the code's signals to its process group reach neither the supervisor nor a relay.
fn detach() -> io::Result<()> {
    process::setsid()?;
    harden::restore_signals()
}

/// There is no limit on address space, since Node and pandas reserve far more than they use.
fn limit_resources(processes: Option<u32>) -> io::Result<()> {
    lower(None, Resource::Core, 0)?;
    lower(None, Resource::Nofile, OPEN_FILES)?;
    if let Some(processes) = processes {
        limit_processes(None, processes)?;
    }
    Ok(())
}

fn lower(pid: Option<Pid>, resource: Resource, to: u64) -> io::Result<()> {
    let maximum = process::getrlimit(resource).maximum.unwrap_or(u64::MAX);
    let limit = Some(maximum.min(to));
    process::prlimit(pid, resource, Rlimit { current: limit, maximum: limit })?;
    Ok(())
}

/// Makes the kernel kill the code before the supervisor. If this fails, the controller reads `OOMKilled` from the pod.
fn raise_oom_score() {
    // The file belongs to root while the process is not dumpable.
    let _ = process::set_dumpable_behavior(DumpableBehavior::Dumpable);
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
}

#[cfg(test)]
mod tests;
