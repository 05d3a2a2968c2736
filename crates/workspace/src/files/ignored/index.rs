//! Reads the names in a git index of version 2, 3 or 4. Untrusted code may have written it.

use crate::snapshot::path::MAX_PATH;

/// An entry starts with this many bytes of times, inode, mode, owner and size.
const STAT_BYTES: usize = 40;
const HAS_MORE_FLAGS: u16 = 0x4000;

pub struct IndexNames<'a> {
    rest: &'a [u8],
    entries_left: u32,
    /// In version 4, an entry says how much of the last name's end to drop, and gives only what follows.
    is_compressed: bool,
    hash_bytes: usize,
    name: Vec<u8>,
}

impl<'a> IndexNames<'a> {
    /// `hash_bytes` is 20 in a repository of SHA-1, and 32 in one of SHA-256.
    pub fn new(index: &'a [u8], hash_bytes: usize) -> Self {
        let (version, entries_left, rest) = parse_header(index).unwrap_or_default();
        Self { rest, entries_left, is_compressed: version == 4, hash_bytes, name: Vec::new() }
    }

    /// Returns `None` at the end, and at the first damage.
    pub fn next_name(&mut self) -> Option<&[u8]> {
        self.entries_left = self.entries_left.checked_sub(1)?;

        let flags_offset = STAT_BYTES + self.hash_bytes;
        let flags = u16::from_be_bytes(*self.rest.get(flags_offset..)?.first_chunk()?);
        let name_offset = flags_offset + if flags & HAS_MORE_FLAGS == 0 { 2 } else { 4 };
        let mut rest = self.rest.get(name_offset..)?;

        let dropped = if self.is_compressed { take_varint(&mut rest)? } else { self.name.len() };
        self.name.truncate(self.name.len().checked_sub(dropped)?);
        let length = rest.iter().take(MAX_PATH - self.name.len() + 1).position(|byte| *byte == 0)?;
        self.name.extend(&rest[..length]);

        let padding = if self.is_compressed { 1 } else { 8 - (name_offset + length) % 8 };
        self.rest = rest.get(length + padding..)?;
        Some(&self.name)
    }
}

/// Returns the version, the number of entries, and the bytes after the header.
fn parse_header(index: &[u8]) -> Option<(u32, u32, &[u8])> {
    let (version, rest) = index.strip_prefix(b"DIRC")?.split_first_chunk()?;
    let (count, rest) = rest.split_first_chunk()?;
    Some((u32::from_be_bytes(*version), u32::from_be_bytes(*count), rest))
}

fn take_varint(bytes: &mut &[u8]) -> Option<usize> {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::sh;

    fn names_in(index: &[u8]) -> Vec<Vec<u8>> {
        let mut names = IndexNames::new(index, 20);
        std::iter::from_fn(|| names.next_name().map(Vec::from)).collect()
    }

    #[test]
    fn an_index_gives_gits_names_and_a_damaged_one_does_not_panic() {
        for version in [2, 4] {
            let folder = tempfile::tempdir().unwrap();
            sh(folder.path(), "git init -q; mkdir in; touch in/{a,ab,abcdefg,abcdefgh} $(printf %0200d 0) z");
            let listed = sh(folder.path(), &format!("git -c index.version={version} add -A; git ls-files"));
            let whole = std::fs::read(folder.path().join(".git/index")).unwrap();
            assert_eq!(names_in(&whole), listed.lines().map(Vec::from).collect::<Vec<_>>());

            for offset in 0..whole.len() {
                let mut damaged = whole.clone();
                damaged[offset] = 0xff;
                for index in [&whole[..offset], &damaged] {
                    assert!(names_in(index).iter().all(|name| name.len() < whole.len()));
                }
            }
        }
    }
}
