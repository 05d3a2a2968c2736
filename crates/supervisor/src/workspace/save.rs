//! Turns the changes into frames, from the start for each relay.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;

use rustix::fs::FileType;
use sandboxrun_protocol::{CHUNK, EntryChange, Excess, Frame, Node, NodeKind, NotSaved, RawPath, Report};
use sha2::{Digest as _, Sha256};

use super::{Changes, Digest, as_path};
use crate::scratch;

#[derive(Default)]
pub struct Saving {
    /// How many removals and then entries were sent.
    done: usize,
    /// The file being sent, and how many of its bytes are still owed.
    file: Option<(File, u64)>,
    sent: HashSet<Digest>,
    is_over: bool,
}

impl Saving {
    pub fn next_frame(&mut self, changes: &Changes) -> Option<Frame<Report>> {
        if self.is_over {
            return None;
        }
        let next = if changes.not_saved.is_some() { Ok(None) } else { self.next_change(changes) };
        let not_saved = match next {
            Ok(Some(frame)) => return Some(frame),
            Ok(None) => changes.not_saved.clone(),
            Err(_) => Some(NotSaved { cause: Excess::Unreadable, largest: Vec::new() }),
        };
        self.is_over = true;
        Some(Frame::Message(Report::Saved(not_saved)))
    }

    fn next_change(&mut self, changes: &Changes) -> io::Result<Option<Frame<Report>>> {
        if let Some((file, owed @ 1..)) = &mut self.file {
            let length = usize::try_from(*owed).unwrap_or(CHUNK).min(CHUNK);
            let mut chunk = vec![0; 32 + length];
            file.read_exact(&mut chunk[32..])?;
            *owed -= length as u64;
            let digest: Digest = Sha256::digest(&chunk[32..]).into();
            chunk[..32].copy_from_slice(&digest);
            let is_new = !changes.known_chunks.contains(&digest) && self.sent.insert(digest);
            return Ok(Some(Frame::Data(if is_new { chunk } else { digest.into() })));
        }
        let at = self.done;
        self.done += 1;
        if let Some(path) = changes.removed.get(at) {
            return Ok(Some(Frame::Message(Report::Change(EntryChange::Remove(RawPath(path.clone()))))));
        }
        let Some((found, link)) = changes.touched.get(at - changes.removed.len()) else { return Ok(None) };
        let (path, (_, size, (seconds, nanoseconds))) = (as_path(&found.path), found.stamp.written);
        let kind = match FileType::from_raw_mode(found.stamp.mode) {
            FileType::Directory => NodeKind::Folder,
            FileType::Symlink => NodeKind::Symlink(RawPath(fs::read_link(path)?.into_os_string().into_vec())),
            _ => {
                self.file = Some((scratch::open_untrusted(path)?, size));
                NodeKind::File { size, link: *link }
            }
        };
        let mode = u16::try_from(found.stamp.mode & 0o7777).unwrap_or_default();
        let node = Node { kind, mode, modified: (seconds, nanoseconds.try_into().unwrap_or_default()) };
        Ok(Some(Frame::Message(Report::Change(EntryChange::Put(RawPath(found.path.clone()), node)))))
    }
}
