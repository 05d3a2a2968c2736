//! A run's pictures as image content, within what is left of a reply.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use sandboxrun_api::{OutputFile, SandboxRun};
use sandboxrun_budget::Budget;
use sandboxrun_client::Client;
use sandboxrun_picture::{Error, MAX_FILE_BYTES, Picture};
use tokio::sync::Semaphore;

/// Limit: The images in an MCP reply.
const IMAGES: usize = 6;
/// Limit: The memory in which the MCP server decodes a picture. It decodes one at a time.
const MEMORY: u64 = 400 << 20;
/// Limit: How long an MCP reply waits for each picture to be fetched and scaled.
const PATIENCE: Duration = Duration::from_secs(30);

static DECODING: Semaphore = Semaphore::const_new(1);
/// Set in the HTTP service, where decoding shares the memory with requests.
pub static BUDGET: OnceLock<Arc<Budget>> = OnceLock::new();

/// For each file that is a picture, its place among the files and the picture or why it is left out. The pictures
/// take at most `room` bytes together.
pub async fn of(
    session: &Client,
    run: &SandboxRun,
    files: &[OutputFile],
    mut room: usize,
) -> Vec<(usize, Result<Picture>)> {
    let is_picture = |file: &OutputFile| matches!(file.media_type.as_deref(), Some("image/png" | "image/jpeg"));
    let mut chosen: Vec<_> =
        files.iter().enumerate().filter(|(_, file)| is_picture(file) && file.skipped.is_none()).collect();
    let beyond = chosen.split_off(chosen.len().min(IMAGES));
    let too_many = || Err(anyhow::anyhow!("a reply shows at most {IMAGES} pictures"));
    let mut pictures: Vec<_> = beyond.into_iter().map(|(place, _)| (place, too_many())).collect();
    // The smallest first, so that what they do not need goes to the larger ones.
    chosen.sort_by_key(|(_, file)| file.size);
    for (done, (place, file)) in chosen.iter().enumerate() {
        let fitted = tokio::time::timeout(PATIENCE, fit(session, run, file, room / (chosen.len() - done))).await;
        let picture = fitted.context("it took too long to fetch and scale").flatten();
        room -= picture.as_ref().map_or(0, |picture| picture.bytes.len());
        pictures.push((*place, picture));
    }
    pictures.sort_by_key(|(place, _)| *place);
    pictures
}

async fn fit(session: &Client, run: &SandboxRun, file: &OutputFile, room: usize) -> Result<Picture> {
    ensure!(file.size <= MAX_FILE_BYTES, Error::TooLarge);
    let (mut content, mut bytes) = (session.fetch(run, file).await?, Vec::new());
    while let Some(chunk) = content.try_next().await.map_err(anyhow::Error::msg)? {
        bytes.extend(chunk);
        ensure!(bytes.len() as u64 <= file.size, "it was changed in the bucket");
    }
    scale(bytes, room).await
}

pub async fn scale(bytes: Vec<u8>, room: usize) -> Result<Picture> {
    let permit = DECODING.acquire().await?;
    let mut memory = MEMORY;
    let mut reservation = None;
    if let Some(budget) = BUDGET.get() {
        memory = memory.min(sandboxrun_picture::memory_to_fit(&bytes)? + bytes.len() as u64 + (1 << 20));
        let reserved = tokio::time::timeout(PATIENCE, budget.reserve(&["pictures"], memory)).await;
        reservation = Some(reserved.context("the service is busy; try again")?.map_err(|_| Error::TooLarge)?);
    }
    let scaling = tokio::task::spawn_blocking(move || {
        let _held = (permit, reservation);
        sandboxrun_picture::fit(bytes, room, memory)
    });
    Ok(scaling.await??)
}
