//! Everything that differs between two snapshots, with the files' content, as one stream.
//!
//! Each difference is a line of JSON, then the old content and then the new, if the line gives their lengths. The last
//! line is `null`, so a stream that was cut never looks whole. Unlike a patch or an archive, it holds nothing back.

use std::io;
use std::pin::Pin;

use crate::snapshot::{self, CHUNK, Chunk, Entry, Kind, Manifest, Store, path};
use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio_util::io::StreamReader;

use super::Content;
use super::FileError;

/// Limit: The largest file of a workspace or of another run whose content `approve` shows.
pub const MAX_REVIEWED_BYTES: u64 = 8 << 20;
/// A line holds a path and up to two targets of links, each of at most 4,095 bytes.
const MAX_LINE: u64 = 32 << 10;
/// The supervisor leaves the same folders out of a run's outputs.
const CACHES: [&[u8]; 2] = [b"__pycache__", b"node_modules"];
const BROKE_OFF: &str = "the list of the workspace's changes broke off; try again";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DifferencesParams {
    /// The old snapshot.
    pub from: String,
    /// The new snapshot.
    pub to: String,
    /// Gives only the files that were written under /work, without hidden ones and caches, and each one's new content
    /// whatever its size. Otherwise all that differs is given, with the old and new content of files up to 8 MiB.
    #[serde(default)]
    pub outputs: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    /// Absolute.
    #[serde(with = "in_base64")]
    pub path: Vec<u8>,
    pub old: Option<State>,
    pub new: Option<State>,
    /// Whether both sides have the same content, or the same target.
    pub same_content: bool,
    /// How many bytes of the old content follow, if it is sent.
    pub old_bytes: Option<u64>,
    /// How many bytes of the new content follow those, if it is sent.
    pub new_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum State {
    Folder {
        mode: u16,
    },
    File {
        mode: u16,
        size: u64,
        /// The names of one file have the same number.
        hard_link: Option<u64>,
    },
    Symlink {
        #[serde(with = "in_base64")]
        target: Vec<u8>,
    },
}

impl From<&Entry> for State {
    fn from(entry: &Entry) -> Self {
        match &entry.kind {
            Kind::Folder => Self::Folder { mode: entry.mode },
            Kind::File { link, .. } => Self::File { mode: entry.mode, size: entry.size(), hard_link: *link },
            Kind::Symlink(target) => Self::Symlink { target: target.clone() },
        }
    }
}

/// A name need not be UTF-8.
mod in_base64 {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

/// Whether a run that names no outputs returns a file at this path, which is relative to /work.
pub fn is_default_output(path: &[u8]) -> bool {
    path.split(|byte| *byte == b'/').all(|name| !name.starts_with(b".") && !CACHES.contains(&name))
}

fn is_file(entry: &Entry) -> bool {
    matches!(entry.kind, Kind::File { .. })
}

/// The files whose old and new content go with a difference. `None` if the difference is left out.
fn contents<'a>(found: &snapshot::Difference<'a>, outputs: bool) -> Option<[Option<&'a Entry>; 2]> {
    let new = found.new.filter(|new| is_file(new));
    let unchanged = found.old.zip(new).filter(|(old, new)| old.has_content_of(new));
    if outputs {
        // A file that was written again with the same content is an output too.
        let was_written = new.is_some() && unchanged.is_none_or(|(old, new)| old.modified != new.modified);
        let is_output = path::under(found.path, path::WORK).is_some_and(is_default_output);
        return (was_written && is_output).then_some([None, new]);
    }
    let is_only_touched = unchanged.is_some_and(|(old, new)| State::from(old) == State::from(new));
    let new = new.filter(|new| !is_only_touched && new.size() <= MAX_REVIEWED_BYTES);
    let old = found.old.filter(|old| new.is_some() && is_file(old) && old.size() <= MAX_REVIEWED_BYTES);
    Some([old, new])
}

enum Piece {
    Line(Option<Box<Difference>>),
    /// The next chunk that the store gives.
    Chunk,
}

pub fn write(store: &Store, old: &Manifest, new: &Manifest, outputs: bool) -> sandboxrun_storage::Content<FileError> {
    let mut pieces = Vec::new();
    let mut chunks: Vec<Chunk> = Vec::new();
    for found in old.differences(new) {
        let Some(files) = contents(&found, outputs) else { continue };
        pieces.push(Piece::Line(Some(Box::new(Difference {
            path: found.path.to_vec(),
            old: found.old.map(State::from),
            new: found.new.map(State::from),
            same_content: found.old.zip(found.new).is_some_and(|(old, new)| old.has_content_of(new)),
            old_bytes: files[0].map(Entry::size),
            new_bytes: files[1].map(Entry::size),
        }))));
        for file in files.into_iter().flatten() {
            chunks.extend(file.chunks());
            pieces.extend(file.chunks().iter().map(|_| Piece::Chunk));
        }
    }
    pieces.push(Piece::Line(None));

    let sources = (pieces.into_iter(), store.read(chunks));
    stream::try_unfold(sources, |(mut pieces, mut content)| async move {
        let mut out = Vec::new();
        while out.len() < CHUNK
            && let Some(piece) = pieces.next()
        {
            match piece {
                Piece::Line(line) => {
                    serde_json::to_writer(&mut out, &line).expect("a Vec takes any write");
                    out.push(b'\n');
                }
                Piece::Chunk => {
                    let chunk = content.try_next().await?;
                    out.extend(chunk.ok_or_else(|| FileError::Body("the bucket gave too little".into()))?);
                }
            }
        }
        Ok((!out.is_empty()).then(|| (Bytes::from(out), (pieces, content))))
    })
    .boxed()
}

/// Reads what [`write`] wrote.
pub struct Differences {
    reader: Pin<Box<dyn AsyncBufRead + Send>>,
    /// The bytes of the current difference's content that have not been read.
    unread: u64,
}

impl Differences {
    pub fn new(content: Content) -> Self {
        Self { reader: Box::pin(StreamReader::new(content.map_err(io::Error::other))), unread: 0 }
    }

    /// Passes over whatever is left of the last one's content.
    pub async fn next(&mut self) -> Result<Option<Difference>> {
        while self.chunk().await?.is_some() {}
        let mut line = Vec::new();
        (&mut self.reader).take(MAX_LINE).read_until(b'\n', &mut line).await.context(BROKE_OFF)?;
        ensure!(line.ends_with(b"\n"), BROKE_OFF);
        let difference: Option<Difference> = serde_json::from_slice(&line).context(BROKE_OFF)?;
        let lengths = difference.iter().flat_map(|found| [found.old_bytes, found.new_bytes]).flatten();
        self.unread = lengths.fold(0, u64::saturating_add);
        Ok(difference)
    }

    /// The next part of the current difference's content.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        let bytes = self.bytes(self.unread.min(CHUNK as u64)).await?;
        Ok((!bytes.is_empty()).then(|| bytes.into()))
    }

    /// The next `length` bytes of the current difference's content.
    pub async fn bytes(&mut self, length: u64) -> Result<Vec<u8>> {
        ensure!(length <= self.unread.min(MAX_REVIEWED_BYTES), "the service sent a file that is too large to hold");
        let mut bytes = vec![0; length.try_into()?];
        self.reader.read_exact(&mut bytes).await.context(BROKE_OFF)?;
        self.unread -= length;
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    async fn read_all(bytes: &[u8]) -> Result<Vec<(Difference, Vec<u8>)>> {
        let mut differences = Differences::new(stream::iter([Ok(Bytes::copy_from_slice(bytes))]).boxed());
        let mut all = Vec::new();
        while let Some(found) = differences.next().await? {
            let content = differences.bytes(found.new_bytes.unwrap_or(0)).await?;
            all.push((found, content));
        }
        Ok(all)
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn any_name_and_content_come_back_and_a_cut_stream_is_an_error(
            path: Vec<u8>,
            content in prop_oneof![any::<Vec<u8>>(), Just(b"null\n".to_vec())],
            cut: prop::sample::Index,
        ) {
            let size = content.len() as u64;
            let new = Some(State::File { mode: 0, size, hard_link: Some(u64::MAX) });
            let sent = Difference { path, old: None, new, same_content: false, old_bytes: None, new_bytes: Some(size) };
            let whole = [&serde_json::to_vec(&sent).unwrap()[..], b"\n", &content, b"null\n"].concat();
            prop_assert_eq!(futures::executor::block_on(read_all(&whole)).unwrap(), [(sent, content)]);
            prop_assert!(futures::executor::block_on(read_all(&whole[..cut.index(whole.len())])).is_err());
        }
    }
}
