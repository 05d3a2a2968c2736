//! Fetches wheels from a policy's mirror, and checks their hashes on the way to the pod.

mod index;
mod mirror;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
pub use mirror::Login;
use mirror::{Http, Mirror, MirrorError};
use parking_lot::Mutex;
use reqwest::Response;
use sandboxrun_api::plan::packages::Wheel;
use sandboxrun_api::text::excerpt;
use sha2::{Digest, Sha256};
use url::Url;

/// Limit: One wheel.
const MAX_WHEEL_BYTES: usize = 1 << 30;
/// Limit: The links to wheels that are remembered.
const MAX_LINKS: usize = 4096;
/// Limit: How often a wheel's download may break off and be taken up again.
const MAX_BREAKS: u8 = 5;

#[derive(Debug, thiserror::Error)]
pub enum WheelError {
    #[error("package \"{name}\" could not be fetched from the policy's mirror: {}", excerpt(&cause.to_string(), 512))]
    NotFetched { name: String, cause: MirrorError },
    #[error(
        "package \"{}\" was altered: the mirror's {} has SHA-256 {found}, and the policy pins {}; tell the policy's owner",
        wheel.name, wheel.filename, wheel.sha256
    )]
    Altered { wheel: Box<Wheel>, found: String },
}

#[derive(Default)]
pub struct Wheels {
    http: Http,
    /// Where each file was last found, by its page and name. A page can be larger than the wheel.
    links: Mutex<HashMap<String, Url>>,
}

impl Wheels {
    /// The wheel's bytes. They are the vetted ones only if the stream ends without an error.
    pub async fn fetch(
        &self,
        wheel: &Wheel,
        login: Option<&Login>,
    ) -> Result<BoxStream<'static, Result<Bytes, WheelError>>, WheelError> {
        let download = self.open(wheel, login).await.map_err(|cause| not_fetched(wheel, cause))?;
        Ok(stream::try_unfold(download, Download::next).boxed())
    }

    async fn open(&self, wheel: &Wheel, login: Option<&Login>) -> Result<Download, MirrorError> {
        let page = Url::parse(&format!("{}/{}/", wheel.mirror.trim_end_matches('/'), wheel.name))?;
        let mirror = self.http.mirror(&page, login)?;
        let begin = async |link: Url| {
            let response = mirror.get(&link, "*/*").await?;
            Ok(Download {
                mirror: mirror.clone(),
                link,
                response,
                wheel: wheel.clone(),
                hash: Sha256::new(),
                size: 0,
                to_skip: 0,
                breaks: 0,
            })
        };

        let key = format!("{page}{}", wheel.filename);
        let known = self.links.lock().get(&key).cloned();
        // Some mirrors sign their links, which then expire.
        if let Some(link) = known
            && let Ok(download) = begin(link).await
        {
            return Ok(download);
        }
        let link = index::find_link(mirror.get(&page, index::ACCEPT).await?, &wheel.filename).await?;
        self.remember(key, link.clone());
        begin(link).await
    }

    fn remember(&self, key: String, link: Url) {
        let mut links = self.links.lock();
        if links.len() >= MAX_LINKS {
            links.clear();
        }
        links.insert(key, link);
    }
}

struct Download {
    mirror: Mirror,
    link: Url,
    response: Response,
    wheel: Wheel,
    hash: Sha256,
    size: usize,
    /// The bytes at the start of `response` that an earlier one delivered before it broke off.
    to_skip: usize,
    breaks: u8,
}

impl Download {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>, WheelError> {
        let Some(chunk) = self.chunk().await.map_err(|cause| not_fetched(&self.wheel, cause))? else {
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

    async fn chunk(&mut self) -> Result<Option<Bytes>, MirrorError> {
        loop {
            match self.response.chunk().await {
                Ok(Some(chunk)) if chunk.len() <= self.to_skip => self.to_skip -= chunk.len(),
                Ok(chunk) => return Ok(chunk.map(|chunk| chunk.slice(std::mem::take(&mut self.to_skip)..))),
                Err(error) if self.breaks == MAX_BREAKS => return Err(error.into()),
                Err(_) => {
                    self.response = self.mirror.get(&self.link, "*/*").await?;
                    self.to_skip = self.size;
                    self.breaks += 1;
                }
            }
        }
    }
}

fn not_fetched(wheel: &Wheel, cause: MirrorError) -> WheelError {
    WheelError::NotFetched { name: wheel.name.clone(), cause }
}
