//! Knows when the code has run out of memory, which its exit status cannot tell from a `kill -9`.

use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::scratch;

/// Each has a line `oom_kill N`: the first on cgroup v2, the second on v1.
const COUNTERS: [&str; 2] = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];
const GVISOR_ONLY: &str = "/proc/sentry-meminfo";

pub enum Watch {
    /// The kernel kills a process, and counts it.
    Kills { counter: &'static str, before: u64 },
    /// gVisor dies whole at the limit, so the supervisor has to act short of it.
    Level { ceiling: u64, file_systems: Vec<&'static str> },
    /// The container's status is left to tell.
    Blind,
}

impl Watch {
    pub fn start(limit: u64) -> Self {
        if let Some(watch) =
            COUNTERS.into_iter().find_map(|counter| Some(Self::Kills { counter, before: kills(counter)? }))
        {
            return watch;
        }
        // Any other kernel may be the node's, whose figures say nothing about this pod.
        if Path::new(GVISOR_ONLY).exists() && limit > 0 {
            let mut file_systems = scratch::file_systems().unwrap_or_default();
            // A tmpfs of gVisor's own is in its figures already. The node's, which it sees as 9p, is not.
            file_systems.retain(|folder| rustix::fs::statfs(*folder).is_ok_and(|fs| fs.f_type != libc::TMPFS_MAGIC));
            return Self::Level { ceiling: limit / 10 * 9, file_systems };
        }
        Self::Blind
    }

    /// How often to ask [`Self::is_exhausted`].
    pub fn interval(&self) -> Duration {
        Duration::from_millis(if matches!(self, Self::Level { .. }) { 10 } else { 100 })
    }

    pub fn is_exhausted(&self) -> bool {
        match self {
            Self::Kills { counter, before } => kills(counter).is_some_and(|now| now > *before),
            Self::Level { ceiling, file_systems } => {
                let sizes = file_systems.iter().filter_map(|folder| rustix::fs::statvfs(*folder).ok());
                let in_scratch: u64 = sizes.map(|size| (size.f_blocks - size.f_bfree) * size.f_frsize).sum();
                kernel_use().is_some_and(|used| used + in_scratch > *ceiling)
            }
            Self::Blind => false,
        }
    }
}

fn kills(counter: &str) -> Option<u64> {
    field(&fs::read_to_string(counter).ok()?, "oom_kill")
}

fn kernel_use() -> Option<u64> {
    let info = fs::read_to_string("/proc/meminfo").ok()?;
    Some(field(&info, "MemTotal:")?.saturating_sub(field(&info, "MemFree:")?) * 1024)
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_of_kills_is_read_from_either_version_of_cgroups() {
        assert_eq!(field("oom_kill_disable 0\nunder_oom 0\noom_kill 2\n", "oom_kill"), Some(2));
        assert_eq!(field("low 0\nmax 9\noom 4\noom_kill 3\noom_group_kill 1\n", "oom_kill"), Some(3));
        assert_eq!(field("oom_kill_disable 0\n", "oom_kill"), None);
    }
}
