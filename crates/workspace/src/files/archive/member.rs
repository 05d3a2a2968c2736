//! One member of an archive, and its header.

use std::borrow::Cow;
use std::io;

use tar::{EntryType, Header};

use super::pax::{self, PaxRecords};
use crate::snapshot::{Entry, Kind, path};

pub const BLOCK: usize = 512;
/// An archive ends with two empty blocks.
pub const END: [u8; 2 * BLOCK] = [0; 2 * BLOCK];
/// A tar header has this many bytes for a name.
const NAME_FIELD: usize = 100;
/// A tar header has eleven octal digits for a time.
const MAX_HEADER_TIME: i64 = (1 << 33) - 1;

/// A directory entry in an archive, with its path.
#[derive(Debug, PartialEq)]
pub struct Member {
    /// The path is relative, and has no `.` or `..`.
    pub path: Vec<u8>,
    pub entry: Entry<ArchivedFile>,
}

/// Where an archive has a file's content.
#[derive(Debug, PartialEq)]
pub enum ArchivedFile {
    /// This many bytes follow the member's header.
    Content(u64),
    /// The file is a hard link to the earlier member with this path.
    HardLink(Vec<u8>),
}

impl Member {
    /// Returns how many bytes of content follow the header.
    pub fn size(&self) -> u64 {
        if let Kind::File(ArchivedFile::Content(size)) = self.entry.kind { size } else { 0 }
    }

    /// Encodes a PAX header and then the tar header. The content and its [`padding`] must follow.
    pub fn header(&self) -> Vec<u8> {
        let (entry_type, target) = match &self.entry.kind {
            Kind::Folder => (EntryType::Directory, &[][..]),
            Kind::File(ArchivedFile::Content(_)) => (EntryType::Regular, &[][..]),
            Kind::File(ArchivedFile::HardLink(first)) => (EntryType::Link, &first[..]),
            Kind::Symlink(target) => (EntryType::Symlink, &target[..]),
        };

        let mut header = Header::new_ustar();
        header.set_entry_type(entry_type);
        header.set_size(self.size());
        header.set_mode(self.entry.mode.into());
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(self.entry.modified.0.clamp(0, MAX_HEADER_TIME).unsigned_abs());
        copy_truncated(&self.path, &mut header.as_old_mut().name);
        copy_truncated(target, &mut header.as_old_mut().linkname);
        header.set_cksum();

        let time = pax::format_time(self.entry.modified);
        let mut records = vec![("mtime", time.as_bytes())];
        for (key, name) in [("path", &self.path[..]), ("linkpath", target)] {
            if name.len() >= NAME_FIELD {
                records.push((key, name));
            }
        }

        let mut builder = tar::Builder::new(Vec::new());
        builder.append_pax_extensions(records).expect("a Vec takes any write");
        [builder.get_ref(), &header.as_bytes()[..]].concat()
    }

    /// `records` are those of the headers before `header`. Returns `None` for what a workspace does not keep, such as a
    /// FIFO, and for the archive's own folder.
    pub(super) fn parse(header: &Header, records: &PaxRecords) -> io::Result<Option<Self>> {
        if header.entry_type().is_gnu_sparse() || records.keys().any(|key| key.starts_with(b"GNU.sparse")) {
            return Err(io::Error::other("it was made with --sparse"));
        }
        let record = |key: &str| records.get(key.as_bytes()).map(|value| Cow::from(&value[..]));

        let target = record("linkpath").or(header.link_name_bytes()).unwrap_or_default();
        let kind = match header.entry_type() {
            EntryType::Directory => Kind::Folder,
            EntryType::Regular | EntryType::Continuous => Kind::File(ArchivedFile::Content(header.size()?)),
            EntryType::Link => Kind::File(ArchivedFile::HardLink(normalize(&target)?)),
            EntryType::Symlink => Kind::Symlink(target.into_owned()),
            _ => return Ok(None),
        };

        let seconds = header.mtime()?.try_into().unwrap_or_default();
        let modified = record("mtime").and_then(|time| pax::parse_time(&time)).unwrap_or((seconds, 0));
        let mode = u16::try_from(header.mode()? & 0o7777).unwrap_or_default();
        let path = normalize(&record("path").unwrap_or(header.path_bytes()))?;
        if path.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self { path, entry: Entry { mode, modified, kind } }))
    }
}

/// Returns the zeros that fill the last block of a file of this size.
pub fn padding(size: u64) -> &'static [u8] {
    let length = size.wrapping_neg() % BLOCK as u64;
    &END[..usize::try_from(length).unwrap_or_default()]
}

fn copy_truncated(name: &[u8], field: &mut [u8; NAME_FIELD]) {
    let length = name.len().min(NAME_FIELD);
    field[..length].copy_from_slice(&name[..length]);
}

/// Removes `.` and repeated slashes, and refuses a path that could leave the archive's folder.
fn normalize(path: &[u8]) -> io::Result<Vec<u8>> {
    let names: Vec<_> = path::components(path).collect();
    if path.starts_with(b"/") || names.contains(&&b".."[..]) {
        return Err(io::Error::other(format!("{:?} leads out of its folder", String::from_utf8_lossy(path))));
    }
    Ok(names.join(&b'/'))
}
