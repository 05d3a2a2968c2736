//! Looks at the pod from inside. A check that cannot be made counts as failed, and never stops the supervisor.

use std::fs;
use std::io;
use std::path::Path;

use rustix::fs::StatVfsMountFlags;
use rustix::process::{getegid, geteuid, getgid, getgroups, getuid};
use sandboxrun_protocol::Facts;

use crate::{confine, image, scratch};

/// Kubernetes, identity webhooks, secret injectors and careless mounts put credentials at these paths.
const CREDENTIALS: [&str; 8] = [
    "/var/run/secrets",
    "/run/secrets",
    "/vault/secrets",
    "/mnt/secrets-store",
    "/var/run/docker.sock",
    "/run/containerd/containerd.sock",
    "/run/crio/crio.sock",
    "/run/spire/sockets",
];

/// A larger size counts as no bound, because an unbounded tmpfs under gVisor claims exabytes.
const LARGEST_BOUND: u64 = 1 << 50;

pub fn gather() -> Facts {
    let mut problems = Vec::new();
    let credentials = || CREDENTIALS.into_iter().filter(|path| holds_a_file(Path::new(path), 4));
    Facts {
        boot_id: or_note(&mut problems, "boot id", boot_id()),
        non_root: or_note(&mut problems, "groups", non_root()),
        no_capabilities: or_note(&mut problems, "capabilities", no_capabilities()),
        no_new_privileges: or_note(&mut problems, "privileges", rustix::thread::no_new_privs().map_err(Into::into)),
        read_only_root: or_note(&mut problems, "root file system", read_only_root()),
        user_namespace: or_note(&mut problems, "user namespace", user_namespace()),
        seccomp: or_note(&mut problems, "seccomp", confine::proof::seccomp_holds()),
        landlock: or_note(&mut problems, "Landlock", confine::proof::landlock_holds()),
        scratch_bytes: or_note(&mut problems, "scratch", scratch_bytes()),
        credentials: credentials().map(Into::into).collect(),
        mounted_credentials: credentials().filter(|path| is_mounted(Path::new(path))).map(Into::into).collect(),
        linked_folders: image::linked_folders(),
        other_mounts: image::other_mounts().unwrap_or_else(|error| vec![format!("(unknown: {error})")]),
        is_foreign_image: image::is_foreign(),
        working_dir: image::working_dir().to_string_lossy().into(),
        problems,
    }
}

/// A check that failed gives the default, which means that its control does not hold, and adds to `problems`.
fn or_note<T: Default>(problems: &mut Vec<String>, check: &str, finding: io::Result<T>) -> T {
    finding.unwrap_or_else(|error| {
        problems.push(format!("{check}: {error}"));
        T::default()
    })
}

fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().into())
}

fn non_root() -> io::Result<bool> {
    let mut groups = getgroups()?.into_iter().chain([getgid(), getegid()]);
    Ok(!getuid().is_root() && !geteuid().is_root() && !groups.any(rustix::process::Gid::is_root))
}

fn no_capabilities() -> io::Result<bool> {
    let sets = rustix::thread::capabilities(None)?;
    Ok((sets.effective | sets.permitted | sets.inheritable).is_empty())
}

fn read_only_root() -> io::Result<bool> {
    // gVisor leaves the flag out of `statfs`, but shows it in the table of mounts.
    let mounts = fs::read_to_string("/proc/self/mounts")?;
    // Of several mounts at one path, the last one is in force.
    let root = mounts.lines().rfind(|line| line.split(' ').nth(1) == Some("/"));
    let options = root.and_then(|line| line.split(' ').nth(3)).unwrap_or_default();

    let listed = options.split(',').any(|option| option == "ro");
    Ok(listed || rustix::fs::statvfs("/")?.f_flag.contains(StatVfsMountFlags::RDONLY))
}

fn user_namespace() -> io::Result<bool> {
    let map = fs::read_to_string("/proc/self/uid_map")?;
    let is_shifted = |range: &str| {
        let mut ids = range.split_whitespace();
        let inside = ids.next();
        let outside = ids.next();
        inside != outside
    };
    Ok(!map.is_empty() && map.lines().all(is_shifted))
}

fn scratch_bytes() -> io::Result<Option<u64>> {
    let bound = |folder| {
        let size = rustix::fs::statvfs(folder).ok()?;
        size.f_blocks.checked_mul(size.f_frsize).filter(|bytes| (1..LARGEST_BOUND).contains(bytes))
    };
    Ok(scratch::file_systems()?.into_iter().map(bound).sum())
}

/// Whether something is mounted at or below `path`.
fn is_mounted(path: &Path) -> bool {
    let Ok(path) = path.canonicalize() else { return false };
    let Ok(mounts) = fs::read_to_string("/proc/self/mounts") else { return false };

    let mut mount_points = mounts.lines().filter_map(|line| line.split(' ').nth(1));
    mount_points.any(|point| Path::new(point).starts_with(&path))
}

/// Empty folders do not count: some images and runtimes leave them there.
fn holds_a_file(path: &Path, depth: u8) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => depth == 0 || entries.flatten().any(|entry| holds_a_file(&entry.path(), depth - 1)),
        Err(_) => path.exists(),
    }
}
