//! Writes a snapshot, or changes to the loaded one, onto the volume. No code may be running.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use sandboxrun_protocol::{EntryChange, Frame, RawPath, Request};

use super::channel::Peer;
use super::index::{Entry, Index};
use super::tree::{Next, split};
use super::{Agent, check};
use crate::workspace::{DIGEST_BYTES, Digest, Unpacker, as_path};

impl Agent {
    /// Takes frames up to `Loaded`. The outer error is the stream's, and the inner one the volume's.
    pub(super) fn load(&mut self, from: Option<&String>, peer: &mut impl Peer) -> io::Result<io::Result<()>> {
        self.scanned = None;
        let loaded = self.snapshot.take();
        let mut written = match from {
            None => self.empty(peer),
            Some(_) if from == loaded.as_ref() => Ok(()),
            Some(_) => Err(io::Error::other("that snapshot is not the one that is loaded")),
        };

        let mut writer = Writer {
            base: &self.base,
            unpacker: Unpacker::new(&self.layout),
            index: &mut self.index,
            file: None,
            first_names: HashMap::new(),
        };
        // After a failure the rest is discarded, so that the answer comes when the controller waits for it.
        let snapshot = loop {
            match peer.receive()? {
                Frame::Message(Request::Change(change)) => written = written.and_then(|()| writer.apply(change)),
                Frame::Data(chunk) => written = written.and_then(|()| writer.write(&chunk)),
                Frame::Message(Request::Loaded(snapshot)) => break snapshot,
                _ => written = Err(io::ErrorKind::InvalidData.into()),
            }
        };

        let written = written.and_then(|()| writer.finish()).and_then(|()| self.note_versions(peer));
        self.snapshot = written.is_ok().then_some(snapshot);
        Ok(written)
    }

    fn empty(&mut self, peer: &mut impl Peer) -> io::Result<()> {
        self.index = Index::default();
        let mut tree = self.tree()?;
        let mut entries = Vec::new();
        for root in &self.roots {
            tree.walk(root, &mut |path, _| {
                entries.push(path.to_vec());
                Next::Skip
            })?;
        }
        entries.iter().try_for_each(|path| tree.remove(path, &mut || peer.keep_alive()))
    }

    /// What the agent has just written is right, so it is not read again.
    fn note_versions(&mut self, peer: &mut impl Peer) -> io::Result<()> {
        let mut tree = self.tree()?;
        for (path, entry) in self.index.0.iter_mut().filter(|(_, entry)| entry.was_found) {
            peer.keep_alive();
            entry.was_found = false;
            entry.verified = Some(tree.stat(path)?.version);
        }
        check::wait_for_tick(&self.clock)
    }
}

/// Applies each change to both the volume and the index, where it marks what it wrote as found.
struct Writer<'a> {
    base: &'a Path,
    unpacker: Unpacker<'a>,
    index: &'a mut Index,
    /// The file whose chunks are arriving, with their hashes so far.
    file: Option<(Vec<u8>, Vec<Digest>)>,
    /// Only the first name of a file comes with its chunks.
    first_names: HashMap<u64, Vec<u8>>,
}

impl Writer<'_> {
    fn apply(&mut self, change: EntryChange) -> io::Result<()> {
        self.close_file();
        let (EntryChange::Remove(RawPath(path)) | EntryChange::Put(RawPath(path), _)) = &change;
        self.put_folders_above(path)?;
        self.put(change)
    }

    /// The unpacker writes only in folders that it has put, and it gives those their modes and times back at the end.
    fn put_folders_above(&mut self, path: &[u8]) -> io::Result<()> {
        let mut missing = Vec::new();
        let mut folder = split(path).0;
        while !self.unpacker.is_writable(&self.on_disk(folder)) {
            let entry = self.index.0.get(folder).filter(|entry| entry.is_folder()).ok_or(io::ErrorKind::InvalidData)?;
            missing.push(EntryChange::Put(RawPath(folder.to_vec()), entry.node.clone()));
            folder = split(folder).0;
        }
        missing.into_iter().rev().try_for_each(|change| self.put(change))
    }

    fn put(&mut self, change: EntryChange) -> io::Result<()> {
        let (path, node) = match change {
            EntryChange::Remove(path) => (path.0, None),
            EntryChange::Put(path, node) => (path.0, Some(node)),
        };
        let on_disk = RawPath(self.on_disk(&path).into_os_string().into_encoded_bytes());
        let Some(node) = node else {
            self.index.apply((path, None));
            return self.unpacker.apply(EntryChange::Remove(on_disk));
        };
        self.unpacker.apply(EntryChange::Put(on_disk, node.clone()))?;

        let mut entry = Entry { was_found: true, ..Entry::new(node, Vec::new()) };
        let first_name = entry.link().map(|link| &*self.first_names.entry(link).or_insert_with(|| path.clone()));
        match first_name.filter(|first| **first != path).and_then(|first| self.index.0.get(first)) {
            Some(first) => entry.chunks.clone_from(&first.chunks),
            None if entry.is_folder() => {}
            None => self.file = Some((path.clone(), Vec::new())),
        }
        self.index.apply((path, Some(entry)));
        Ok(())
    }

    fn write(&mut self, chunk: &[u8]) -> io::Result<()> {
        let (digest, bytes) = chunk.split_first_chunk::<DIGEST_BYTES>().ok_or(io::ErrorKind::InvalidData)?;
        self.file.as_mut().ok_or(io::ErrorKind::InvalidData)?.1.push(*digest);
        self.unpacker.write(bytes)
    }

    fn close_file(&mut self) {
        if let Some((path, chunks)) = self.file.take()
            && let Some(entry) = self.index.0.get_mut(&path)
        {
            entry.chunks = chunks.into();
        }
    }

    fn finish(mut self) -> io::Result<()> {
        self.close_file();
        self.unpacker.finish()
    }

    fn on_disk(&self, path: &[u8]) -> PathBuf {
        self.base.join(as_path(path.strip_prefix(b"/").unwrap_or(path)))
    }
}
