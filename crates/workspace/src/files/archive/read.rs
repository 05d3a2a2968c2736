//! Parses an archive that cannot be trusted.

use std::cell::Cell;
use std::io::{self, Read};

use tar::EntryType;

use super::member::{BLOCK, Member};
use super::pax::{self, PaxRecords};

/// All of a member's headers are held in memory, so together they may have only this many bytes.
const MAX_HEADERS: u64 = 256 << 10;

/// A reader that fails once it has read more than `allowed`, which its owner sets anew for each member.
struct BoundedReader<'a, R> {
    inner: R,
    allowed: &'a Cell<u64>,
}

impl<R: Read> Read for BoundedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        let Some(left) = self.allowed.get().checked_sub(length as u64) else {
            return Err(io::Error::other("an entry's headers are too large"));
        };
        self.allowed.set(left);
        Ok(length)
    }
}

/// Calls `visit` with each member and its content, all of which `visit` must read. This function blocks.
pub fn each_member(
    archive: impl Read,
    mut visit: impl FnMut(Member, &mut dyn Read) -> io::Result<()>,
) -> io::Result<()> {
    let allowed = Cell::new(MAX_HEADERS);
    let mut archive = tar::Archive::new(BoundedReader { inner: archive, allowed: &allowed });
    let mut records = PaxRecords::new();
    for entry in archive.entries()?.raw(true) {
        let mut entry = entry?;
        let entry_type = entry.header().entry_type();
        if matches!(entry_type, EntryType::XHeader | EntryType::GNULongName | EntryType::GNULongLink) {
            read_extension(entry_type, &mut entry, &mut records)?;
            continue;
        }

        if let Some(member) = Member::parse(entry.header(), &records)? {
            allowed.set(member.size().saturating_add(MAX_HEADERS));
            let mut content = (&mut entry).take(member.size());
            visit(member, &mut content)?;
            if content.limit() > 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        records.clear();
        allowed.set(MAX_HEADERS);
    }

    // The tar crate takes a stream that was cut between two members for a whole one, so the last block is read here.
    archive.into_inner().read_exact(&mut [0; BLOCK]).map_err(|_| io::Error::other("it ends early"))
}

/// Reads a header that describes the next member. GNU's long names are kept as the PAX records that mean the same.
fn read_extension(entry_type: EntryType, content: &mut impl Read, records: &mut PaxRecords) -> io::Result<()> {
    let mut bytes = Vec::new();
    content.read_to_end(&mut bytes)?;
    if entry_type == EntryType::XHeader {
        return pax::parse_records(&bytes, records).ok_or_else(|| io::Error::other("a pax header is damaged"));
    }

    bytes.pop_if(|last| *last == 0);
    let key = if entry_type.is_gnu_longname() { "path" } else { "linkpath" };
    records.insert(key.into(), bytes);
    Ok(())
}
