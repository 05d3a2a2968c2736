//! Reads the chosen files, and gathers their matching lines.

use futures::TryStreamExt;
use sandboxrun_api::text;

use super::choose::ChosenFile;
use super::found::{Found, Match, NoteReason};
use super::lines::Lines;
use super::pattern::Pattern;
use crate::files::content::ChunkStream;
use crate::files::decoder::TextDecoder;
use crate::files::error::FileError;
use crate::files::offload::Pace;
use crate::snapshot::{Entry, Store};

/// Limit: The lines that a search of a workspace gives.
const MAX_MATCHES: usize = 200;
/// A larger file is read by itself, so that the rest of a binary one need not be fetched.
const SMALL_FILE: u64 = 1 << 20;
/// This many files are decoded at a time.
const BATCH_FILES: usize = 2048;

/// A scan keeps its progress in its fields, so that the caller has it if time runs out.
pub struct Scan<'a> {
    pub found: Found,
    pub finished_files: usize,
    lines: Lines<'a>,
    /// A file is noted only once for the unsafe characters in its matches.
    has_noted_unsafe: bool,
}

impl<'a> Scan<'a> {
    pub fn new(pattern: &'a Pattern, found: Found) -> Self {
        Self { found, finished_files: 0, lines: Lines::new(pattern), has_noted_unsafe: false }
    }

    /// Returns the reason if the scan stopped early.
    pub async fn search_all(
        &mut self,
        store: &Store,
        files: &[ChosenFile<'_>],
    ) -> Result<Option<NoteReason>, FileError> {
        for batch in files.chunks(BATCH_FILES) {
            let _memory = store.charged(batch.iter().map(|file| file.entry.memory()).sum()).await?;
            let batch: Vec<_> = batch.iter().map(|file| (file.path, file.entry.decode())).collect();
            let groups: Vec<_> = batch.chunk_by(|(_, a), (_, b)| a.size().max(b.size()) <= SMALL_FILE).collect();
            for group in groups {
                let mut chunks =
                    store.read_narrowly(group.iter().flat_map(|(_, file)| file.chunks()).copied().collect());
                for (path, entry) in group {
                    if !self.search_file(path, entry, &mut chunks).await? {
                        return Ok(Some(NoteReason::MatchLimit));
                    }
                    self.finished_files += 1;
                }
            }
        }
        Ok(None)
    }

    /// Returns whether the answer had room for all of the file's matches.
    async fn search_file(&mut self, path: &[u8], entry: &Entry, chunks: &mut ChunkStream) -> Result<bool, FileError> {
        let mut decoder = TextDecoder::default();
        let mut pace = Pace::default();
        let mut has_room = true;
        self.has_noted_unsafe = false;

        for chunks_left in (0..entry.chunks().len()).rev() {
            let bytes = chunks.try_next().await?.unwrap_or_default();
            let text = decoder.decode(&bytes, chunks_left == 0);
            if !decoder.is_binary {
                self.lines.push(&text).await;
                has_room = self.take_hits(path);
            }
            // A small binary file is read to its end, because the next file follows it in the same stream.
            if !has_room || (decoder.is_binary && entry.size() > SMALL_FILE) {
                break;
            }
            pace.tick().await;
        }
        if decoder.is_binary {
            self.found.note_file(NoteReason::Binary, path);
            return Ok(true);
        }

        if has_room {
            self.lines.end_file().await;
            has_room = self.take_hits(path);
        }
        if decoder.has_undecodable {
            self.found.note_file(NoteReason::Undecodable, path);
        }
        if has_room {
            self.found.searched += 1;
        }
        Ok(has_room)
    }

    /// Moves the new matches into the answer, and returns whether it had room for all of them.
    fn take_hits(&mut self, path: &[u8]) -> bool {
        for (line, excerpt) in self.lines.hits.drain(..) {
            if self.found.matches.len() == MAX_MATCHES {
                return false;
            }

            let text = text::clean(excerpt.as_bytes());
            if text != excerpt && !self.has_noted_unsafe {
                self.found.note_file(NoteReason::UnsafeCharacters, path);
                self.has_noted_unsafe = true;
            }
            self.found.matches.push(Match { path: text::clean(path), line, text });
        }
        true
    }
}
