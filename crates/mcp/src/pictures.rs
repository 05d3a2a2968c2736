//! Pictures as image content, within what is left of a reply.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::TryStreamExt;
use rmcp::model::ContentBlock;
use sandboxrun_api::{OutputFile, SandboxRun};
use sandboxrun_budget::MemoryBudget;
use sandboxrun_picture::{Error, MAX_FILE_BYTES, Picture};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::tools::Tools;

/// Limit: The images in an MCP reply.
const IMAGES: usize = 6;
/// Limit: The memory in which the MCP server decodes a picture. It decodes one at a time.
const MEMORY: u64 = 400 << 20;
/// Limit: How long an MCP reply waits for each picture to be fetched and scaled.
const TIMEOUT: Duration = Duration::from_secs(30);

static DECODING: Semaphore = Semaphore::const_new(1);

pub fn can_show(media_type: &str) -> bool {
    matches!(media_type, "image/png" | "image/jpeg")
}

pub fn content_block(picture: Picture) -> ContentBlock {
    ContentBlock::image(BASE64_STANDARD.encode(picture.bytes), picture.media_type)
}

/// For each file that is a picture, gives its index among the files, and the picture or why it is left out. The
/// pictures take at most `room` bytes together.
pub async fn of_run(
    tools: &Tools,
    run: &SandboxRun,
    files: &[OutputFile],
    mut room: usize,
) -> Vec<(usize, Result<Picture>)> {
    let mut pictures = Vec::new();
    let mut shown = Vec::new();
    for (index, file) in files.iter().enumerate() {
        if file.skipped.is_some() || !file.media_type.as_deref().is_some_and(can_show) {
            continue;
        }
        if shown.len() < IMAGES {
            shown.push(index);
        } else {
            pictures.push((index, Err(anyhow!("a reply shows at most {IMAGES} pictures"))));
        }
    }

    // The smallest go first, so that the room that they do not need goes to the larger ones.
    shown.sort_by_key(|index| files[*index].size);
    for (done, &index) in shown.iter().enumerate() {
        let share = room / (shown.len() - done);
        let scaled = timeout(TIMEOUT, fetch_and_scale(tools, run, &files[index], share)).await;
        let picture = scaled.context("it took too long to fetch and scale").flatten();
        room -= picture.as_ref().map_or(0, |picture| picture.bytes.len());
        pictures.push((index, picture));
    }

    pictures.sort_by_key(|(index, _)| *index);
    pictures
}

async fn fetch_and_scale(tools: &Tools, run: &SandboxRun, file: &OutputFile, room: usize) -> Result<Picture> {
    ensure!(file.size <= MAX_FILE_BYTES, Error::TooLarge);

    let mut content = tools.client.fetch(run, file).await?;
    let mut bytes = Vec::new();
    while let Some(chunk) = content.try_next().await.map_err(anyhow::Error::msg)? {
        bytes.extend(chunk);
        ensure!(bytes.len() as u64 <= file.size, "it was changed in the bucket");
    }
    scale(bytes, room, tools.budget.as_ref()).await
}

pub async fn scale(bytes: Vec<u8>, room: usize, budget: Option<&Arc<MemoryBudget>>) -> Result<Picture> {
    let permit = DECODING.acquire().await?;
    let mut memory = MEMORY;
    let mut reservation = None;
    if let Some(budget) = budget {
        memory = memory.min(sandboxrun_picture::memory_to_fit(&bytes)? + bytes.len() as u64 + (1 << 20));
        let reserved = timeout(TIMEOUT, budget.reserve(&["pictures"], memory)).await;
        reservation = Some(reserved.context("the service is busy; try again")?.map_err(|_| Error::TooLarge)?);
    }

    // The thread owns the permit and the memory, because it goes on even if this call is dropped.
    let scaling = tokio::task::spawn_blocking(move || {
        let _held = (permit, reservation);
        sandboxrun_picture::fit(bytes, room, memory)
    });
    Ok(scaling.await??)
}
