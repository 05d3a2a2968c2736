//! Fixed sentences for the walls that code usually meets. The output only chooses among them.

use super::Collected;
use super::verdict::Verdict;

/// How much of the end of each stream is searched.
const TAIL: u64 = 8 << 10;

const NO_NETWORK: &[&str] = &[
    "Temporary failure in name resolution",
    "Name or service not known",
    "Could not resolve host",
    "Network is unreachable",
    "Failed to establish a new connection",
    "urlopen error",
    "Couldn't connect to server",
    "Could not connect to server",
    "socket: Operation not permitted",
    "/socket.py\", line",
    "EAI_AGAIN",
    "connect EPERM",
];

const HINTS: [(&[&str], &str); 5] = [
    (
        &[
            "No module named",
            "Cannot find module",
            "ERR_MODULE_NOT_FOUND",
            "No matching distribution found",
            "externally-managed-environment",
        ],
        "A module is missing, and code cannot install one. Name it in spec.packages if the policy's catalogue has it, or \
         choose a runtime that has it.",
    ),
    (
        // gVisor looks at a folder's permissions before its mount.
        &["Read-only file system", "EROFS", "Permission denied", "EACCES"],
        "Only /work, /tmp, $HOME and /dev/shm can be written. Write results under /work.",
    ),
    (
        &["No space left on device", "ENOSPC"],
        "Scratch is full. Write less, or raise spec.limits.scratchSize. Under Kata, /dev/shm holds 64 MiB whatever \
         that limit is, so use /tmp.",
    ),
    (
        &[
            "fork: Resource temporarily unavailable",
            "fork: retry",
            "can't start new thread",
            "BlockingIOError: [Errno 11]",
            "Cannot fork",
            "spawn EAGAIN",
        ],
        "The limit on processes and threads is reached. Start fewer, or raise spec.limits.processes.",
    ),
    (
        &["bad interpreter: Permission denied", "failed to map segment from shared object"],
        "This runtime cannot execute files that the code wrote. Give the file to its interpreter, or use a runtime that compiles.",
    ),
];

const OFFLINE: &str = "This run has no network. Pass data in spec.files and ask for packages in spec.packages; to reach a \
                       host, use network.mode Proxy under a policy that allows it.";

pub fn hints(collected: &Collected, verdict: &Verdict) -> Vec<String> {
    let failed = verdict.outcome.reason != sandboxrun_api::Reason::Completed;
    let mut said = String::new();
    // Code that succeeded may print such words as data.
    for capture in std::iter::once(&collected.stderr).chain(failed.then_some(&collected.stdout)) {
        let mut offset = capture.total().saturating_sub(TAIL);
        while let Some((at, bytes)) = capture.read_from(offset, usize::MAX).filter(|(_, bytes)| !bytes.is_empty()) {
            said.push_str(&String::from_utf8_lossy(&bytes));
            offset = at.saturating_add(bytes.len() as u64);
        }
    }
    let offline = verdict.offline.then_some((NO_NETWORK, OFFLINE));
    let met = offline.into_iter().chain(HINTS).filter(|(signs, _)| signs.iter().any(|sign| said.contains(sign)));
    met.map(|(_, hint)| hint.to_owned()).collect()
}
