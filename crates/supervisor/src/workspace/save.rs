//! Turns the changes into frames. Each relay that attaches gets them from the start.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;

use rustix::fs::FileType;
use sandboxrun_protocol::{CHUNK, EntryChange, Frame, Node, NodeKind, NotSaved, RawPath, Report};
use sha2::{Digest as _, Sha256};

use super::changes::{Changes, TouchedEntry, unreadable};
use super::entry::{DIGEST_BYTES, Digest, as_path};
use crate::scratch;

/// How far one relay has got in the changes.
#[derive(Default)]
pub struct Saving {
    removals_sent: usize,
    entries_sent: usize,
    /// The file that is being sent, and how many of its bytes are left.
    file: Option<(File, u64)>,
    chunks_sent: HashSet<Digest>,
    is_over: bool,
}

impl Saving {
    /// The last frame is always [`Report::Saved`].
    pub fn next_frame(&mut self, changes: &Changes) -> Option<Frame<Report>> {
        if self.is_over {
            return None;
        }
        if changes.not_saved.is_some() {
            return Some(self.end(changes.not_saved.clone()));
        }

        Some(match self.next_change(changes) {
            Ok(Some(frame)) => frame,
            Ok(None) => self.end(None),
            // Only an entry that has been begun can fail.
            Err(_) => self.end(Some(unreadable(as_path(&changes.touched[self.entries_sent - 1].found.path)))),
        })
    }

    fn end(&mut self, not_saved: Option<NotSaved>) -> Frame<Report> {
        self.is_over = true;
        Frame::Message(Report::Saved(not_saved))
    }

    fn next_change(&mut self, changes: &Changes) -> io::Result<Option<Frame<Report>>> {
        if let Some(chunk) = self.next_chunk(&changes.known_chunks)? {
            return Ok(Some(Frame::Data(chunk)));
        }

        let change = if let Some(path) = changes.removed.get(self.removals_sent) {
            self.removals_sent += 1;
            EntryChange::Remove(RawPath(path.clone()))
        } else if let Some(entry) = changes.touched.get(self.entries_sent) {
            self.entries_sent += 1;
            self.begin_entry(entry)?
        } else {
            return Ok(None);
        };
        Ok(Some(Frame::Message(Report::Change(change))))
    }

    /// Returns a chunk's digest, followed by its bytes unless the controller has them.
    fn next_chunk(&mut self, known_chunks: &HashSet<Digest>) -> io::Result<Option<Vec<u8>>> {
        let Some((file, bytes_left @ 1..)) = &mut self.file else { return Ok(None) };

        let length = usize::try_from(*bytes_left).unwrap_or(CHUNK).min(CHUNK);
        let mut chunk = vec![0; DIGEST_BYTES + length];
        file.read_exact(&mut chunk[DIGEST_BYTES..])?;
        *bytes_left -= length as u64;

        let digest: Digest = Sha256::digest(&chunk[DIGEST_BYTES..]).into();
        chunk[..DIGEST_BYTES].copy_from_slice(&digest);

        let is_new = !known_chunks.contains(&digest) && self.chunks_sent.insert(digest);
        Ok(Some(if is_new { chunk } else { digest.into() }))
    }

    fn begin_entry(&mut self, TouchedEntry { found, link }: &TouchedEntry) -> io::Result<EntryChange> {
        let path = as_path(&found.path);
        let kind = match found.state.file_type() {
            FileType::Directory => NodeKind::Folder,
            FileType::Symlink => NodeKind::Symlink(RawPath(fs::read_link(path)?.into_os_string().into_vec())),
            _ => {
                let size = found.state.version.size;
                self.file = Some((scratch::open_untrusted(path)?, size));
                NodeKind::File { size, link: *link }
            }
        };

        let mode = u16::try_from(found.state.mode & 0o7777).unwrap_or_default();
        let (seconds, nanoseconds) = found.state.version.modified;
        let node = Node { kind, mode, modified: (seconds, nanoseconds.try_into().unwrap_or_default()) };
        Ok(EntryChange::Put(RawPath(found.path.clone()), node))
    }
}
