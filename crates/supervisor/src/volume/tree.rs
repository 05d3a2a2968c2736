//! The files on the volume, by their paths in a snapshot. Code may be changing them, so no call here follows a link.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RawDir, ResolveFlags, statat};
use rustix::io::Errno;

/// An entry as the file system shows it.
#[derive(Clone, Copy, PartialEq)]
pub struct Stat {
    pub kind: FileType,
    pub mode: u16,
    pub modified: (i64, u32),
    /// This is 0 for all but a file.
    pub size: u64,
    /// The bytes that it takes on the disk.
    pub allocated: u64,
    pub names: u64,
    pub owner: u32,
    pub version: Version,
}

/// Code can neither choose an inode nor set a ctime back, so an entry whose version is the same has not changed.
#[derive(Clone, Copy, PartialEq)]
pub struct Version {
    pub inode: u64,
    changed: (i64, u32),
}

impl From<rustix::fs::Stat> for Stat {
    #[allow(clippy::useless_conversion, reason = "the type of a link count differs between architectures")]
    fn from(stat: rustix::fs::Stat) -> Self {
        let kind = FileType::from_raw_mode(stat.st_mode);
        Self {
            kind,
            mode: u16::try_from(stat.st_mode & 0o7777).unwrap_or_default(),
            modified: (stat.st_mtime, stat.st_mtime_nsec.try_into().unwrap_or_default()),
            size: if kind == FileType::RegularFile { stat.st_size.unsigned_abs() } else { 0 },
            allocated: stat.st_blocks.unsigned_abs() * 512,
            names: stat.st_nlink.into(),
            owner: stat.st_uid,
            version: Version {
                inode: stat.st_ino,
                changed: (stat.st_ctime, stat.st_ctime_nsec.try_into().unwrap_or_default()),
            },
        }
    }
}

/// What a walk does after it has visited an entry.
#[derive(PartialEq)]
pub enum Next {
    /// If the entry is a folder, it is listed too.
    Enter,
    Skip,
    Stop,
}

/// Folders whose modes shut the agent out are opened up, and get their modes back when the tree is dropped.
pub struct Tree {
    root: OwnedFd,
    original_modes: BTreeMap<Vec<u8>, u16>,
    /// The folder that was used last, since paths mostly come in order.
    last_folder: Option<(Vec<u8>, OwnedFd)>,
}

const READABLE: u16 = 0o500;
const WRITABLE: u16 = 0o700;

impl Tree {
    pub fn open(root: &Path) -> io::Result<Self> {
        Ok(Self { root: File::open(root)?.into(), original_modes: BTreeMap::new(), last_folder: None })
    }

