//! The names in a git index of version 2, 3 or 4, which code may have written.

use crate::snapshot::path::MAX_PATH;

/// An entry's times, inode, mode, owner and size.
const STAT_BYTES: usize = 40;
const HAS_MORE_FLAGS: u16 = 0x4000;

pub struct Names<'a> {
    rest: &'a [u8],
    left: u32,
    is_compressed: bool,
    hash_bytes: usize,
    name: Vec<u8>,
}

impl<'a> Names<'a> {
    /// `hash_bytes` is 20 in a repository of SHA-1, and 32 in one of SHA-256.
    pub fn new(index: &'a [u8], hash_bytes: usize) -> Self {
        let header = || {
            let (version, rest) = index.strip_prefix(b"DIRC")?.split_first_chunk()?;
            let (count, rest) = rest.split_first_chunk()?;
            Some((u32::from_be_bytes(*version), u32::from_be_bytes(*count), rest))
        };
        let (version, left, rest) = header().unwrap_or_default();
        Self { rest, left, is_compressed: version == 4, hash_bytes, name: Vec::new() }
    }

    /// `None` at the end, and at the first damage.
    pub fn next_name(&mut self) -> Option<&[u8]> {
        self.left = self.left.checked_sub(1)?;
        let flags = u16::from_be_bytes(*self.rest.get(STAT_BYTES + self.hash_bytes..)?.first_chunk()?);
        let fixed = STAT_BYTES + self.hash_bytes + if flags & HAS_MORE_FLAGS == 0 { 2 } else { 4 };
        let mut rest = self.rest.get(fixed..)?;
        // Version 4 says how much of the last name's end to drop, and gives only what follows.
        let dropped = if self.is_compressed { varint(&mut rest)? } else { self.name.len() };
        self.name.truncate(self.name.len().checked_sub(dropped)?);
        let length = rest.iter().take(MAX_PATH - self.name.len() + 1).position(|byte| *byte == 0)?;
        self.name.extend(&rest[..length]);
        let padding = if self.is_compressed { 1 } else { 8 - (fixed + length) % 8 };
        self.rest = rest.get(length + padding..)?;
        Some(&self.name)
    }
}

fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let byte = *bytes.split_off_first()?;
        value = value.checked_add(usize::from(byte & 0x7f))?;
        if byte < 0x80 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}
