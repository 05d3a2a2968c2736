//! Makes a stream of differences.

use std::collections::VecDeque;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use sandboxrun_storage::Content;

use super::format::{DifferenceLine, MAX_REVIEWED_BYTES, State};
use crate::files::content::ChunkStream;
use crate::files::error::FileError;
use crate::files::memory::READ_MEMORY;
use crate::snapshot::{CHUNK, Charge, Comparison, Entry, EntryRef, Snapshot, Store, path};

/// The supervisor leaves the same folders out of a run's outputs.
const CACHES: [&[u8]; 2] = [b"__pycache__", b"node_modules"];
/// The differences that are found ahead of the reader take about this much memory.
const BATCH_MEMORY: u64 = 512 << 10;

struct Difference<'a> {
    path: &'a [u8],
    old: Option<&'a Entry>,
    new: Option<&'a Entry>,
}

/// Returns whether a run that names no outputs returns a file at this path, which is relative to the working folder.
pub fn is_default_output(path: &[u8]) -> bool {
    path::split(path).all(|name| !name.starts_with(b".") && !CACHES.contains(&name))
}

/// The files whose content is sent with a difference.
#[derive(Default)]
struct SentFiles<'a> {
    old: Option<&'a Entry>,
    new: Option<&'a Entry>,
}

/// Returns `None` if the difference is no output, and so is left out.
fn files_for_outputs<'a>(difference: &Difference<'a>) -> Option<SentFiles<'a>> {
    let new = difference.new.filter(|new| new.is_file())?;
    // A file that was written again with the same content is an output too.
    let was_written = difference.old.is_none_or(|old| !old.has_content_of(new) || old.modified != new.modified);
    let is_output = is_default_output(difference.path);
    (was_written && is_output).then_some(SentFiles { old: None, new: Some(new) })
}

fn files_for_review<'a>(difference: &Difference<'a>) -> SentFiles<'a> {
    let can_be_shown = |entry: &&Entry| entry.is_file() && entry.size() <= MAX_REVIEWED_BYTES;
    let Some(new) = difference.new.filter(can_be_shown) else { return SentFiles::default() };

    let is_only_touched =
        difference.old.is_some_and(|old| old.has_content_of(new) && State::from(old) == State::from(new));
    if is_only_touched {
        return SentFiles::default();
    }
    SentFiles { old: difference.old.filter(can_be_shown), new: Some(new) }
}

fn line_for(difference: &Difference, files: &SentFiles) -> DifferenceLine {
    DifferenceLine {
        path: difference.path.to_vec(),
        old: difference.old.map(State::from),
        new: difference.new.map(State::from),
        same_content: difference.old.zip(difference.new).is_some_and(|(old, new)| old.has_content_of(new)),
        old_bytes: files.old.map(Entry::size),
        new_bytes: files.new.map(Entry::size),
    }
}

/// Only the pages in which the snapshots differ are read, as the stream is.
pub async fn write(
    store: &Store,
    old: &Snapshot,
    new: &Snapshot,
    outputs: bool,
) -> Result<Content<FileError>, FileError> {
    let reading = (old.stored_bytes() + new.stored_bytes()).min(READ_MEMORY);
    let mut writer = StreamWriter {
        store: store.clone(),
        outputs_in: outputs.then(|| new.folders().working_dir().to_vec()),
        pairs: Some(store.compare(old, new).await?),
        items: VecDeque::new(),
        chunks: stream::empty().boxed(),
        batch_memory: store.charge(),
        _memory: store.charged(old.root_memory() + new.root_memory() + reading).await?,
    };
    // Most streams have one batch, so a failure to read it becomes the answer's status.
    writer.find_batch().await?;
    Ok(stream::try_unfold(writer, StreamWriter::next_piece).boxed())
}

enum StreamItem {
    Line(Box<DifferenceLine>),
    /// The next chunk that the store gives.
    Chunk,
    End,
}

struct StreamWriter {
    store: Store,
    /// With this folder, only the outputs in it are sent.
    outputs_in: Option<Vec<u8>>,
    /// This is `None` after the last pair.
    pairs: Option<Comparison>,
    items: VecDeque<StreamItem>,
    /// The content of those items.
    chunks: ChunkStream,
    batch_memory: Charge,
    _memory: Charge,
}

impl StreamWriter {
    async fn find_batch(&mut self) -> Result<(), FileError> {
        let mut chunks = Vec::new();
        let mut memory = 0;
        while memory < BATCH_MEMORY
            && let Some(pairs) = &mut self.pairs
        {
            let Some(pair) = pairs.next().await? else {
                self.pairs = None;
                self.items.push_back(StreamItem::End);
                break;
            };
            let path = self.outputs_in.as_ref().map_or(Some(pair.path), |folder| path::under(pair.path, folder));
            let Some(path) = path.filter(|_| pair.differs()) else { continue };

            let (old, new) = pair.decode();
            let difference = Difference { path, old: old.as_ref(), new: new.as_ref() };
            let files = if self.outputs_in.is_some() {
                files_for_outputs(&difference)
            } else {
                Some(files_for_review(&difference))
            };
            let Some(files) = files else { continue };

            let entries: u64 = pair.old.into_iter().chain(pair.new).map(EntryRef::memory).sum();
            memory += (size_of::<DifferenceLine>() + pair.path.len()) as u64 + entries;
            self.batch_memory.raise_to(memory).await?;
            self.items.push_back(StreamItem::Line(Box::new(line_for(&difference, &files))));
            for chunk in files.old.into_iter().chain(files.new).flat_map(Entry::chunks) {
                chunks.push(*chunk);
                self.items.push_back(StreamItem::Chunk);
            }
        }
        self.chunks = self.store.read(chunks);
        Ok(())
    }

    async fn next_piece(mut self) -> Result<Option<(Bytes, Self)>, FileError> {
        let mut piece = Vec::new();
        while piece.len() < CHUNK {
            if self.items.is_empty() {
                self.find_batch().await?;
            }
            let Some(item) = self.items.pop_front() else { break };
            match item {
                StreamItem::Line(line) => {
                    serde_json::to_writer(&mut piece, &line).expect("a Vec takes any write");
                    piece.push(b'\n');
                }
                StreamItem::Chunk => {
                    let chunk = self.chunks.try_next().await?;
                    piece.extend(chunk.ok_or_else(|| FileError::Body("the bucket gave too little".into()))?);
                }
                StreamItem::End => piece.extend(b"null\n"),
            }
        }
        Ok((!piece.is_empty()).then(|| (piece.into(), self)))
    }
}
