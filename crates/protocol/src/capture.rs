//! The start and the end of a stream of any length, in bounded memory. Both peers keep one for each stream.

use std::collections::VecDeque;

/// A capture keeps a stream whole up to `limit` bytes. Of a longer one it keeps the start and the end, each half of the
/// limit.
#[derive(Clone, Debug)]
pub struct Capture {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    head_limit: usize,
    tail_limit: usize,
    total: u64,
}

impl Capture {
    pub fn new(limit: usize) -> Self {
        Self { head: Vec::new(), tail: VecDeque::new(), head_limit: limit - limit / 2, tail_limit: limit / 2, total: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.write_at(self.total, bytes);
    }

    /// Adds the bytes that begin at `offset`. Those that were seen before are ignored, so a replay adds nothing twice.
    pub fn write_at(&mut self, offset: u64, bytes: &[u8]) {
        if offset > self.total {
            self.tail.clear();
            self.total = offset;
        }

        let seen = usize::try_from(self.total - offset).unwrap_or(usize::MAX);
        let bytes = bytes.get(seen..).unwrap_or_default();

        // Once a byte has been left out or has gone to the tail, the head takes no more.
        let head_is_open = self.total == self.head.len() as u64;
        let room = if head_is_open { self.head_limit - self.head.len() } else { 0 };
        let (for_head, rest) = bytes.split_at(room.min(bytes.len()));
        self.head.extend_from_slice(for_head);

        let for_tail = &rest[rest.len().saturating_sub(self.tail_limit)..];
        let overflow = (self.tail.len() + for_tail.len()).saturating_sub(self.tail_limit);
        self.tail.drain(..overflow);
        self.tail.extend(for_tail);

        self.total = self.total.saturating_add(bytes.len() as u64);
    }

    /// The length of the stream, counting what was left out.
    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn is_cut(&self) -> bool {
        self.total > (self.head.len() + self.tail.len()) as u64
    }

    pub fn head(&self) -> &[u8] {
        &self.head
    }

    pub fn tail(&self) -> Vec<u8> {
        self.tail.iter().copied().collect()
    }

    /// Returns the first bytes that are kept at or after `offset`, up to `max_bytes`, with the offset at which they
    /// begin.
    pub fn read_from(&self, offset: u64, max_bytes: usize) -> Option<(u64, Vec<u8>)> {
        let in_head = usize::try_from(offset).ok().and_then(|at| self.head.get(at..)).unwrap_or_default();
        if !in_head.is_empty() {
            return Some((offset, in_head[..in_head.len().min(max_bytes)].to_vec()));
        }
        if offset >= self.total {
            return None;
        }

        let tail_start = self.total - self.tail.len() as u64;
        let start = offset.max(tail_start);
        let skip = usize::try_from(start - tail_start).ok()?;
        Some((start, self.tail.iter().skip(skip).take(max_bytes).copied().collect()))
    }
}
