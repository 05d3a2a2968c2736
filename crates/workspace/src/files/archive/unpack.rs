//! Adds the members of an archive that cannot be trusted to a draft.

use std::io::{self, Read};

use tokio::io::AsyncRead;
use tokio::sync::mpsc;
use tokio_util::io::SyncIoBridge;

use super::member::{ArchivedFile, Member};
use super::read::each_member;
use crate::files::error::FileError;
use crate::files::offload::Pace;
use crate::snapshot::{
    CHUNK, Chunk, Draft, Entry, EntryRef, Kind, Manifest, SnapshotError, SnapshotLimits, StoredFile, path,
};

/// What the parser's thread sends. A member comes after the chunks of its content.
enum Parsed {
    /// The content of the file with this path begins.
    File(Vec<u8>),
    Chunk(Vec<u8>),
    Member(Member),
}

/// Puts each member under `folder`. Content that `current` has at the same path is not stored again.
pub async fn unpack(
    draft: &mut Draft,
    current: &Manifest,
    folder: &[u8],
    archive: impl AsyncRead + Unpin + Send + 'static,
    limits: SnapshotLimits,
) -> Result<(), FileError> {
    let (sender, mut receiver) = mpsc::channel(8);
    let archive = SyncIoBridge::new(archive);
    let parser = tokio::task::spawn_blocking(move || parse(archive, &sender));

    let mut chunks = Vec::new();
    let mut total_bytes = 0;
    let mut last_path = Vec::new();
    let mut pace = Pace::default();
    while let Some(parsed) = receiver.recv().await {
        pace.tick().await;
        match parsed {
            Parsed::File(name) => draft.reuse_content_of(current.find_entry(&path::join(folder, &name)).await?).await?,
            Parsed::Chunk(bytes) => {
                total_bytes += bytes.len() as u64;
                if total_bytes > limits.bytes {
                    return Err(SnapshotError::TooLarge(limits.bytes).into());
                }
                chunks.push(draft.chunk(&bytes).await?);
            }
            Parsed::Member(member) => {
                let path = path::join(folder, &member.path);
                if !can_put(draft, &path, &last_path) {
                    return Err(refusal(&member, "has too long a path, or lies under a link or a file"));
                }
                let entry = stored_entry(draft, folder, &member, std::mem::take(&mut chunks)).await?;
                draft.put(&path, &entry).await?;
                last_path = path;
            }
        }
    }

    parser.await.expect("parsing does not panic").map_err(|error| {
        FileError::Invalid(format!("the archive cannot be read ({error}); send a tar file that is not compressed"))
    })
}

fn parse(archive: impl Read, sender: &mpsc::Sender<Parsed>) -> io::Result<()> {
    let send = |parsed| sender.blocking_send(parsed).map_err(io::Error::other);
    each_member(io::BufReader::with_capacity(CHUNK, archive), |member, content| {
        if member.size() > 0 {
            send(Parsed::File(member.path.clone()))?;
        }
        loop {
            let mut bytes = Vec::new();
            if content.take(CHUNK as u64).read_to_end(&mut bytes)? == 0 {
                return send(Parsed::Member(member));
            }
            send(Parsed::Chunk(bytes))?;
        }
    })
}

/// Only the nearest entry above `path` is looked at, because the folders above any entry were checked when it was put.
/// The search also stops at the folders above `last_path`, which keeps it short in a deep tree.
fn can_put(draft: &Draft, path: &[u8], last_path: &[u8]) -> bool {
    let manifest = draft.manifest();
    let mut unchecked = manifest.folders.ancestors(path).take_while(|above| path::under(last_path, above).is_none());
    manifest.folders.is_valid(path) && unchecked.find_map(|above| manifest.get(above)).is_none_or(EntryRef::is_folder)
}

async fn stored_entry(
    draft: &mut Draft,
    folder: &[u8],
    member: &Member,
    chunks: Vec<Chunk>,
) -> Result<Entry, FileError> {
    let Entry { mode, modified, ref kind } = member.entry;
    match kind {
        Kind::Folder => Ok(Entry { mode, modified, kind: Kind::Folder }),
        Kind::Symlink(target) => Ok(Entry { mode: 0o777, modified, kind: Kind::Symlink(target.clone()) }),
        Kind::File(ArchivedFile::Content(_)) => {
            Ok(Entry { mode, modified, kind: Kind::File(StoredFile { chunks, link: None }) })
        }
        Kind::File(ArchivedFile::HardLink(first_path)) => {
            let linked = draft.link_to(&path::join(folder, first_path)).await?;
            linked.ok_or_else(|| refusal(member, "is a hard link to nothing before it"))
        }
    }
}

fn refusal(member: &Member, cause: &str) -> FileError {
    FileError::Invalid(format!("{:?} in the archive {cause}; leave it out", String::from_utf8_lossy(&member.path)))
}
