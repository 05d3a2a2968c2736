//! `supervisor unpack` writes a snapshot's changes, which come as frames on its standard input.
//!
//! A snapshot is hostile, so this is a process of its own, confined as the code is. It writes only directly in a root, or
//! in a folder that the same stream has put and can no longer replace. So it never follows a link, not even one that
//! stays inside the workspace, and it needs no `openat2`, which gVisor lacks.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};
use sandboxrun_protocol::{Decoder, EntryChange, Frame, Node, NodeKind, Request};

use super::entry::{DIGEST_BYTES, as_path};
use crate::scratch::Layout;

pub fn unpack() -> io::Result<()> {
    unpack_from(io::stdin(), &Layout::pod())
}

pub(super) fn unpack_from(mut input: impl Read, layout: &Layout) -> io::Result<()> {
    let mut unpacker = Unpacker::new(layout);
    let mut decoder = Decoder::default();
    let mut buffer = vec![0; 1 << 20];

    loop {
        match input.read(&mut buffer)? {
            0 => return unpacker.finish(),
            length => decoder.feed(&buffer[..length]),
        }

        while let Some(frame) = decoder.next_frame().map_err(io::Error::other)? {
            match frame {
                Frame::Message(Request::Load { .. }) => empty_scratch(layout)?,
                Frame::Message(Request::Change(change)) => unpacker.apply(change)?,
                Frame::Data(chunk) => unpacker.write(chunk.get(DIGEST_BYTES..).unwrap_or_default())?,
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }
}

pub struct Unpacker<'a> {
    layout: &'a Layout,
    /// The roots, and the folders that this stream has put. Each is known to be no link.
    writable_folders: HashSet<PathBuf>,
    /// Folders get their modes and times last, because a mode may forbid writing and each write changes the time.
    unfinished_folders: Vec<(PathBuf, Node)>,
    /// The first name of each file that has several, by its `link`.
    first_names: HashMap<u64, PathBuf>,
    open_file: Option<OpenFile>,
}

struct OpenFile {
    file: File,
    node: Node,
    written: u64,
}

impl<'a> Unpacker<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        Self {
            layout,
            writable_folders: layout.workspace_roots().into_iter().collect(),
            unfinished_folders: Vec::new(),
            first_names: HashMap::new(),
            open_file: None,
        }
    }

    /// Whether entries may be put in this folder.
    pub fn is_writable(&self, folder: &Path) -> bool {
        self.writable_folders.contains(folder)
    }

    pub fn apply(&mut self, change: EntryChange) -> io::Result<()> {
        self.close_file()?;

        let (EntryChange::Remove(path) | EntryChange::Put(path, _)) = &change;
        let path = as_path(&path.0).to_owned();
        if !self.may_change(&path) {
            return Err(io::Error::other("a path lies outside the workspace"));
        }

        let EntryChange::Put(_, node) = change else { return remove_tree(&path) };
        match &node.kind {
            NodeKind::Folder => self.put_folder(path, node),
            NodeKind::Symlink(target) => {
                create_or_replace(&path, || symlink(as_path(&target.0), &path))?;
                set_times(&path, &node)
            }
            &NodeKind::File { link, .. } => self.put_file(path, node, link),
        }
    }

    fn may_change(&self, path: &Path) -> bool {
        // `Path` treats `link/` and `link/.` as `link`, but for those the kernel follows the link.
        let normalized: PathBuf = path.components().collect();
        let ends_in_a_name = normalized.as_os_str() == path.as_os_str() && path.file_name().is_some();
        let is_in_writable_folder = path.parent().is_some_and(|parent| self.writable_folders.contains(parent));

        // If a writable folder could be replaced by a link, the next write would follow it.
        let is_protected = self.writable_folders.contains(path) || path == self.layout.own;
        ends_in_a_name && is_in_writable_folder && !is_protected
    }

    fn put_folder(&mut self, path: PathBuf, node: Node) -> io::Result<()> {
        let is_folder_already = fs::symlink_metadata(&path).is_ok_and(|found| found.is_dir());
        if !is_folder_already {
            create_or_replace(&path, || fs::create_dir(&path))?;
        }
        fs::set_permissions(&path, Permissions::from_mode(0o700))?;

        self.writable_folders.insert(path.clone());
        self.unfinished_folders.push((path, node));
        Ok(())
    }

    fn put_file(&mut self, path: PathBuf, node: Node, link: Option<u64>) -> io::Result<()> {
        if let Some(first_name) = link.and_then(|link| self.first_names.get(&link)) {
            return create_or_replace(&path, || fs::hard_link(first_name, &path));
        }

        // `create_new` refuses a link that is in the file's place, where a plain `create` would follow it.
        let file = create_or_replace(&path, || File::create_new(&path))?;
        self.open_file = Some(OpenFile { file, node, written: 0 });
        if let Some(link) = link {
            self.first_names.insert(link, path);
        }
        Ok(())
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let open = self.open_file.as_mut().ok_or(io::ErrorKind::InvalidData)?;
        let end = open.written + bytes.len() as u64;

        // Zeros are left as holes, which take no memory.
        if bytes.iter().all(|byte| *byte == 0) {
            open.file.set_len(end)?;
        } else {
            open.file.write_all_at(bytes, open.written)?;
        }
        open.written = end;
        Ok(())
    }

    fn close_file(&mut self) -> io::Result<()> {
        let Some(OpenFile { file, node, .. }) = self.open_file.take() else { return Ok(()) };
        file.set_permissions(Permissions::from_mode(node.mode.into()))?;
        Ok(rustix::fs::futimens(&file, &times(&node))?)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.close_file()?;

        // The deepest folders go first, because the mode of a folder above could lock them away.
        for (path, node) in self.unfinished_folders.iter().rev() {
            set_times(path, node)?;
            fs::set_permissions(path, Permissions::from_mode(node.mode.into()))?;
        }
        Ok(())
    }
}

fn set_times(path: &Path, node: &Node) -> io::Result<()> {
    Ok(utimensat(CWD, path, &times(node), AtFlags::SYMLINK_NOFOLLOW)?)
}

/// The atime is no later than the mtime, so that the kernel updates it at the first read even under `relatime`.
fn times(node: &Node) -> Timestamps {
    let (seconds, nanoseconds) = node.modified;
    let time = Timespec { tv_sec: seconds, tv_nsec: nanoseconds.into() };
    Timestamps { last_access: time, last_modification: time }
}

fn create_or_replace<T>(path: &Path, create: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match create() {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            remove_tree(path)?;
            create()
        }
        created => created,
    }
}

/// Removes `path` and all that is under it, whatever the folders' modes.
fn remove_tree(path: &Path) -> io::Result<()> {
    let Ok(found) = fs::symlink_metadata(path) else { return Ok(()) };
    if !found.is_dir() {
        return fs::remove_file(path);
    }

    let mut folders = vec![path.to_owned()];
    while let Some(folder) = folders.pop() {
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        for entry in fs::read_dir(folder)?.flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(entry.path());
            }
        }
    }
    fs::remove_dir_all(path)
}

/// Returns scratch to the state of a new pod.
fn empty_scratch(layout: &Layout) -> io::Result<()> {
    for root in layout.workspace_roots() {
        for entry in fs::read_dir(root)?.flatten() {
            if entry.path() != layout.own {
                remove_tree(&entry.path())?;
            }
        }
    }
    layout.seed_home(&layout.home).map(drop)
}