    /// Visits all that is under `folder`, a folder before its contents. What is removed meanwhile is passed over.
    pub fn walk(&mut self, folder: &[u8], visit: &mut impl FnMut(&[u8], &Stat) -> Next) -> io::Result<()> {
        let mut buffer = vec![MaybeUninit::uninit(); 32 << 10];
        let mut unlisted = vec![folder.to_vec()];
        while let Some(mut path) = unlisted.pop() {
            let folder = self.open_folder(&path, READABLE)?;
            path.push(b'/');
            let name_start = path.len();

            let mut entries = RawDir::new(&folder, &mut buffer);
            while let Some(entry) = entries.next() {
                let entry = entry?;
                let name = entry.file_name();
                if matches!(name.to_bytes(), b"." | b"..") {
                    continue;
                }
                let stat: Stat = match statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) {
                    Err(Errno::NOENT) => continue,
                    found => found?.into(),
                };

                path.truncate(name_start);
                path.extend_from_slice(name.to_bytes());
                match visit(&path, &stat) {
                    Next::Stop => return Ok(()),
                    Next::Enter if stat.kind == FileType::Directory => unlisted.push(path.clone()),
                    Next::Enter | Next::Skip => {}
                }
            }
        }
        Ok(())
    }

    /// A folder that has been opened up shows the mode that it will get back.
    pub fn stat(&mut self, path: &[u8]) -> io::Result<Stat> {
        let (folder, name) = self.parent_of(path)?;
        let stat = Stat::from(statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?);
        Ok(Stat { mode: self.original_modes.get(path).copied().unwrap_or(stat.mode), ..stat })
    }

    /// Unlike [`Self::stat`], this takes a root too.
    pub fn allocated_for_folder(&self, path: &[u8]) -> io::Result<u64> {
        Ok(Stat::from(rustix::fs::fstat(self.resolve(path, OFlags::PATH)?)?).allocated)
    }

    pub fn read_link(&mut self, path: &[u8]) -> io::Result<Vec<u8>> {
        let (folder, name) = self.parent_of(path)?;
        Ok(rustix::fs::readlinkat(folder, name, Vec::new())?.into_bytes())
    }

    /// Opens a file for reading, whatever its mode.
    pub fn open_file(&mut self, path: &[u8]) -> io::Result<File> {
        let (folder, name) = self.parent_of(path)?;
        // This opens nothing yet, so it does not wait on a FIFO that is in the file's place.
        let found = rustix::fs::openat(folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        let stat = Stat::from(rustix::fs::fstat(&found)?);
        if stat.kind != FileType::RegularFile {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        if stat.mode & 0o400 != 0 {
            return File::open(path_of(&found));
        }

        set_mode(&found, 0o400)?;
        let file = File::open(path_of(&found));
        set_mode(&found, stat.mode)?;
        file
    }

    /// Removes the entry and all that is under it. `progress` is called for each.
    pub fn remove(&mut self, path: &[u8], progress: &mut impl FnMut()) -> io::Result<()> {
        let mut entries = vec![(path.to_vec(), self.stat(path)?.kind)];
        if entries[0].1 == FileType::Directory {
            self.walk(path, &mut |path, stat| {
                progress();
                entries.push((path.to_vec(), stat.kind));
                Next::Enter
            })?;
        }

        self.last_folder = None;
        for (path, kind) in entries.iter().rev() {
            progress();
            let (parent, name) = split(path);
            let flags = if *kind == FileType::Directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
            rustix::fs::unlinkat(self.open_folder(parent, WRITABLE)?, name, flags)?;
            self.original_modes.remove(path);
        }
        Ok(())
    }

    /// Removes a folder's extended attributes, among which are its access control lists.
    pub fn clear_attributes(&mut self, path: &[u8]) -> io::Result<()> {
        for name in attributes(self.open_folder(path, READABLE)?)? {
            rustix::fs::fremovexattr(self.open_folder(path, WRITABLE)?, name)?;
        }
        Ok(())
    }

    /// The folder gets this mode when the tree is dropped.
    pub fn set_mode_later(&mut self, path: &[u8], mode: u16) {
        self.original_modes.insert(path.to_vec(), mode);
    }

    fn parent_of<'a>(&mut self, path: &'a [u8]) -> io::Result<(&OwnedFd, &'a [u8])> {
        let (parent, name) = split(path);
        let open = match self.last_folder.take().filter(|(last, _)| last == parent) {
            Some(open) => open,
            None => (parent.to_vec(), self.open_folder(parent, READABLE)?),
        };
        Ok((&self.last_folder.insert(open).1, name))
    }

    fn open_folder(&mut self, path: &[u8], needed: u16) -> io::Result<OwnedFd> {
        if let Ok(folder) = self.resolve(path, OFlags::RDONLY)
            && Stat::from(rustix::fs::fstat(&folder)?).mode & needed == needed
        {
            return Ok(folder);
        }

        let ends = (1..path.len()).filter(|at| path[*at] == b'/');
        let above: Vec<_> =
            if self.resolve(path, OFlags::PATH).err() == Some(Errno::ACCESS) { ends.collect() } else { Vec::new() };
        for end in above {
            self.open_up(&path[..end], READABLE)?;
        }
        self.open_up(path, needed)?;
        Ok(self.resolve(path, OFlags::RDONLY)?)
    }

    fn open_up(&mut self, path: &[u8], needed: u16) -> io::Result<()> {
        let folder = self.resolve(path, OFlags::PATH)?;
        let mode = Stat::from(rustix::fs::fstat(&folder)?).mode;
        if mode & needed != needed {
            self.original_modes.entry(path.to_vec()).or_insert(mode);
            set_mode(&folder, mode | needed)?;
        }
        Ok(())
    }

    fn resolve(&self, folder: &[u8], flags: OFlags) -> rustix::io::Result<OwnedFd> {
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        let relative = folder.strip_prefix(b"/").unwrap_or(folder);
        rustix::fs::openat2(&self.root, relative, flags | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty(), resolve)
    }
}

impl Drop for Tree {
    /// The deepest folders go first. If a mode is not set, the next comparison finds that.
    fn drop(&mut self) {
        for (path, mode) in self.original_modes.iter().rev() {
            if let Ok(folder) = self.resolve(path, OFlags::PATH) {
                let _ = set_mode(&folder, *mode);
            }
        }
    }
}

/// Lists the extended attributes that code can set.
pub fn attributes(file: impl AsFd) -> io::Result<Vec<Vec<u8>>> {
    let length = match rustix::fs::flistxattr_query(&file) {
        Ok(0) | Err(Errno::NOTSUP) => return Ok(Vec::new()),
        other => other?,
    };
    let mut names = vec![0; length];
    rustix::fs::flistxattr(&file, &mut names[..])?;

    let is_codes = |name: &&[u8]| name.starts_with(b"user.") || name.starts_with(b"system.posix_acl_");
    Ok(names.split(|byte| *byte == 0).filter(is_codes).map(<[u8]>::to_vec).collect())
}

/// Returns the folder that `path` is in, and its name there.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    let slash = path.iter().rposition(|byte| *byte == b'/').unwrap_or(0);
    (&path[..slash], path.get(slash + 1..).unwrap_or_default())
}

/// This path leads to the very entry that was opened, whatever has its name by now.
fn path_of(found: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", found.as_raw_fd())
}

fn set_mode(found: &OwnedFd, mode: u16) -> io::Result<()> {
    fs::set_permissions(path_of(found), Permissions::from_mode(mode.into()))
}
