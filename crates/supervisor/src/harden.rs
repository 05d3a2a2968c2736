//! Protects the supervisor's own processes from code that runs under the same user.
#![expect(unsafe_code, reason = "signals and the process's own memory have no safe interface")]

use std::ffi::{c_char, c_int, c_void};
use std::fs::{self, File};
use std::os::fd::FromRawFd;
use std::{io, mem, ptr};

use rustix::process::{DumpableBehavior, set_dumpable_behavior};

unsafe extern "C" {
    static mut environ: *mut *mut c_char;
}

/// Hides this process's environment and memory from others of its user. Call it first, while there is one thread.
pub fn hide_from_code() -> io::Result<()> {
    // Under gVisor /proc/N/environ stays readable whatever we ask, so the bytes behind it are erased.
    // SAFETY: `environ` is a null-terminated array of writable C strings, and nothing holds a reference into it.
    unsafe {
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            ptr::write_bytes(*entry, 0, libc::strlen(*entry));
            *entry = ptr::null_mut();
            entry = entry.add(1);
        }
    }
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// Closes what the runtime left open. Call it before opening anything.
pub fn close_inherited() -> io::Result<()> {
    // The list is made first, because reading the folder takes a descriptor too.
    let names = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<c_int> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();

    for descriptor in open.into_iter().filter(|&descriptor| descriptor > libc::STDERR_FILENO) {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

/// Closes the pod's log, which under gVisor the code could otherwise reopen through /proc/1/fd.
pub fn close_pod_log() -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    Ok(rustix::stdio::dup2_stderr(&null)?)
}

/// Exits on the kubelet's SIGTERM and blocks every other signal. The returned file becomes readable when a child ends.
pub fn take_signals() -> io::Result<File> {
    // SAFETY: all-zero signal sets and actions are valid, each pointer outlives its call, and the handler is
    // async-signal-safe. The new descriptor has no other owner.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = terminate as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        check(libc::sigaction(libc::SIGTERM, &raw const action, ptr::null_mut()))?;

        let mut set: libc::sigset_t = mem::zeroed();
        libc::sigfillset(&raw mut set);
        libc::sigdelset(&raw mut set, libc::SIGTERM);
        check(libc::sigprocmask(libc::SIG_SETMASK, &raw const set, ptr::null_mut()))?;

        libc::sigemptyset(&raw mut set);
        libc::sigaddset(&raw mut set, libc::SIGCHLD);
        let child_signals = check(libc::signalfd(-1, &raw const set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?;
        Ok(File::from_raw_fd(child_signals))
    }
}

/// Undoes [`take_signals`] in a child, since blocked and ignored signals outlast `execve`.
pub fn restore_signals() -> io::Result<()> {
    let default_action = [0_u64; 4];
    // SAFETY: the kernel's form of an action is four words, all zero for the default. An all-zero set is empty.
    unsafe {
        // This makes the system call itself, because the C library refuses the signals that it keeps for its own use.
        for signal in 1..=libc::SIGRTMAX() {
            libc::syscall(libc::SYS_rt_sigaction, signal, &raw const default_action, 0_usize, size_of::<u64>());
        }
        let none: libc::sigset_t = mem::zeroed();
        check(libc::sigprocmask(libc::SIG_SETMASK, &raw const none, ptr::null_mut())).map(drop)
    }
}

extern "C" fn terminate(_signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    // SAFETY: the kernel passes valid details to a handler that was installed with SA_SIGINFO.
    unsafe {
        // Only the kubelet may end the supervisor, and a sender outside the pod has the pid 0 in it.
        if (*info).si_pid() == 0 {
            libc::_exit(0);
        }
    }
}

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
