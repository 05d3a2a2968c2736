//! Encodes a JSON answer as it is read. The whole text is never held, because escaping control characters can make it six
//! times as large as the names in it.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use serde::Serialize;
use tokio::sync::mpsc;

use super::content::Content;

const PIECE: usize = 64 << 10;
/// An answer of up to this many bytes is kept whole.
const MAX_KEPT: usize = 4 * PIECE;

/// Returns the content and its length. A long answer is encoded twice, the first time only to learn its length.
pub async fn streamed(value: impl Serialize + Send + Sync + 'static) -> (Content, u64) {
    let value = Arc::new(value);
    let mut first_pass = pieces(value.clone());
    let mut size = 0;
    let mut kept = Vec::new();
    while let Some(piece) = first_pass.recv().await {
        size += piece.len();
        if size <= MAX_KEPT {
            kept.push(Ok(piece));
        }
    }
    if size <= MAX_KEPT {
        return (stream::iter(kept).boxed(), size as u64);
    }

    let mut second_pass = pieces(value);
    let content = stream::poll_fn(move |context| second_pass.poll_recv(context)).map(Ok);
    (content.boxed(), size as u64)
}

/// The encoding stops when the receiver is dropped.
fn pieces(value: Arc<impl Serialize + Send + Sync + 'static>) -> mpsc::Receiver<Bytes> {
    let (sender, receiver) = mpsc::channel(1);
    tokio::task::spawn_blocking(move || {
        let mut writer = BufWriter::with_capacity(PIECE, ChannelWriter(sender));
        serde_json::to_writer(&mut writer, &*value)?;
        writer.flush()
    });
    receiver
}

struct ChannelWriter(mpsc::Sender<Bytes>);

impl Write for ChannelWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Bytes::copy_from_slice(bytes)).map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;

    use super::*;

    #[tokio::test]
    async fn an_answer_of_any_size_has_its_length_and_comes_in_small_pieces() {
        for names in [0, 1, 5000] {
            let value = vec!["\u{1}é".repeat(20); names];
            let (content, size) = streamed(value.clone()).await;
            let pieces: Vec<_> = content.try_collect().await.unwrap();
            assert!(pieces.iter().all(|piece| piece.len() <= PIECE));
            assert_eq!(pieces.concat(), serde_json::to_vec(&value).unwrap());
            assert_eq!(pieces.concat().len() as u64, size);
        }
    }
}
