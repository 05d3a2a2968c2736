//! Fetches the exact bytes of a run's output file.

use anyhow::{Result, ensure};
use sandboxrun_api::{OutputFile, SandboxRun};
use sandboxrun_workspace::files::Content;

use crate::client::Client;

impl Client {
    /// Gives an output's content, from the status or the bucket. The stream ends in an error if its hash differs.
    pub async fn fetch(&self, run: &SandboxRun, file: &OutputFile) -> Result<Content> {
        let content = if let Some(content) = sandboxrun_storage::inline(file) {
            content
        } else {
            ensure!(file.key.is_some(), "the run did not return its content");
            self.backend.download(run, file).await?
        };

        let changed = async { "its sha256 is not the one in the status, so it was changed in the bucket".to_owned() };
        Ok(sandboxrun_storage::pinned(content, file.sha256.as_deref().unwrap_or_default(), changed))
    }
}
