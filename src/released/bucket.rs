//! [`sandboxrun_storage`], with errors as text.

use std::time::Duration;

use futures::StreamExt;
use sandboxrun_api::OutputFile;
use sandboxrun_api::storage::Storage;
use sandboxrun_storage as current;
use tokio::sync::OwnedSemaphorePermit;

use super::WithText;

pub type Content = current::Content<String>;

pub fn inline(file: &OutputFile) -> Option<Content> {
    current::inline(file)
}

pub fn pinned(content: Content, sha256: &str, mismatch: impl Future<Output = String> + Send + 'static) -> Content {
    current::pinned(content, sha256, mismatch)
}

#[derive(Clone)]
pub struct Bucket(current::Bucket);

impl Bucket {
    pub fn open(storage: &Storage, lookup: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        current::Bucket::open(storage, lookup).map(Self).with_text()
    }

    pub async fn read(&self, key: &str) -> Result<Option<Content>, String> {
        Ok(self.0.read(key).await.with_text()?.map(|content| content.map(WithText::with_text).boxed()))
    }

    pub fn write(&self, key: String) -> Upload {
        Upload(self.0.write(key))
    }

    pub async fn holds(&self, key: &str, size: u64) -> bool {
        self.0.holds(key, size).await
    }

    pub async fn delete(&self, key: &str) -> Result<(), String> {
        self.0.delete(key).await.with_text()
    }

    pub async fn expire(&self, lifetime: Duration) -> Result<usize, String> {
        self.0.expire(lifetime).await.with_text()
    }
}

pub struct Upload(pub(super) current::Upload);

impl Upload {
    #[must_use]
    pub fn holding(self, turn: OwnedSemaphorePermit) -> Self {
        Self(self.0.holding(turn))
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), String> {
        self.0.write(bytes).await.with_text()
    }

    pub async fn finish(self) -> Result<String, String> {
        self.0.finish().await.with_text()
    }
}
