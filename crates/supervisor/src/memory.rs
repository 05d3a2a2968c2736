//! Knows when the code has run out of memory, which its exit status cannot tell from a `kill -9`.

use std::fs;
use std::path::Path;
use std::time::Duration;

use sandboxrun_protocol::{NODE_BYTES_PER_FILE, node_scratch_bytes};

use crate::scratch::{self, Layout};

/// Each file has a line `oom_kill N`. The first is that of cgroup v2, and the second that of v1.
const COUNTERS: [&str; 2] = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];
/// This has the same line, for the whole kernel.
const KERNEL_COUNTER: &str = "/proc/vmstat";
const GVISOR_ONLY: &str = "/proc/sentry-meminfo";

pub const SHORTEST_WAIT: Duration = Duration::from_millis(10);
const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// Code is taken to fill memory no faster than this.
const FASTEST_BYTES_PER_MILLISECOND: u64 = 10 << 20;

pub enum MemoryWatch {
    /// The kernel kills a process, and counts it.
    KillCounter { counter: &'static str, before: u64 },
    /// The kernel is the pod's own, and scratch is in the node's memory. The node would kill the whole machine for too
    /// many files there, so the supervisor has to kill the code before that.
    VirtualMachine { kills_before: u64 },
    /// At the limit gVisor loses the whole sandbox, so the supervisor has to kill the code before that.
    Usage { threshold: u64, file_systems: Vec<&'static str> },
    /// There is no counter here, so the controller reads `OOMKilled` from the pod.
    Unavailable,
}

impl MemoryWatch {
    pub fn start(limit: u64) -> Self {
        // Scratch is a tmpfs, which only a guest sees through virtiofs.
        if rustix::fs::statfs(Layout::pod().scratch_mount()).is_ok_and(|fs| fs.f_type == libc::FUSE_SUPER_MAGIC) {
            return Self::VirtualMachine { kills_before: kills(KERNEL_COUNTER).unwrap_or(0) };
        }

        for counter in COUNTERS {
            if let Some(before) = kills(counter) {
                return Self::KillCounter { counter, before };
            }
        }

        // Any other kernel may be the node's, whose figures say nothing about this pod.
        if Path::new(GVISOR_ONLY).exists() && limit > 0 {
            let mut file_systems = scratch::file_systems().unwrap_or_default();
            // A tmpfs of gVisor's own is in its figures already. The node's, which it sees as 9p, is not.
            file_systems.retain(|folder| rustix::fs::statfs(*folder).is_ok_and(|fs| fs.f_type != libc::TMPFS_MAGIC));
            return Self::Usage { threshold: limit / 10 * 9, file_systems };
        }
        Self::Unavailable
    }

    /// Returns how long the next check can wait, or `None` if the code has run out of memory.
    pub fn check(&self) -> Option<Duration> {
        let is_exhausted = match self {
            Self::KillCounter { counter, before } => kills(counter).is_some_and(|now| now > *before),
            Self::VirtualMachine { kills_before } => {
                kills(KERNEL_COUNTER).is_some_and(|now| now > *kills_before) || has_too_many_files()
            }
            Self::Usage { threshold, file_systems } => {
                let in_scratch: u64 =
                    file_systems.iter().filter_map(|folder| scratch::used_bytes_in(folder).ok()).sum();
                let Some(used) = kernel_use() else { return Some(SHORTEST_WAIT) };
                return threshold.checked_sub(used + in_scratch).map(time_to_fill);
            }
            Self::Unavailable => false,
        };
        (!is_exhausted).then_some(LONGEST_WAIT)
    }
}

/// A check under gVisor takes about a millisecond of the code's own CPU, so it is frequent only near the limit.
fn time_to_fill(room: u64) -> Duration {
    Duration::from_millis(room / FASTEST_BYTES_PER_MILLISECOND).clamp(SHORTEST_WAIT, LONGEST_WAIT)
}

fn kills(counter: &str) -> Option<u64> {
    field(&fs::read_to_string(counter).ok()?, "oom_kill")
}

/// Whether scratch takes more of the node's memory than the pod has for it.
fn has_too_many_files() -> bool {
    let Ok(size) = rustix::fs::statvfs(Layout::pod().scratch_mount()) else { return false };
    let contents = size.f_blocks.saturating_sub(size.f_bfree) * size.f_frsize;
    let files = size.f_files.saturating_sub(size.f_ffree);
    contents + files * NODE_BYTES_PER_FILE > node_scratch_bytes(size.f_blocks * size.f_frsize)
}

fn kernel_use() -> Option<u64> {
    let info = fs::read_to_string("/proc/meminfo").ok()?;
    let total_kib = field(&info, "MemTotal:")?;
    let free_kib = field(&info, "MemFree:")?;
    Some(total_kib.saturating_sub(free_kib) * 1024)
}

/// Returns the number after `name`, on the line that begins with that word.
fn field(text: &str, name: &str) -> Option<u64> {
    let line = text.lines().find(|line| line.split_whitespace().next() == Some(name))?;
    line.split_whitespace().nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checks_come_sooner_as_the_limit_nears() {
        let waits = [8 << 30, 500 << 20, 50 << 20, 0].map(|room| time_to_fill(room).as_millis());
        assert_eq!(waits, [100, 50, 10, 10]);
    }

    #[test]
    fn the_count_of_kills_is_read_from_either_version_of_cgroups() {
        assert_eq!(field("oom_kill_disable 0\nunder_oom 0\noom_kill 2\n", "oom_kill"), Some(2));
        assert_eq!(field("low 0\nmax 9\noom 4\noom_kill 3\noom_group_kill 1\n", "oom_kill"), Some(3));
        assert_eq!(field("oom_kill_disable 0\n", "oom_kill"), None);
    }
}
