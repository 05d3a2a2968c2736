//! Waits for the code's processes, and ends the ones that it leaves behind.
#![expect(unsafe_code, reason = "only `wait4` gives a child's usage, and `kill(-1)` has no safe form")]

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

/// For this long, processes are killed one by one, which spares the relay. Then all are killed at once, in case the
/// code forks faster than it is found.
const KILL_ONE_BY_ONE_FOR: Duration = Duration::from_millis(500);
const GIVE_UP_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Usage {
    pub cpu: Duration,
    /// This is the peak of the largest process, and not of all together.
    pub peak_memory_bytes: u64,
}

enum Waited {
    Ended(libc::pid_t, ExitStatus),
    AllRunning,
    NoChildren,
}

/// Reaps the processes that have ended, and returns the status of `main` if it is among them.
pub fn reap(main: Pid, usage: &mut Usage) -> Option<ExitStatus> {
    // Code that makes orphans without pause must not keep the supervisor from its clock.
    let until = Instant::now() + Duration::from_millis(20);
    while let Waited::Ended(pid, status) = wait(-1, usage) {
        if pid == main.as_raw_pid() {
            return Some(status);
        }
        if Instant::now() > until {
            break;
        }
    }
    match wait(main.as_raw_pid(), usage) {
        Waited::Ended(_, status) => Some(status),
        Waited::AllRunning | Waited::NoChildren => None,
    }
}

/// Kills and reaps every descendant of the supervisor. Returns false if one of them is still there.
pub fn kill_all(group: Pid, usage: &mut Usage) -> bool {
    let began = Instant::now();
    let _ = kill_process_group(group, Signal::KILL);

    let mut last_round = began;
    while began.elapsed() < GIVE_UP_AFTER {
        match wait(-1, usage) {
            // Orphans become children of PID 1, so with no children there are no descendants.
            Waited::NoChildren => return true,
            Waited::AllRunning => std::thread::sleep(Duration::from_micros(200)),
            Waited::Ended(..) => {}
        }

        if Instant::now() > last_round + Duration::from_millis(2) {
            if began.elapsed() < KILL_ONE_BY_ONE_FOR {
                kill_descendants();
            } else {
                kill_everything();
            }
            last_round = Instant::now();
        }
    }
    false
}

/// The CPU time that a live process has used.
pub fn cpu_so_far(pid: Pid) -> Duration {
    let mut clock = 0;
    let mut time = libc::timespec::default();
    // SAFETY: both pointers are to live values of the right type. On failure the time stays zero.
    unsafe {
        if libc::clock_getcpuclockid(pid.as_raw_pid(), &raw mut clock) == 0 {
            libc::clock_gettime(clock, &raw mut time);
        }
    }
    Duration::from_secs(time.tv_sec.unsigned_abs()) + Duration::from_nanos(time.tv_nsec.unsigned_abs())
}

fn wait(pid: libc::pid_t, usage: &mut Usage) -> Waited {
    let mut status = 0;
    let mut used = libc::rusage::default();
    // SAFETY: both pointers are to live values of the right type.
    match unsafe { libc::wait4(pid, &raw mut status, libc::WNOHANG | libc::__WALL, &raw mut used) } {
        ..0 => Waited::NoChildren,
        0 => Waited::AllRunning,
        pid => {
            for time in [used.ru_utime, used.ru_stime] {
                usage.cpu += Duration::from_micros((time.tv_sec * 1_000_000 + time.tv_usec).unsigned_abs());
            }
            usage.peak_memory_bytes = usage.peak_memory_bytes.max(used.ru_maxrss.unsigned_abs() * 1024);
            Waited::Ended(pid, ExitStatus::from_raw(status))
        }
    }
}

/// The supervisor and the relays have their parents outside the pod; whatever has one inside is the code's.
fn kill_descendants() {
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(pid) = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?)) else { continue };
        let Ok(stat) = fs::read(entry.path().join("stat")) else { continue };

        if parent_in(&stat) != Some(0) && !pid.is_init() {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}

fn kill_everything() {
    assert!(rustix::process::getpid().is_init(), "only PID 1 may signal every process");
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(-1, libc::SIGKILL) };
}

/// Reads `pid (name) state parent ...`, where the code chooses the name.
fn parent_in(stat: &[u8]) -> Option<u32> {
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_cannot_pass_for_a_relay_by_its_name() {
        assert_eq!(parent_in(b"9 (supervisor) S 0 9 9"), Some(0));
        assert_eq!(parent_in(b"12 (\xff) S 0 \n) R 1 12 12"), Some(1));
    }
}
