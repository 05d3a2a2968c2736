//! The exact bytes of a run's streams and files.

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use sandboxrun_api::egress::Decision;
use sandboxrun_api::{OutputFile, RunStatus, SandboxRun};
use sandboxrun_storage as bucket;

use super::{Client, Content};

#[derive(Clone, Copy)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    /// The bytes that the status kept, and how many the code wrote.
    pub fn of(self, status: &RunStatus) -> (Vec<u8>, u64) {
        let (text, exact, written) = match self {
            Self::Stdout => (&status.stdout, &status.stdout_base64, status.stdout_bytes),
            Self::Stderr => (&status.stderr, &status.stderr_base64, status.stderr_bytes),
        };
        let exact = exact.as_ref().and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
        let kept = exact.unwrap_or_else(|| text.clone().into_bytes());
        let written = written.unwrap_or(kept.len() as u64);
        (kept, written)
    }
}

/// Each destination that the proxy denied or could not reach, with the reason.
pub fn refused_requests(status: &RunStatus) -> impl Iterator<Item = String> {
    let destinations = status.egress.iter().flat_map(|egress| &egress.destinations);
    destinations
        .filter(|entry| entry.decision != Decision::Allowed)
        .map(|entry| format!("{}: {}", entry.host, entry.message))
}

impl Client {
    /// An output's content, from the status or the bucket. The stream ends in an error if its hash differs.
    pub async fn fetch(&self, run: &SandboxRun, file: &OutputFile) -> Result<Content> {
        let content = if let Some(content) = bucket::inline(file) {
            content
        } else {
            ensure!(file.key.is_some(), "the run did not return its content");
            self.backend.download(run, file).await?
        };
        let changed = async { "its sha256 is not the one in the status, so it was changed in the bucket".to_owned() };
        Ok(bucket::pinned(content, file.sha256.as_deref().unwrap_or_default(), changed))
    }
}
