//! `supervisor unpack`: writes a snapshot's changes, which come as frames on standard input.
//!
//! A snapshot is hostile, so this is a process of its own, confined as the code is. It writes only in a folder that the
//! same stream has made, and so never through a link.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};
use sandboxrun_protocol::{Decoder, EntryChange, Frame, Node, NodeKind, Request};

use super::{ROOTS, as_path};
use crate::scratch::{self, Layout};

#[derive(Default)]
struct Unpacker {
    open_folders: HashSet<PathBuf>,
    /// They get their modes and times last, the deepest first.
    folders: Vec<(PathBuf, Node)>,
    first_names: HashMap<u64, PathBuf>,
    /// The file that is being written, and how much of it has come.
    file: Option<(File, Node, u64)>,
}

pub fn unpack() -> io::Result<()> {
    let (mut decoder, mut buffer, mut unpacker) = (Decoder::default(), vec![0; 1 << 20], Unpacker::default());
    unpacker.open_folders.extend(ROOTS.map(PathBuf::from));
    loop {
        match io::stdin().read(&mut buffer)? {
            0 => return unpacker.finish(),
            length => decoder.feed(&buffer[..length]),
        }
        while let Some(frame) = decoder.next_frame().map_err(io::Error::other)? {
            match frame {
                Frame::Message(Request::Load { .. }) => empty_scratch()?,
                Frame::Message(Request::Change(change)) => unpacker.apply(change)?,
                Frame::Data(chunk) => unpacker.write(chunk.get(32..).unwrap_or_default())?,
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }
}

impl Unpacker {
    fn apply(&mut self, change: EntryChange) -> io::Result<()> {
        self.close()?;
        let (EntryChange::Remove(path) | EntryChange::Put(path, _)) = &change;
        let path = as_path(&path.0).to_owned();
        let is_inside =
            path.file_name().is_some() && path.parent().is_some_and(|above| self.open_folders.contains(above));
        if !is_inside || self.open_folders.contains(&path) || path == Layout::pod().own {
            return Err(io::Error::other("a path lies outside the workspace"));
        }
        let EntryChange::Put(_, node) = change else { return remove(&path) };
        match &node.kind {
            NodeKind::Folder => {
                if !fs::symlink_metadata(&path).is_ok_and(|found| found.is_dir()) {
                    replacing(&path, || fs::create_dir(&path))?;
                }
                fs::set_permissions(&path, Permissions::from_mode(0o700))?;
                self.open_folders.insert(path.clone());
                self.folders.push((path, node));
            }
            NodeKind::Symlink(target) => {
                replacing(&path, || symlink(as_path(&target.0), &path))?;
                utimensat(CWD, &path, &times(&node), AtFlags::SYMLINK_NOFOLLOW)?;
            }
            NodeKind::File { link, .. } => {
                if let Some(first) = link.and_then(|link| self.first_names.get(&link)) {
                    return replacing(&path, || fs::hard_link(first, &path));
                }
                self.first_names.extend(link.map(|link| (link, path.clone())));
                self.file = Some((replacing(&path, || File::create_new(&path))?, node, 0));
            }
        }
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (file, .., offset) = self.file.as_mut().ok_or(io::ErrorKind::InvalidData)?;
        // Zeros are left as holes, which take no memory.
        if bytes.iter().all(|byte| *byte == 0) {
            file.set_len(*offset + bytes.len() as u64)?;
        } else {
            file.write_all_at(bytes, *offset)?;
        }
        *offset += bytes.len() as u64;
        Ok(())
    }

    fn close(&mut self) -> io::Result<()> {
        let Some((file, node, _)) = self.file.take() else { return Ok(()) };
        file.set_permissions(Permissions::from_mode(node.mode.into()))?;
        Ok(rustix::fs::futimens(&file, &times(&node))?)
    }

    fn finish(mut self) -> io::Result<()> {
        self.close()?;
        self.folders.iter().rev().try_for_each(|(path, node)| {
            utimensat(CWD, path, &times(node), AtFlags::SYMLINK_NOFOLLOW)?;
            fs::set_permissions(path, Permissions::from_mode(node.mode.into()))
        })
    }
}

/// With the time of access no later than that of modification, the kernel updates it at the first read.
fn times(node: &Node) -> Timestamps {
    let time = Timespec { tv_sec: node.modified.0, tv_nsec: node.modified.1.into() };
    Timestamps { last_access: time, last_modification: time }
}

fn replacing<T>(path: &Path, create: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match create() {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => remove(path).and_then(|()| create()),
        created => created,
    }
}

/// With all that is under it, whatever the folders' modes.
fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => {}
        Ok(_) => return fs::remove_file(path),
        Err(_) => return Ok(()),
    }
    let mut folders = vec![path.to_owned()];
    while let Some(folder) = folders.pop() {
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        let entries = fs::read_dir(folder)?.flatten();
        folders.extend(
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
        );
    }
    fs::remove_dir_all(path)
}

fn empty_scratch() -> io::Result<()> {
    for root in ROOTS {
        let paths = fs::read_dir(root)?.flatten().map(|entry| entry.path());
        paths.filter(|path| *path != Layout::pod().own).try_for_each(|path| remove(&path))?;
    }
    scratch::seed_home()
}
