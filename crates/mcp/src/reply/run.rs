//! The result of a tool that runs code: the run's summary and its pictures.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use kube::ResourceExt;
use rmcp::model::{CallToolResult, ContentBlock};
use sandboxrun_api::text::excerpt;
use sandboxrun_api::{Reason, RunStatus, SandboxRun};

use super::summary::Summary;
use super::words::RunTool;
use crate::pictures;
use crate::tools::Tools;

/// Limit: A whole MCP reply, in bytes. Some hosts refuse one above 1 MB.
const REPLY_BYTES: usize = 900_000;
/// This much is kept free for the message's envelope, and for what is said of each picture once it has been scaled.
const MARGIN: usize = 24 << 10;

pub struct RunReply {
    summary: Summary,
    images: Vec<ContentBlock>,
    is_error: bool,
}

impl RunReply {
    pub async fn finished(tools: &Tools, run: &SandboxRun) -> Result<Self> {
        let mut status = run.status.clone().unwrap_or_default();
        RunTool::of(&tools.client, run).await.reword(&mut status);

        let mut summary = Summary::of(run.name_any(), &status);
        summary.workspace = run.spec.workspace.as_ref().map(|workspace| workspace.name.clone());

        // The pictures get what the text leaves, and base64 takes four bytes for three.
        let text_bytes = serde_json::to_vec(&CallToolResult::structured(serde_json::to_value(&summary)?))?.len();
        let room = REPLY_BYTES.saturating_sub(text_bytes + MARGIN) / 4 * 3;

        let mut images = Vec::new();
        for (index, picture) in pictures::of_run(tools, run, &status.files, room).await {
            let listed = &mut summary.untrusted.files[index];
            match picture {
                Ok(picture) => {
                    listed.image_note = picture.is_scaled.then(|| "scaled down to fit this reply".to_owned());
                    images.push(pictures::content_block(picture));
                    listed.image = Some(images.len());
                }
                Err(error) => listed.image_note = Some(excerpt(&format!("not shown: {error:#}"), 300)),
            }
        }
        if summary.untrusted.files.iter().any(|file| file.image_note.is_some()) {
            summary.truncated.push("images".to_owned());
        }
        let is_error = status.known_reason() != Some(Reason::Completed) || status.failed_transfer().is_some();
        Ok(Self { summary, images, is_error })
    }

    /// `status` is empty until the controller has taken the run up.
    pub fn unfinished(name: &str, status: &RunStatus) -> Self {
        let mut summary = Summary::of(name.to_owned(), status);
        summary.finished = false;
        if summary.reason.is_empty() {
            summary.reason = Reason::Queued.to_string();
        }
        summary.hints.push(format!("The run goes on. Call wait_for_run with run {name:?}; do not run the code again."));
        Self { summary, images: Vec::new(), is_error: false }
    }

    pub fn saved(&mut self, folder: Option<&Path>, outcome: Result<()>) {
        self.summary.saved_in = folder.map(|folder| folder.display().to_string());
        if let Err(error) = outcome {
            // The error names a file, whose name the code chose.
            let _ = writeln!(std::io::stderr(), "sandboxrun: {}", excerpt(&format!("{error:#}"), 2048));
            self.summary.hints.push("Not every file could be saved; this server's log says why.".to_owned());
        }
    }

    pub fn into_result(self) -> Result<CallToolResult> {
        let value = serde_json::to_value(&self.summary)?;
        let mut result =
            if self.is_error { CallToolResult::structured_error(value) } else { CallToolResult::structured(value) };
        result.content.extend(self.images);
        Ok(result)
    }
}
