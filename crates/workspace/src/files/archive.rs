//! Folders as tar archives, with PAX records for long names and for times to the nanosecond.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::snapshot::{CHUNK, Chunk, Draft, Entry, Kind, Limits, SnapshotError, Store, path};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use sandboxrun_storage::Content;
use tar::{EntryType, Header};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::mpsc;
use tokio_util::io::SyncIoBridge;

use super::FileError;

const BLOCK: usize = 512;
pub const END: [u8; 2 * BLOCK] = [0; 2 * BLOCK];
/// All of an entry's headers are held in memory.
const MAX_HEADERS: u64 = 256 << 10;

/// One entry of an archive.
#[derive(Debug)]
pub struct Member {
    /// Relative, with no `.` or `..`. Empty for the folder itself.
    pub path: Vec<u8>,
    pub mode: u16,
    pub modified: (i64, u32),
    pub kind: MemberKind,
}

#[derive(Debug)]
pub enum MemberKind {
    Folder,
    File(u64),
    Symlink(Vec<u8>),
    /// Another name of an earlier member.
    HardLink(Vec<u8>),
}

impl Member {
    pub fn header(&self) -> Vec<u8> {
        let (kind, size, target) = match &self.kind {
            MemberKind::Folder => (EntryType::Directory, 0, None),
            MemberKind::File(size) => (EntryType::Regular, *size, None),
            MemberKind::Symlink(target) => (EntryType::Symlink, 0, Some(target)),
            MemberKind::HardLink(first) => (EntryType::Link, 0, Some(first)),
        };
        let mut header = Header::new_ustar();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_mode(self.mode.into());
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(self.modified.0.clamp(0, (1 << 33) - 1).unsigned_abs());
        let fields = header.as_old_mut();
        fields.name.iter_mut().zip(&self.path).for_each(|(field, byte)| *field = *byte);
        fields.linkname.iter_mut().zip(target.into_iter().flatten()).for_each(|(field, byte)| *field = *byte);
        header.set_cksum();
        let nanoseconds = i128::from(self.modified.0) * 1_000_000_000 + i128::from(self.modified.1);
        let (sign, length) = (if nanoseconds < 0 { "-" } else { "" }, nanoseconds.unsigned_abs());
        let time = format!("{sign}{}.{:09}", length / 1_000_000_000, length % 1_000_000_000);
        let names = [("path", &self.path)].into_iter().chain(target.map(|target| ("linkpath", target)));
        let records = names.filter(|(_, name)| name.len() >= 100).map(|(key, name)| (key, &name[..]));
        let mut builder = tar::Builder::new(Vec::new());
        builder
            .append_pax_extensions([("mtime", time.as_bytes())].into_iter().chain(records))
            .expect("a Vec takes any write");
        [builder.get_ref(), &header.as_bytes()[..]].concat()
    }

    /// `None` for what a workspace does not keep, such as a FIFO. `records` are those of the headers before it.
    fn of(header: &Header, records: &Records) -> io::Result<Option<Self>> {
        let record = |key: &str| records.get(key.as_bytes()).map(|value| Cow::from(&value[..]));
        if header.entry_type().is_gnu_sparse() || records.keys().any(|key| key.starts_with(b"GNU.sparse")) {
            return Err(io::Error::other("it was made with --sparse"));
        }
        let target = record("linkpath").or(header.link_name_bytes()).unwrap_or_default().into_owned();
        let kind = match header.entry_type() {
            EntryType::Directory => MemberKind::Folder,
            EntryType::Regular | EntryType::Continuous => MemberKind::File(header.size()?),
            EntryType::Symlink => MemberKind::Symlink(target),
            EntryType::Link => MemberKind::HardLink(inside(&target)?),
            _ => return Ok(None),
        };
        let exact = record("mtime").and_then(|time| parse_time(str::from_utf8(&time).ok()?));
        let whole = (header.mtime()?.try_into().unwrap_or_default(), 0);
        let mode = u16::try_from(header.mode()? & 0o7777).unwrap_or_default();
        let path = inside(&record("path").unwrap_or(header.path_bytes()))?;
        Ok(Some(Self { path, mode, modified: exact.unwrap_or(whole), kind }))
    }
}

type Records = HashMap<Vec<u8>, Vec<u8>>;

/// Each is `LENGTH KEY=VALUE` and a line break. The tar crate's own parser drops one whose value has a line break too.
fn parse_records(mut bytes: &[u8], records: &mut Records) -> Option<()> {
    while !bytes.is_empty() {
        let space = bytes.iter().position(|byte| *byte == b' ')?;
        let (record, rest) = bytes.split_at_checked(str::from_utf8(&bytes[..space]).ok()?.parse().ok()?)?;
        let mut parts = record.get(space + 1..)?.strip_suffix(b"\n")?.splitn(2, |byte| *byte == b'=');
        records.insert(parts.next()?.to_vec(), parts.next()?.to_vec());
        bytes = rest;
    }
    Some(())
}

