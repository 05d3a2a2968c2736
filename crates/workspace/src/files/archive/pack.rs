//! Streams entries of a snapshot as an archive.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use sandboxrun_storage::Content;

use super::member::{ArchivedFile, END, Member, padding};
use crate::files::content::ChunkStream;
use crate::files::error::FileError;
use crate::files::memory::READ_MEMORY;
use crate::snapshot::{CHUNK, Charge, Entry, Kind, Malformed, Page, SnapshotError, Store, path};

/// The members of about this many bytes of pages are decoded at a time.
const BATCH_BYTES: u64 = 256 << 10;
/// A member and its chunks take at most this many times their bytes in a page.
const MEMBER_FACTOR: u64 = 8;
/// The first name of a file with several takes this much memory beside its path.
const LINK_MEMORY: u64 = 100;

/// Packs those entries of the sorted `pages` that are under `folder`. Their content takes at most `stored_bytes`.
pub async fn pack(
    store: &Store,
    pages: Vec<Arc<Page>>,
    folder: &[u8],
    stored_bytes: u64,
) -> Result<Content<FileError>, FileError> {
    let sizes = || pages.iter().map(|page| page.bytes().len() as u64);
    let batch_memory = MEMBER_FACTOR * sizes().sum::<u64>().min(BATCH_BYTES) + sizes().max().unwrap_or(0);
    let encoder = Encoder {
        store: store.clone(),
        memory: store.charged(batch_memory + stored_bytes.min(READ_MEMORY)).await?,
        pages: pages.into_iter(),
        paths: path::subtree(folder),
        first_links: HashMap::new(),
        members: VecDeque::new(),
        chunks: stream::empty().boxed(),
        content_left: 0,
        padding: &[],
    };
    let pieces = stream::try_unfold(encoder, Encoder::next_piece);
    Ok(pieces.chain(stream::iter([Ok(Bytes::from_static(&END))])).boxed())
}

struct Encoder {
    store: Store,
    memory: Charge,
    pages: std::vec::IntoIter<Arc<Page>>,
    /// The range starts with the folder and a slash.
    paths: Range<Vec<u8>>,
    first_links: HashMap<u64, Vec<u8>>,
    members: VecDeque<Member>,
    /// The content of those members.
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
            if self.members.is_empty() {
                self.decode_batch().await?;
            }
            let Some(member) = self.members.pop_front() else { break };
            piece.extend(member.header());
            self.content_left = member.size();
            self.padding = padding(member.size());
        }
        Ok((!piece.is_empty()).then(|| (piece.into(), self)))
    }

    async fn decode_batch(&mut self) -> Result<(), FileError> {
        let mut chunks = Vec::new();
        let mut page_bytes = 0;
        while (page_bytes < BATCH_BYTES || self.members.is_empty())
            && let Some(page) = self.pages.next()
        {
            page_bytes += page.bytes().len() as u64;
            for at in page.positions(&self.paths) {
                let (path, entry) = page.item(at);
                let path = path[self.paths.start.len()..].to_vec();
                let entry = entry.decode();

                let kind = self.kind_of(&path, &entry).await?;
                if matches!(kind, Kind::File(ArchivedFile::Content(_))) {
                    chunks.extend(entry.chunks());
                }
                self.members
                    .push_back(Member { path, entry: Entry { mode: entry.mode, modified: entry.modified, kind } });
            }
        }
        self.chunks = self.store.read(chunks);
        Ok(())
    }

    async fn kind_of(&mut self, path: &[u8], entry: &Entry) -> Result<Kind<ArchivedFile>, FileError> {
        if let Some(link) = entry.link() {
            if let Some(first_path) = self.first_links.get(&link) {
                return Ok(Kind::File(ArchivedFile::HardLink(first_path.clone())));
            }
            self.memory.add(LINK_MEMORY + path.len() as u64).await?;
            self.first_links.insert(link, path.to_vec());
        }
        Ok(match &entry.kind {
            Kind::Folder => Kind::Folder,
            Kind::Symlink(target) => Kind::Symlink(target.clone()),
            Kind::File(_) => Kind::File(ArchivedFile::Content(entry.size())),
        })
    }
}
