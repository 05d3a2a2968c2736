//! Smaller copies of the pictures that are too large to return. They are made here so that the controller never
//! decodes a picture.

use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use sandboxrun_protocol::{Job, OutputFile, Skip};

use super::collected::Collected;
use crate::scratch;

/// Limit: One preview of a picture that is too large to return.
const MAX_PREVIEW_BYTES: u64 = 200 << 10;
/// Limit: How long the supervisor goes on to further previews.
const MAX_TIME: Duration = Duration::from_secs(2);
/// A status takes this much beside its streams and its files.
const STATUS_BYTES: u64 = 6 << 10;
/// Each file takes this much of a status beside its content.
const STATUS_BYTES_PER_FILE: u64 = 400;
/// This much memory is left for the supervisor, its relays and gVisor's kernel.
const KEPT_MEMORY: u64 = 48 << 20;
const SUFFIX: &str = ".preview.jpg";

impl Collected {
    /// `stream_bytes` is the output that shares the status with the files.
    pub fn add_previews(&mut self, job: &Job, stream_bytes: u64) {
        let entry_bytes = STATUS_BYTES_PER_FILE * self.files.len() as u64;
        let rest_of_status = stream_bytes.min(job.files_bytes / 2) + STATUS_BYTES + entry_bytes;
        // Files are stored as base64, so four bytes of the status cost them three.
        let mut room = self.make_room(job.files_bytes.saturating_sub(rest_of_status * 3 / 4));

        let max_previews = (job.max_files as usize).saturating_sub(self.files.len());
        let too_large = self.files.iter().filter(|file| file.skipped == Some(Skip::TooLarge));
        let pictures = too_large.filter(|file| is_picture(Path::new(&file.path)));
        let originals: Vec<String> = pictures.take(max_previews).map(|file| file.path.clone()).collect();

        let deadline = Instant::now() + MAX_TIME;
        for (done, original) in originals.iter().enumerate() {
            if Instant::now() >= deadline {
                break;
            }
            let path = format!("{original}{SUFFIX}");
            if self.files.iter().any(|file| file.path == path) {
                continue;
            }

            let share = (room / (originals.len() - done) as u64).min(MAX_PREVIEW_BYTES);
            let Some(bytes) = scale(&self.folder.join(original), share, job.memory_bytes) else { continue };

            let size = bytes.len() as u64;
            room -= size;
            self.files.push(OutputFile { path: path.clone(), size, skipped: None, preview_of: Some(original.clone()) });
            self.previews.insert(path, bytes);
        }
    }

    /// Skips the last pictures until the files surely fit, since one that the controller drops gets no preview.
    /// Returns the room that is left.
    fn make_room(&mut self, room: u64) -> u64 {
        let mut taken: u64 = self.files.iter().filter(|file| file.skipped.is_none()).map(|file| file.size).sum();
        for file in self.files.iter_mut().rev() {
            if taken > room && file.skipped.is_none() && is_picture(Path::new(&file.path)) {
                file.skipped = Some(Skip::TooLarge);
                taken -= file.size;
            }
        }
        room.saturating_sub(taken)
    }
}

pub fn is_picture(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["png", "jpg", "jpeg"].iter().any(|known| extension.eq_ignore_ascii_case(known))
}

/// This uses only memory that is free, because the whole result would be lost if the supervisor were killed.
fn scale(path: &Path, room: u64, memory_limit: u64) -> Option<Vec<u8>> {
    let file = scratch::open_untrusted(path).ok()?;
    let size = file.metadata().ok()?.len();
    if size > sandboxrun_picture::MAX_FILE_BYTES {
        return None;
    }
    let free = memory_limit.checked_sub(scratch::used_bytes().ok()? + size + KEPT_MEMORY)?;

    let mut bytes = Vec::with_capacity(size.try_into().ok()?);
    file.take(size).read_to_end(&mut bytes).ok()?;

    let picture = sandboxrun_picture::fit(bytes, room.try_into().ok()?, free / 2).ok()?;
    picture.is_scaled.then_some(picture.bytes)
}
