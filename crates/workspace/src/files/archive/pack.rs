//! Streams entries of a snapshot as an archive.

use std::collections::HashMap;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use sandboxrun_storage::Content;

use super::member::{ArchivedFile, END, Member, padding};
use crate::files::content::ChunkStream;
use crate::files::error::FileError;
use crate::snapshot::{CHUNK, Entry, Kind, Malformed, SnapshotError, Store};

/// `entries` must be under `folder`, and sorted.
pub fn pack<'a>(
    store: &Store,
    entries: impl Iterator<Item = (&'a [u8], &'a Entry)>,
    folder: &[u8],
) -> Content<FileError> {
    let mut first_links = HashMap::new();
    let mut members = Vec::new();
    let mut chunks = Vec::new();
    for (path, entry) in entries {
        let path = &path[folder.len() + 1..];
        let first_path = entry.link().map_or(path, |link| *first_links.entry(link).or_insert(path));
        let kind = match &entry.kind {
            Kind::Folder => Kind::Folder,
            Kind::Symlink(target) => Kind::Symlink(target.clone()),
            Kind::File(_) if first_path != path => Kind::File(ArchivedFile::HardLink(first_path.to_vec())),
            Kind::File(file) => {
                chunks.extend(&file.chunks);
                Kind::File(ArchivedFile::Content(entry.size()))
            }
        };
        members.push(Member { path: path.to_vec(), entry: Entry { mode: entry.mode, modified: entry.modified, kind } });
    }

    let encoder = Encoder { members: members.into_iter(), chunks: store.read(chunks), content_left: 0, padding: &[] };
    let pieces = stream::try_unfold(encoder, Encoder::next_piece);
    pieces.chain(stream::iter([Ok(Bytes::from_static(&END))])).boxed()
}

struct Encoder {
    members: std::vec::IntoIter<Member>,
    chunks: ChunkStream,
    /// The bytes of the current member's content that are still to be written.
    content_left: u64,
    /// The zeros that follow that content.
    padding: &'static [u8],
}

impl Encoder {
    async fn next_piece(mut self) -> Result<Option<(Bytes, Self)>, FileError> {
        let mut piece = Vec::new();
        while piece.len() < CHUNK {
            if self.content_left > 0 {
                let bytes = self.chunks.try_next().await?.ok_or(SnapshotError::from(Malformed::Content))?;
                self.content_left = self.content_left.saturating_sub(bytes.len() as u64);
                piece.extend(bytes);
                continue;
            }

            piece.extend(std::mem::take(&mut self.padding));
            let Some(member) = self.members.next() else { break };
            piece.extend(member.header());
            self.content_left = member.size();
            self.padding = padding(member.size());
        }
        Ok((!piece.is_empty()).then(|| (piece.into(), self)))
    }
}
