//! A file's bytes as a stream, wherever they are kept.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use sandboxrun_api::OutputFile;
use sha2::{Digest, Sha256};

use crate::error::Error;

pub type Content<E = Error> = BoxStream<'static, Result<Bytes, E>>;

/// Returns the content of an output that the status itself holds.
pub fn inline<E: Send + 'static>(file: &OutputFile) -> Option<Content<E>> {
    let bytes = match (&file.text, &file.base64) {
        (Some(text), _) => text.clone().into_bytes(),
        (_, Some(encoded)) => BASE64_STANDARD.decode(encoded).ok()?,
        _ => return None,
    };
    Some(stream::iter([Ok(bytes.into())]).boxed())
}

/// Passes `content` on, and ends with the error of `mismatch` unless all of it has the hash `sha256`.
pub fn pinned<E: 'static>(
    content: Content<E>,
    sha256: &str,
    mismatch: impl Future<Output = E> + Send + 'static,
) -> Content<E> {
    let start = (content, Sha256::new(), sha256.to_owned(), mismatch);
    stream::try_unfold(start, |(mut content, mut hasher, sha256, mismatch)| async move {
        let next = content.try_next().await?;
        match next {
            Some(chunk) => {
                hasher.update(&chunk);
                Ok(Some((chunk, (content, hasher, sha256, mismatch))))
            }
            None if hex::encode(hasher.finalize()) == sha256 => Ok(None),
            None => Err(mismatch.await),
        }
    })
    .boxed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn content_with_another_hash_ends_in_an_error() {
        let abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        let read = |parts: [&'static str; 2]| {
            let content = stream::iter(parts).map(|part| Ok(part.into())).boxed();
            pinned(content, abc, async { "differs".to_owned() }).try_collect::<Vec<_>>()
        };
        assert_eq!(read(["a", "bc"]).await.unwrap().concat(), b"abc");
        assert_eq!(read(["a", "b"]).await.unwrap_err(), "differs");
    }
}
