//! Fetches wheels from a policy's mirror, and checks their hashes on the way to the pod.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use html5gum::emitters::callback::{CallbackEmitter, CallbackEvent};
use html5gum::{IoReader, Span, Tokenizer};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use reqwest::{Client, Response, StatusCode};
use sandboxrun_api::plan::packages::Wheel;
use sandboxrun_api::text::excerpt;
use sha2::{Digest, Sha256};
use tokio_util::io::{StreamReader, SyncIoBridge};
use url::Url;

/// Limit: One wheel.
const MAX_WHEEL_BYTES: usize = 1 << 30;
/// Limit: A package's page on the mirror.
const MAX_PAGE_BYTES: u64 = 64 << 20;
/// Limit: The links to wheels that are remembered.
const MAX_LINKS: usize = 4096;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WheelError {
    #[error("package \"{name}\" could not be fetched from the policy's mirror: {}", excerpt(&cause.to_string(), 512))]
    NotFetched { name: String, cause: MirrorError },
    #[error(
        "package \"{}\" was altered: the mirror's {} has SHA-256 {found}, and the policy pins {}; tell the policy's owner",
        wheel.name, wheel.filename, wheel.sha256
    )]
    Altered { wheel: Box<Wheel>, found: String },
}

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MirrorError {
    #[error("{0:#}")]
    Unreachable(Arc<anyhow::Error>),
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("it does not list {0}")]
    NotListed(String),
    #[error("its link is not a URL: {0}")]
    BadLink(#[from] url::ParseError),
    #[error("the wheel is above the limit of 1 GiB")]
    TooLarge,
}

/// Without the URL, which a mirror may have signed.
impl From<reqwest::Error> for MirrorError {
    fn from(error: reqwest::Error) -> Self {
        Self::Unreachable(Arc::new(error.without_url().into()))
    }
}

#[derive(Default)]
pub struct Wheels {
    client: OnceLock<Result<Client, MirrorError>>,
    /// Where each file was last found, by its page and name. A page can be larger than the wheel.
    links: Mutex<HashMap<String, Url>>,
}

impl Wheels {
    pub fn new() -> Self {
        Self::default()
    }

    /// The wheel's bytes. They are the vetted ones only if the stream ends without an error.
    pub async fn fetch(&self, wheel: &Wheel) -> Result<BoxStream<'static, Result<Bytes, WheelError>>, WheelError> {
        let response = self.open(wheel).await.map_err(|cause| not_fetched(wheel, cause))?;
        let download = Download { response, wheel: wheel.clone(), hash: Sha256::new(), size: 0 };
        Ok(stream::try_unfold(download, Download::next).boxed())
    }

    async fn open(&self, wheel: &Wheel) -> Result<Response, MirrorError> {
        let page = format!("{}/{}/", wheel.mirror.trim_end_matches('/'), wheel.name);
        let key = format!("{page}{}", wheel.filename);
        let known = self.links.lock().get(&key).cloned();
        // Some mirrors sign their links, which then expire.
        if let Some(link) = known
            && let Ok(response) = self.get(link.as_str(), "*/*").await
        {
            return Ok(response);
        }
        let link = find_link(self.get(&page, "text/html").await?, &wheel.filename).await?;
        let response = self.get(link.as_str(), "*/*").await?;
        let mut links = self.links.lock();
        if links.len() >= MAX_LINKS {
            links.clear();
        }
        links.insert(key, link);
        Ok(response)
    }

    async fn get(&self, url: &str, accept: &str) -> Result<Response, MirrorError> {
        let client = self.client.get_or_init(client).as_ref().map_err(Clone::clone)?;
        let response = client.get(url).header("accept", accept).send().await?;
        if response.status().is_success() { Ok(response) } else { Err(MirrorError::Status(response.status())) }
    }
}

fn client() -> Result<Client, MirrorError> {
    let builder = || Client::builder().connect_timeout(Duration::from_secs(10)).read_timeout(Duration::from_secs(30));
    // An image with no certificate authorities can still use a mirror over plain HTTP.
    Ok(builder().build().or_else(|_| builder().tls_certs_only([]).build())?)
}

/// Reads the page as it arrives, and no further than the link.
async fn find_link(page: Response, filename: &str) -> Result<Url, MirrorError> {
    let (base, wanted) = (page.url().clone(), filename.to_owned());
    let html = SyncIoBridge::new(StreamReader::new(
        page.bytes_stream().map_err(|error| io::Error::other(error.without_url())),
    ));
    let found = tokio::task::spawn_blocking(move || link_in(html.take(MAX_PAGE_BYTES), &wanted)).await;
    let link =
        found.map_err(io::Error::from).flatten().map_err(|error| MirrorError::Unreachable(Arc::new(error.into())))?;
    Ok(base.join(&link.ok_or_else(|| MirrorError::NotListed(filename.to_owned()))?)?)
}