pub fn padding(size: u64) -> &'static [u8] {
    &END[..usize::try_from(size.wrapping_neg() % BLOCK as u64).unwrap_or_default()]
}

fn parse_time(text: &str) -> Option<(i64, u32)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanoseconds: i128 = format!("{whole}{fraction:0<9.9}").parse().ok()?;
    Some((
        nanoseconds.div_euclid(1_000_000_000).try_into().ok()?,
        nanoseconds.rem_euclid(1_000_000_000).try_into().ok()?,
    ))
}

fn inside(path: &[u8]) -> io::Result<Vec<u8>> {
    let names: Vec<_> = path.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b".")).collect();
    if path.starts_with(b"/") || names.contains(&&b".."[..]) {
        return Err(io::Error::other(format!("{:?} leads out of its folder", String::from_utf8_lossy(path))));
    }
    Ok(names.join(&b'/'))
}

/// Reads no more than it is allowed to.
struct Allowance<R>(R, Arc<AtomicU64>);

impl<R: Read> Read for Allowance<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer)?;
        let left = self.1.load(Ordering::Relaxed).checked_sub(read as u64);
        self.1.store(left.ok_or_else(|| io::Error::other("an entry's headers are too large"))?, Ordering::Relaxed);
        Ok(read)
    }
}

/// Blocks. `visit` gets each member with its content.
pub fn each_member(
    archive: impl Read,
    mut visit: impl FnMut(Member, &mut dyn Read) -> io::Result<()>,
) -> io::Result<()> {
    let left = Arc::new(AtomicU64::new(MAX_HEADERS));
    let mut archive = tar::Archive::new(Allowance(archive, left.clone()));
    let mut records = Records::new();
    for entry in archive.entries()?.raw(true) {
        let mut entry = entry?;
        let kind = entry.header().entry_type();
        if matches!(kind, EntryType::XHeader | EntryType::GNULongName | EntryType::GNULongLink) {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            if kind == EntryType::XHeader {
                parse_records(&bytes, &mut records).ok_or_else(|| io::Error::other("a pax header is damaged"))?;
            } else {
                bytes.pop_if(|last| *last == 0);
                records.insert(if kind.is_gnu_longname() { "path" } else { "linkpath" }.into(), bytes);
            }
            continue;
        }
        let member = Member::of(entry.header(), &std::mem::take(&mut records))?;
        if let Some(member) = member.filter(|member| !member.path.is_empty()) {
            let size = if let MemberKind::File(size) = member.kind { size } else { 0 };
            left.store(size.saturating_add(MAX_HEADERS), Ordering::Relaxed);
            let mut content = (&mut entry).take(size);
            visit(member, &mut content)?;
            if content.limit() > 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        left.store(MAX_HEADERS, Ordering::Relaxed);
    }
    // The tar crate takes a stream that was cut between two members for a whole one.
    archive.into_inner().read_exact(&mut [0; BLOCK]).map_err(|_| io::Error::other("it ends early"))
}

/// `entries` are under `folder`, and sorted.
pub fn write<'a>(
    store: &Store,
    entries: impl Iterator<Item = (&'a [u8], &'a Entry)>,
    folder: &[u8],
) -> Content<FileError> {
    let mut first_names = HashMap::new();
    let mut members = Vec::new();
    let mut chunks = Vec::new();
    for (path, entry) in entries {
        let path = &path[folder.len() + 1..];
        let first = entry.link().map_or(path, |id| *first_names.entry(id).or_insert(path));
        let kind = match &entry.kind {
            Kind::Folder => MemberKind::Folder,
            Kind::Symlink(target) => MemberKind::Symlink(target.clone()),
            Kind::File { .. } if first != path => MemberKind::HardLink(first.to_vec()),
            Kind::File { .. } => MemberKind::File(entry.size()),
        };
        chunks.extend(entry.chunks().iter().filter(|_| first == path));
        members.push(Member { path: path.to_vec(), mode: entry.mode, modified: entry.modified, kind });
    }
    let next = async |(mut members, mut content, mut owed, mut pad): (
        std::vec::IntoIter<Member>,
        Content<SnapshotError>,
        u64,
        &'static [u8],
    )| {
        let mut out = Vec::new();
        while out.len() < CHUNK {
            if owed > 0 {
                let bytes = content.try_next().await?.unwrap_or_default();
                owed = owed.saturating_sub(bytes.len().max(1) as u64);
                out.extend(bytes);
                continue;
            }
            out.extend(std::mem::take(&mut pad));
            let Some(member) = members.next() else { break };
            out.extend(member.header());
            if let MemberKind::File(size) = member.kind {
                (owed, pad) = (size, padding(size));
            }
        }
        Ok((!out.is_empty()).then(|| (Bytes::from(out), (members, content, owed, pad))))
    };
    let whole = stream::try_unfold((members.into_iter(), store.read(chunks), 0, &[][..]), next);
    whole.chain(stream::iter([Ok(Bytes::from_static(&END))])).boxed()
}

