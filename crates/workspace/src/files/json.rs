//! An answer in JSON, encoded as it is read. Control characters make it up to six times as large as its names.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use serde::Serialize;
use tokio::sync::mpsc;

use super::Content;

const PIECE: usize = 64 << 10;

/// The content and its length. A short answer is kept whole, and a long one is encoded twice to learn its length.
pub async fn streamed(value: impl Serialize + Send + Sync + 'static) -> (Content, u64) {
    let value = Arc::new(value);
    let mut first_pass = pieces(value.clone());
    let mut size = 0;
    let mut kept = Vec::new();
    while let Some(piece) = first_pass.recv().await {
        size += piece.len();
        kept.extend((size <= 4 * PIECE).then_some(Ok(piece)));
    }
    if size <= 4 * PIECE {
        return (stream::iter(kept).boxed(), size as u64);
    }
    let mut second_pass = pieces(value);
    (stream::poll_fn(move |context| second_pass.poll_recv(context)).map(Ok).boxed(), size as u64)
}

/// The encoding stops when the receiver is dropped.
fn pieces(value: Arc<impl Serialize + Send + Sync + 'static>) -> mpsc::Receiver<Bytes> {
    let (sender, receiver) = mpsc::channel(1);
    tokio::task::spawn_blocking(move || {
        let mut writer = BufWriter::with_capacity(PIECE, Sending(sender));
        serde_json::to_writer(&mut writer, &*value).map_err(io::Error::from).and_then(|()| writer.flush())
    });
    receiver
}

struct Sending(mpsc::Sender<Bytes>);

impl Write for Sending {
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
