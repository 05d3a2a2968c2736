//! What the code takes over from its image, and what in an image would weaken the sandbox.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, io};

use crate::scratch::{self, Layout};

/// These hold no files of the node's disk.
const PSEUDO_FILE_SYSTEMS: [&str; 9] =
    ["proc", "sysfs", "tmpfs", "devtmpfs", "dev", "devpts", "mqueue", "cgroup", "cgroup2"];
const PSEUDO_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];

struct Inherited {
    variables: BTreeMap<String, String>,
    working_dir: Option<PathBuf>,
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

/// Remembers the image's `ENV` and `WORKDIR`. Call it before the environment is erased.
pub fn inherit() {
    let as_text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok()?))
    };
    let variables = std::env::vars_os().filter_map(as_text).filter(|(name, _)| is_images_own(name)).collect();
    // A container starts in the root folder if its image names no other.
    let working_dir = std::env::current_dir().ok().filter(|folder| folder != Path::new("/"));
    INHERITED.get_or_init(|| Inherited { variables, working_dir });
}

/// The kubelet and the container runtime add the others. Only one home folder is writable, so that stays too.
fn is_images_own(name: &str) -> bool {
    !name.starts_with("KUBERNETES_") && !matches!(name, "HOSTNAME" | "HOME")
}

pub fn variables() -> BTreeMap<String, String> {
    INHERITED.get().map(|inherited| inherited.variables.clone()).unwrap_or_default()
}

pub fn working_dir() -> &'static Path {
    INHERITED.get().and_then(|inherited| inherited.working_dir.as_deref()).unwrap_or(Path::new(scratch::WORK))
}

/// Whether the image's shell is for another architecture than this program.
pub fn is_foreign() -> bool {
    let of_shell = ["/bin/sh", "/usr/bin/bash"].into_iter().find_map(machine_of);
    of_shell.is_some_and(|machine| machine_of("/proc/self/exe").is_some_and(|own| own != machine))
}

/// Returns the field `e_machine` of an ELF file's header.
fn machine_of(program: &str) -> Option<[u8; 2]> {
    let mut header = [0; 20];
    scratch::open_untrusted(&fs::canonicalize(program).ok()?).ok()?.read_exact(&mut header).ok()?;
    header.starts_with(b"\x7fELF").then_some([header[18], header[19]])
}

/// Whether the path or a folder above it is a link. A mount follows that link, and so lies somewhere else.
pub fn is_linked(path: &Path) -> bool {
    path.ancestors().any(Path::is_symlink)
}

pub fn linked_folders() -> Vec<String> {
    let mut folders = Layout::pod().writable_folders();
    folders.extend(PSEUDO_FOLDERS.map(PathBuf::from));
    folders.iter().filter(|folder| is_linked(folder)).map(|folder| folder.to_string_lossy().into()).collect()
}

/// containerd mounts a folder of the node's disk for each `VOLUME` of an image, and no limit bounds it.
pub fn other_mounts() -> io::Result<Vec<String>> {
    let mut expected = Layout::pod().writable_folders();
    expected.push("/".into());
    expected.push(std::env::current_exe()?.with_file_name("closed"));

    let table = fs::read("/proc/self/mounts")?;
    let is_file = |path: &Path| fs::metadata(path).is_ok_and(|found| !found.is_dir());
    let mut found = writable_mounts(&String::from_utf8_lossy(&table));
    found.retain(|point| !expected.contains(point) && !is_file(point));
    // The termination log lies in a folder that cannot be entered.
    found.retain(|point| point.parent() != expected.last().map(PathBuf::as_path));
    Ok(found.iter().take(8).map(|point| point.to_string_lossy().chars().take(128).collect()).collect())
}

fn writable_mounts(table: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for line in table.lines() {
        let [_, point, kind, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
        let point = Path::new(point);
        let is_pseudo =
            PSEUDO_FILE_SYSTEMS.contains(&kind) && PSEUDO_FOLDERS.iter().any(|folder| point.starts_with(folder));
        if !is_pseudo && !options.split(',').any(|option| option == "ro") {
            found.push(point.to_owned());
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_of_the_image_is_found_even_among_the_devices() {
        let table = "overlay / overlay ro,relatime 0 0\nproc /proc proc rw 0 0\ntmpfs /dev tmpfs rw 0 0\n\
                     /dev/vda /dev/data ext4 rw 0 0\ntmpfs /data tmpfs rw 0 0\nnone /work/cache 9p rw,trans=fd 0 0\n";
        assert_eq!(writable_mounts(table), ["/dev/data", "/data", "/work/cache"].map(PathBuf::from));
    }

    #[test]
    fn no_variable_of_kubernetes_counts_as_the_images() {
        for name in ["KUBERNETES_SERVICE_HOST", "KUBERNETES_PORT_443_TCP_ADDR", "HOSTNAME", "HOME"] {
            assert!(!is_images_own(name), "{name}");
        }
        assert!(is_images_own("PATH"));
    }
}
