//! Shows that a body of unknown length is whole, even behind a gateway that ends a cut one cleanly.

use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, HeaderValue};
use sandboxrun_workspace::files::Content;

/// In a request, this header asks for a mark. In an answer, it gives the bytes that follow the body.
pub const END_MARK_HEADER: &str = "sandboxrun-end-mark";
pub(crate) const BROKE_OFF: &str = "the answer broke off; try again";

/// Gives the body without its mark. The stream ends in an error if the mark that `headers` announce does not come.
pub(crate) fn checked(headers: &HeaderMap, body: Content) -> Content {
    let Some(mark) = headers.get(END_MARK_HEADER).cloned() else { return body };

    let marked = MarkedBody { body, mark, last_bytes: BytesMut::new() };
    let chunks = stream::try_unfold(marked, async |mut marked| {
        let chunk = marked.next().await?;
        Ok(chunk.map(|chunk| (chunk, marked)))
    });
    chunks.try_filter(|chunk| std::future::ready(!chunk.is_empty())).boxed()
}

struct MarkedBody {
    body: Content,
    mark: HeaderValue,
    /// These bytes are not passed on yet, because they may be the mark.
    last_bytes: BytesMut,
}

impl MarkedBody {
    async fn next(&mut self) -> Result<Option<Bytes>, String> {
        let Some(chunk) = self.body.try_next().await? else {
            return if self.last_bytes == self.mark.as_bytes() { Ok(None) } else { Err(BROKE_OFF.to_owned()) };
        };

        self.last_bytes.extend_from_slice(&chunk);
        let content_length = self.last_bytes.len().saturating_sub(self.mark.len());
        Ok(Some(self.last_bytes.split_to(content_length).freeze()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn a_body_is_given_whole_and_any_start_of_it_is_an_error(content in "[a-z]{0,40}", step in 1..12_usize) {
            let headers = HeaderMap::from_iter([(END_MARK_HEADER.parse().unwrap(), "0123".parse().unwrap())]);
            let sent = format!("{content}0123");
            for end in 0..=sent.len() {
                let chunks: Vec<_> = sent.as_bytes()[..end].chunks(step).map(Bytes::copy_from_slice).map(Ok).collect();
                let read = checked(&headers, stream::iter(chunks).boxed()).map_ok(Vec::from).try_concat();
                let expected = (end == sent.len()).then(|| content.clone().into_bytes());
                prop_assert_eq!(futures::executor::block_on(read).ok(), expected);
            }
        }
    }
}
