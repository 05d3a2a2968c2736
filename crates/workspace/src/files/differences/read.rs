//! Reads a stream of differences, with bounds on what it holds in memory.

use std::io;
use std::pin::Pin;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::TryStreamExt;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio_util::io::StreamReader;

use super::format::{DifferenceLine, MAX_REVIEWED_BYTES};
use crate::files::content::Content;
use crate::snapshot::CHUNK;

/// A line holds a path and up to two targets of links, each of at most 4,095 bytes.
const MAX_LINE: u64 = 32 << 10;
const BROKE_OFF: &str = "the list of the workspace's changes broke off; try again";

pub struct Differences {
    reader: Pin<Box<dyn AsyncBufRead + Send>>,
    /// The bytes of the current difference's content that have not been read.
    unread: u64,
}

impl Differences {
    pub fn new(content: Content) -> Self {
        Self { reader: Box::pin(StreamReader::new(content.map_err(io::Error::other))), unread: 0 }
    }

    /// Returns the next difference, after skipping whatever is left of the last one's content.
    pub async fn next(&mut self) -> Result<Option<DifferenceLine>> {
        while self.chunk().await?.is_some() {}

        let mut line = Vec::new();
        (&mut self.reader).take(MAX_LINE).read_until(b'\n', &mut line).await.context(BROKE_OFF)?;
        ensure!(line.ends_with(b"\n"), BROKE_OFF);

        let difference: Option<DifferenceLine> = serde_json::from_slice(&line).context(BROKE_OFF)?;
        let lengths = difference.iter().flat_map(|found| [found.old_bytes, found.new_bytes]).flatten();
        self.unread = lengths.fold(0, u64::saturating_add);
        Ok(difference)
    }

    /// Reads the next part of the current difference's content.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        let bytes = self.bytes(self.unread.min(CHUNK as u64)).await?;
        Ok((!bytes.is_empty()).then(|| bytes.into()))
    }

    /// Reads the next `length` bytes of the current difference's content.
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
    use futures::{StreamExt, stream};
    use proptest::prelude::*;

    use super::*;
    use crate::files::differences::State;

    async fn read_all(bytes: &[u8]) -> Result<Vec<(DifferenceLine, Vec<u8>)>> {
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
            let sent = DifferenceLine { path, old: None, new, same_content: false, old_bytes: None, new_bytes: Some(size) };
            let whole = [&serde_json::to_vec(&sent).unwrap()[..], b"\n", &content, b"null\n"].concat();
            prop_assert_eq!(futures::executor::block_on(read_all(&whole)).unwrap(), [(sent, content)]);
            prop_assert!(futures::executor::block_on(read_all(&whole[..cut.index(whole.len())])).is_err());
        }
    }
}
