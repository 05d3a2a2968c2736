//! The writable folders of the pod, and what the supervisor keeps in them.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

pub const WORK: &str = "/work";
pub const HOME: &str = "/home/sandbox";
pub const FOLDERS: [&str; 4] = [WORK, "/tmp", HOME, "/dev/shm"];

/// An image's files for `$HOME`, such as a font cache that its library wants to find in a writable folder.
const HOME_SEED: &str = "/usr/share/sandboxrun/home";

/// Where a job's files go. The code can change all of them, so the supervisor trusts none once it has started.
#[derive(Clone, Debug)]
pub struct Layout {
    pub work: PathBuf,
    pub own: PathBuf,
}

impl Layout {
    pub fn pod() -> Self {
        Self { work: WORK.into(), own: "/tmp/.sandboxrun".into() }
    }

    /// Beside the input files, where `__file__`, `import` and `require` expect them.
    pub fn script(&self, extension: &str) -> PathBuf {
        self.work.join(format!("main.{extension}"))
    }

    /// Where the script goes if an input file has its name.
    pub fn aside(&self, script: &Path) -> PathBuf {
        self.own.join("code").join(script.file_name().unwrap_or_default())
    }

    /// A file rather than a pipe, so that nobody waits for code that does not read it.
    pub fn stdin(&self) -> PathBuf {
        self.own.join("stdin")
    }

    pub fn wheels(&self) -> PathBuf {
        self.own.join("wheels")
    }

    pub fn packages(&self) -> PathBuf {
        self.own.join("packages")
    }

    pub fn glue(&self) -> PathBuf {
        self.own.join("glue")
    }
}

pub fn initialize() -> io::Result<()> {
    let layout = Layout::pod();
    fs::create_dir_all(&layout.own)?;
    File::create(layout.stdin())?;
    seed_home()
}

pub fn seed_home() -> io::Result<()> {
    if Path::new(HOME_SEED).is_dir() { copy_tree(Path::new(HOME_SEED), Path::new(HOME)) } else { Ok(()) }
}

/// Where [`seed_home`] puts each file.
pub fn seeded_files() -> Vec<PathBuf> {
    let (mut files, mut folders) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(Path::new(HOME_SEED).join(&folder)).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(folder.join(entry.file_name()));
            } else {
                files.push(Path::new(HOME).join(&folder).join(entry.file_name()));
            }
        }
    }
    files
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (kind, copy) = (entry.file_type()?, to.join(entry.file_name()));
        if kind.is_dir() {
            copy_tree(&entry.path(), &copy)?;
        } else if kind.is_symlink() {
            std::os::unix::fs::symlink(fs::read_link(entry.path())?, copy)?;
        } else {
            fs::copy(entry.path(), copy)?;
        }
    }
    Ok(())
}

/// Opens what the code left behind, without following a link in its place or waiting on a FIFO.
pub fn open_untrusted(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::InvalidInput.into()) }
}

/// One folder on each file system that scratch is made of.
pub fn file_systems() -> io::Result<Vec<&'static str>> {
    let mut distinct = std::collections::BTreeMap::new();
    for folder in FOLDERS {
        // gVisor gives each mount of one volume a device number of its own, so they are matched by their figures.
        let size = rustix::fs::statvfs(folder)?;
        distinct.entry((size.f_blocks, size.f_bfree, size.f_ffree)).or_insert(folder);
    }
    Ok(distinct.into_values().collect())
}

pub fn used_bytes() -> io::Result<u64> {
    let used = |folder| rustix::fs::statvfs(folder).map(|size| (size.f_blocks - size.f_bfree) * size.f_frsize);
    Ok(file_systems()?.into_iter().map(used).sum::<Result<_, _>>()?)
}