pub async fn store_content(draft: &mut Draft, mut content: impl AsyncRead + Unpin) -> Result<Vec<Chunk>, FileError> {
    let (mut chunks, mut bytes) = (Vec::new(), Vec::with_capacity(CHUNK));
    loop {
        bytes.clear();
        match (&mut content).take(CHUNK as u64).read_to_end(&mut bytes).await {
            Ok(0) => return Ok(chunks),
            Ok(_) => chunks.push(draft.chunk(&bytes).await?),
            Err(error) => return Err(FileError::Body(error.to_string())),
        }
    }
}

enum Piece {
    Chunk(Vec<u8>),
    /// After its chunks.
    Member(Member),
}

/// Puts each member of a hostile archive under `folder`.
pub async fn read(
    draft: &mut Draft,
    folder: &[u8],
    archive: impl AsyncRead + Unpin + Send + 'static,
    limits: Limits,
) -> Result<(), FileError> {
    let ((pieces, mut received), archive) = (mpsc::channel(8), SyncIoBridge::new(archive));
    let parsing = tokio::task::spawn_blocking(move || {
        let send = |piece| pieces.blocking_send(piece).map_err(io::Error::other);
        each_member(io::BufReader::with_capacity(CHUNK, archive), |member, content| {
            loop {
                let mut bytes = Vec::new();
                if content.take(CHUNK as u64).read_to_end(&mut bytes)? == 0 {
                    return send(Piece::Member(member));
                }
                send(Piece::Chunk(bytes))?;
            }
        })
    });
    let (mut chunks, mut size) = (Vec::new(), 0);
    let mut last_path = Vec::new();
    let mut pace = super::Pace::default();
    while let Some(piece) = received.recv().await {
        pace.tick().await;
        match piece {
            Piece::Chunk(bytes) => {
                size += bytes.len() as u64;
                if size > limits.bytes {
                    return Err(SnapshotError::TooLarge(limits.bytes).into());
                }
                chunks.push(draft.chunk(&bytes).await?);
            }
            Piece::Member(member) => {
                put(draft, folder, &member, std::mem::take(&mut chunks), &last_path)?;
                last_path = path::join(folder, &member.path);
            }
        }
    }
    let parsed = parsing.await.expect("parsing does not panic");
    parsed.map_err(|error| {
        FileError::Invalid(format!("the archive cannot be read ({error}); send a tar file that is not compressed"))
    })
}

/// The folders above `last_path` have been checked, and so have those above any entry.
fn put(
    draft: &mut Draft,
    folder: &[u8],
    member: &Member,
    chunks: Vec<Chunk>,
    last_path: &[u8],
) -> Result<(), FileError> {
    let refusal = |why: &str| {
        FileError::Invalid(format!("{:?} in the archive {why}; leave it out", String::from_utf8_lossy(&member.path)))
    };
    let (path, Member { mode, modified, .. }) = (path::join(folder, &member.path), member);
    let nearest = path::ancestors(&path)
        .take_while(|above| path::under(last_path, above).is_none())
        .find_map(|above| draft.manifest().0.get(above));
    if !path::is_valid(&path) || nearest.is_some_and(|nearest| !nearest.is_folder()) {
        return Err(refusal("has too long a path, or lies under a link or a file"));
    }
    let entry = |kind| Entry { mode: *mode, modified: *modified, kind };
    let entry = match &member.kind {
        MemberKind::Folder => entry(Kind::Folder),
        MemberKind::File(_) => entry(Kind::File { chunks, link: None }),
        MemberKind::Symlink(target) => Entry { mode: 0o777, ..entry(Kind::Symlink(target.clone())) },
        MemberKind::HardLink(first) => {
            let first = draft
                .get_mut(&path::join(folder, first))
                .ok_or_else(|| refusal("is a hard link to nothing before it"))?;
            if let Kind::File { link, .. } = &mut first.kind {
                link.get_or_insert_with(rand::random);
            }
            let copy = first.clone();
            copy.chunks().iter().try_for_each(|chunk| draft.known_chunk(chunk.digest).map(drop))?;
            copy
        }
    };
    Ok(draft.put(path, entry)?)
}