fn link_in(html: impl Read, filename: &str) -> io::Result<Option<String>> {
    let mut in_href = false;
    let hrefs = CallbackEmitter::new(|event: CallbackEvent<'_>, _: Span<()>| {
        let link = match event {
            CallbackEvent::AttributeValue { value } if in_href => str::from_utf8(value).ok(),
            _ => None,
        };
        in_href = matches!(event, CallbackEvent::AttributeName { name: b"href" });
        let last = link?.split(['#', '?']).next()?.rsplit('/').next()?;
        link.filter(|_| percent_decode_str(last).eq(filename.bytes())).map(str::to_owned)
    });
    Tokenizer::new_with_emitter(IoReader::new(html), hrefs).next().transpose()
}

struct Download {
    response: Response,
    wheel: Wheel,
    hash: Sha256,
    size: usize,
}

impl Download {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>, WheelError> {
        let Some(chunk) = self.response.chunk().await.map_err(|error| not_fetched(&self.wheel, error.into()))? else {
            let found = hex::encode(self.hash.finalize());
            return if found == self.wheel.sha256 {
                Ok(None)
            } else {
                Err(WheelError::Altered { wheel: self.wheel.into(), found })
            };
        };
        self.size += chunk.len();
        if self.size > MAX_WHEEL_BYTES {
            return Err(not_fetched(&self.wheel, MirrorError::TooLarge));
        }
        self.hash.update(&chunk);
        Ok(Some((chunk, self)))
    }
}

fn not_fetched(wheel: &Wheel, cause: MirrorError) -> WheelError {
    WheelError::NotFetched { name: wheel.name.clone(), cause }
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;
    use proptest::prelude::*;
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

    use super::*;

    const FILE: &str = "demo-1.0+cpu-py3-none-any.whl";

    async fn mirror() -> String {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/simple", listener.local_addr().unwrap());
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let mut lines = BufReader::new(&mut stream).lines();
                let first = lines.next_line().await.unwrap().unwrap();
                while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
                let older = "<a href=\"/files/demo-0.9-py3-none-any.whl\">old</a>".repeat(9000);
                let (status, body) = match first.split(' ').nth(1).unwrap() {
                    "/simple/demo/" => {
                        (200, older + "<a href='../../f/demo-1.0%2Bcpu-py3-none-any.whl?a=1&amp;b=2#x'>")
                    }
                    "/f/demo-1.0%2Bcpu-py3-none-any.whl?a=1&b=2" => (200, "wheel".into()),
                    _ => (404, String::new()),
                };
                let head =
                    format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
                stream.write_all((head + &body).as_bytes()).await.unwrap();
            }
        });
        url
    }

    #[tokio::test]
    async fn only_the_pinned_bytes_arrive_without_an_error() {
        #[allow(deprecated, reason = "the provider that main installs")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let sha256 = hex::encode(Sha256::digest("wheel"));
        let good = Wheel { name: "demo".into(), filename: FILE.into(), mirror: mirror().await, sha256 };
        let wheels = Wheels::new();
        let fetch = async |wheel: Wheel| wheels.fetch(&wheel).await?.try_collect::<Vec<_>>().await;
        assert_eq!(fetch(good.clone()).await.unwrap().concat(), b"wheel");
        for (bad, expected) in [
            (Wheel { sha256: "0".repeat(64), ..good.clone() }, "package \"demo\" was altered"),
            (Wheel { filename: "demo-2-py3-none-any.whl".into(), ..good.clone() }, "does not list demo-2-"),
            (
                Wheel { name: "gone".into(), ..good.clone() },
                "\"gone\" could not be fetched from the policy's mirror: it answered 404",
            ),
        ] {
            let message = fetch(bad).await.unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn a_link_is_found_among_any_text_and_only_by_its_whole_name(mut noise in any::<Vec<u8>>()) {
            noise.retain(|byte| *byte != b'<');
            let find = |name: &str| {
                let page = [&noise, format!("<a title={FILE} HREF=\"/x/{name}#sha256=0\">").as_bytes(), &noise].concat();
                link_in(&*page, FILE).unwrap()
            };
            prop_assert_eq!(find(FILE), Some(format!("/x/{FILE}#sha256=0")));
            prop_assert_eq!(find(&format!("not{FILE}")), None);
            prop_assert_eq!(find(&format!("{FILE}.metadata")), None);
        }
    }
}
