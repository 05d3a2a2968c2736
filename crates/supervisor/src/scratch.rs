//! The writable folders of the pod, and what the supervisor keeps in them.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::{Mode, OFlags};
use sandboxrun_protocol::volume;

use crate::home_seed::HomeSeed;
use crate::options::Options;

pub const WORK: &str = "/work";
pub const HOME: &str = "/home/sandbox";
const SHARED_MEMORY: &str = "/dev/shm";

static POD: OnceLock<Layout> = OnceLock::new();

/// Where a job's files go. The code can change all of them, so the supervisor trusts none once the code has started.
#[derive(Clone, Debug)]
pub struct Layout {
    pub work: PathBuf,
    /// The folder of the job's input and output files: /work, or the image's WORKDIR if the workspace keeps that.
    pub files: PathBuf,
    pub home: PathBuf,
    pub tmp: PathBuf,
    /// The folders of the image that the workspace keeps.
    pub kept: Vec<PathBuf>,
    pub is_on_volume: bool,
    /// The supervisor's own folder, which is no part of a workspace.
    pub own: PathBuf,
    /// The image's files for `$HOME`, such as a font cache that its library wants to find in a writable folder.
    home_seed: PathBuf,
}

impl Layout {
    pub fn set_pod(options: &Options) {
        POD.get_or_init(|| Self::of(options));
    }

    pub fn of(options: &Options) -> Self {
        let mut layout = Self { kept: options.folders.clone(), ..Self::under(Path::new("/")) };
        let is_kept = |folder: &&PathBuf| {
            layout.workspace_roots().iter().any(|root| folder.starts_with(root)) && !folder.starts_with(&layout.own)
        };
        if let Some(folder) = options.working_dir.as_ref().filter(is_kept) {
            layout.files.clone_from(folder);
        }
        if options.on_volume {
            layout.is_on_volume = true;
            layout.own = volume::OWN_FOLDER.into();
        }
        layout
    }

    pub fn pod() -> Self {
        POD.get_or_init(|| Self::under(Path::new("/"))).clone()
    }

    pub fn under(root: &Path) -> Self {
        Self {
            work: root.join("work"),
            files: root.join("work"),
            home: root.join("home/sandbox"),
            tmp: root.join("tmp"),
            kept: Vec::new(),
            is_on_volume: false,
            own: root.join("tmp/.sandboxrun"),
            home_seed: root.join("usr/share/sandboxrun/home"),
        }
    }

    /// The folders that a snapshot covers.
    pub fn workspace_roots(&self) -> Vec<PathBuf> {
        [&self.home, &self.tmp, &self.work].into_iter().chain(&self.kept).cloned().collect()
    }

    /// Returns whether the code has put a link in place of this folder, or of one above it.
    pub fn is_behind_link(&self, folder: &Path) -> bool {
        let roots = self.workspace_roots();
        folder.ancestors().take_while(|above| !roots.iter().any(|root| root == above)).any(Path::is_symlink)
    }

    /// All the folders that are mounted for the code to write in.
    pub fn writable_folders(&self) -> Vec<PathBuf> {
        let mut folders = self.workspace_roots();
        folders.push(SHARED_MEMORY.into());
        if self.is_on_volume {
            folders.push(self.own.clone());
        }
        folders
    }

    /// A folder in memory that the code cannot remove.
    pub fn scratch_mount(&self) -> &Path {
        if self.is_on_volume { &self.own } else { &self.work }
    }

    /// On a volume, a pod writes its nonce here. No snapshot has this path.
    pub fn nonce(&self) -> PathBuf {
        self.tmp.join(".sandboxrun")
    }

    /// The script lies beside the input files, where `__file__`, `import` and `require` expect them.
    pub fn script(&self, extension: &str) -> PathBuf {
        self.work.join(format!("main.{extension}"))
    }

    /// The script goes here if an input file has its name, or if /work is a workspace's.
    pub fn script_outside_work(&self, script: &Path) -> PathBuf {
        self.own.join("code").join(script.file_name().unwrap_or_default())
    }

    /// This is a file and not a pipe, so that nobody waits for code that does not read it.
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

    pub fn initialize(&self) -> io::Result<()> {
        fs::create_dir_all(&self.own)?;
        File::create(self.stdin())?;
        if self.is_on_volume {
            return Ok(());
        }
        self.seed_home(&self.home).map(drop)
    }

    /// Copies those of the image's files for `$HOME` into `home` that it lacks.
    pub fn seed_home(&self, home: &Path) -> io::Result<HomeSeed> {
        HomeSeed::copy(&self.home_seed, home)
    }

    pub fn tools(&self) -> PathBuf {
        self.own.join("tools")
    }

    /// Where [`Self::seed_home`] puts each file.
    pub fn seeded_files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            let Ok(entries) = fs::read_dir(self.home_seed.join(&folder)) else { continue };
            for entry in entries.flatten() {
                let path = folder.join(entry.file_name());
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push(path);
                } else {
                    files.push(self.home.join(path));
                }
            }
        }
        files
    }
}

/// Opens what the code left behind, without following a link in its place or waiting on a FIFO.
pub fn open_untrusted(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::InvalidInput.into()) }
}

/// Returns one folder on each file system that scratch is made of.
pub fn file_systems() -> io::Result<Vec<&'static str>> {
    let in_memory: &[&str] = if Layout::pod().is_on_volume {
        &[volume::OWN_FOLDER, SHARED_MEMORY]
    } else {
        &[WORK, "/tmp", HOME, SHARED_MEMORY]
    };

    let mut distinct = std::collections::BTreeMap::new();
    for &folder in in_memory {
        // gVisor gives each mount of one volume a device number of its own, so they are matched by their figures.
        let size = rustix::fs::statvfs(folder)?;
        distinct.entry((size.f_blocks, size.f_bfree, size.f_ffree)).or_insert(folder);
    }
    Ok(distinct.into_values().collect())
}

pub fn used_bytes() -> io::Result<u64> {
    let mut used = 0;
    for folder in file_systems()? {
        used += used_bytes_in(folder)?;
    }
    Ok(used)
}

/// The bytes in use on the file system of `folder`.
pub fn used_bytes_in(folder: &str) -> io::Result<u64> {
    let size = rustix::fs::statvfs(folder)?;
    Ok((size.f_blocks - size.f_bfree) * size.f_frsize)
}
