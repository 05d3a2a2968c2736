//! Finds a job's output files, in bounded time and memory, and never through a link.

mod collected;
mod elsewhere;
mod preview;

use std::collections::VecDeque;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use collected::Collected;
pub use elsewhere::outputs_elsewhere;
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use sandboxrun_protocol::{Job, OutputFile, Skip};

use crate::file_version::FileVersion;
use crate::inputs::Inputs;

/// Limit: The depth of folders that are searched for outputs.
const MAX_DEPTH: usize = 16;
const MAX_PATH: usize = 1024;
/// Limit: The new names that the search for outputs looks at.
const MAX_ENTRIES: usize = 20_000;
/// Limit: How long the search for outputs may take.
const MAX_TIME: Duration = Duration::from_secs(2);

/// Limit: A file that a run in a workspace returns unasked, if it is no picture.
const SMALL_FILE: u64 = 256 << 10;
/// Limit: All such files of one run.
const SMALL_FILES: u64 = 512 << 10;

const RESULT: &str = "result.json";
const CACHES: [&str; 2] = ["__pycache__", "node_modules"];

#[derive(Debug, thiserror::Error)]
#[error("outputs has a bad pattern: {0}")]
pub struct BadPattern(#[from] globset::Error);

/// Which files a job wants back.
pub struct Selection<'a> {
    job: &'a Job,
    globs: Option<GlobSet>,
    result_folder: &'a Path,
}

impl<'a> Selection<'a> {
    pub fn of(job: &'a Job, result_folder: &'a Path) -> Result<Self, BadPattern> {
        let globs = job.outputs.as_deref().map(compile).transpose()?;
        Ok(Self { job, globs, result_folder })
    }

    /// No process may be left that could change `folder`, or it could swap a checked path for a link.
    pub fn collect(&self, folder: &Path, inputs: &Inputs) -> Collected {
        let mut collected = self.with_result(folder);
        let mut room = self.job.files_bytes;
        let mut entries_left = MAX_ENTRIES + inputs.files.len();
        let deadline = Instant::now() + MAX_TIME;

        // The search is breadth first, so that one deep or crowded folder does not hide the files beside it.
        let mut folders = VecDeque::from([PathBuf::new()]);
        while let Some(parent) = folders.pop_front() {
            let mut names = list(&folder.join(&parent), entries_left + 1);
            collected.more |= names.len() > entries_left;
            names.truncate(entries_left);
            entries_left -= names.len();

            for name in names {
                let path = parent.join(name);
                if !self.may_hold_output(folder, &path) {
                    continue;
                }

                let Ok(metadata) = fs::symlink_metadata(folder.join(&path)) else { continue };
                if metadata.is_dir() && skip_reason(&path, &metadata).is_none() {
                    folders.push_back(path);
                } else if self.wants(&path, &metadata, inputs) {
                    if collected.files.len() >= self.job.max_files as usize {
                        return Collected { more: true, ..collected };
                    }
                    collected.files.push(describe(&path, &metadata, &mut room));
                }
                if Instant::now() > deadline {
                    return Collected { more: true, ..collected };
                }
            }
        }
        collected
    }

    /// Chooses among the files that a run in a workspace has `written`.
    pub fn collect_among(&self, folder: &Path, inputs: &Inputs, mut written: Vec<PathBuf>) -> Collected {
        if self.globs.is_some() {
            return self.collect(folder, inputs);
        }

        written.retain(|path| path.ancestors().all(|part| self.may_hold_output(folder, part)));
        written.sort_by_cached_key(|path| output_order(path));

        if self.job.workspace.as_ref().is_some_and(|workspace| !workspace.save) {
            self.collect_all_of(folder, inputs, &written)
        } else {
            self.collect_pictures_and_small_files(folder, inputs, &written)
        }
    }

    /// The workspace keeps the run's files, so those that are left out here are not lost.
    fn collect_pictures_and_small_files(&self, folder: &Path, inputs: &Inputs, written: &[PathBuf]) -> Collected {
        let max_files = self.job.max_files as usize;
        let mut collected = self.with_result(folder);
        let mut room = self.job.files_bytes;
        let mut room_for_small_files = SMALL_FILES;

        for path in written.iter().take(max_files * 4) {
            let Ok(metadata) = fs::symlink_metadata(folder.join(path)) else { continue };
            let counted_size = if preview::is_picture(path) { 0 } else { metadata.len() };
            let fits = counted_size <= SMALL_FILE.min(room_for_small_files) && collected.files.len() < max_files;

            if fits && skip_reason(path, &metadata).is_none() && self.wants(path, &metadata, inputs) {
                room_for_small_files -= counted_size;
                collected.files.push(describe(path, &metadata, &mut room));
            }
        }
        collected
    }

    /// A read-only run's files exist nowhere else, so it returns them as a run without a workspace does.
    fn collect_all_of(&self, folder: &Path, inputs: &Inputs, written: &[PathBuf]) -> Collected {
        let mut collected = self.with_result(folder);
        let mut room = self.job.files_bytes;
        for path in written {
            let Ok(metadata) = fs::symlink_metadata(folder.join(path)) else { continue };
            if metadata.is_dir() || !self.wants(path, &metadata, inputs) {
                continue;
            }
            if collected.files.len() >= self.job.max_files as usize {
                return Collected { more: true, ..collected };
            }
            collected.files.push(describe(path, &metadata, &mut room));
        }
        collected
    }

    fn with_result(&self, folder: &Path) -> Collected {
        let mut collected =
            Collected { folder: folder.into(), result_folder: self.result_folder.into(), ..Collected::default() };
        if let Some(mut room) = self.job.result_bytes
            && let Ok(metadata) = fs::symlink_metadata(self.result_folder.join(RESULT))
        {
            collected.result = Some(describe(Path::new(RESULT), &metadata, &mut room));
        }
        collected
    }

    fn may_hold_output(&self, folder: &Path, path: &Path) -> bool {
        if self.job.result_bytes.is_some() && folder == self.result_folder && path == Path::new(RESULT) {
            return false;
        }
        if let Some(globs) = &self.globs {
            return !globs.is_empty();
        }

        !is_hidden_or_cache(path)
    }

    fn wants(&self, path: &Path, metadata: &Metadata, inputs: &Inputs) -> bool {
        let version = FileVersion::of(metadata);
        if inputs.script_version == Some(version) {
            return false;
        }

        match &self.globs {
            // A pattern that names a folder asks for all that is in it.
            Some(globs) => path.ancestors().any(|path| !path.as_os_str().is_empty() && globs.is_match(path)),
            None => inputs.files.get(path) != Some(&version),
        }
    }
}

fn is_hidden_or_cache(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b".") || CACHES.iter().any(|cache| name == *cache)
}

/// Pictures come first, and then the files nearest to /work.
fn output_order(path: &Path) -> (bool, usize, Vec<u8>) {
    (!preview::is_picture(path), path.components().count(), natural_key(path))
}

/// Returns those of the `written` files that [`Selection::collect_among`] would look at first, and no more than fit in a frame.
pub fn likeliest_outputs(mut written: Vec<PathBuf>) -> Vec<PathBuf> {
    written.retain(|path| !path.ancestors().any(is_hidden_or_cache));
    written.sort_by_cached_key(|path| output_order(path));

    let mut bytes = 0;
    let fits = |path: &PathBuf| {
        bytes += path.as_os_str().len() + 1;
        bytes <= 128 << 10
    };
    written.into_iter().take(1024).take_while(fits).collect()
}

fn compile(patterns: &[String]) -> Result<GlobSet, globset::Error> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        let pattern = pattern.trim_start_matches("/work/").trim_start_matches("./").trim_end_matches('/');
        set.add(GlobBuilder::new(pattern).literal_separator(true).build()?);
    }
    set.build()
}

/// Returns at most `max_names` names, in natural order.
fn list(folder: &Path, max_names: usize) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().take(max_names).flatten();
    let mut names: Vec<PathBuf> = entries.map(|entry| entry.file_name().into()).collect();
    names.sort_by_cached_key(|name| natural_key(name));
    names
}

/// Sorting by this key puts `figure-9.png` before `figure-10.png`.
fn natural_key(name: &Path) -> Vec<u8> {
    let mut key = Vec::new();
    for run in name.as_os_str().as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            key.extend([b'0', u8::try_from(run.len()).unwrap_or(u8::MAX)]);
        }
        key.extend(run);
    }
    key
}

/// If the file will be sent, its size is subtracted from `room`.
fn describe(path: &Path, metadata: &Metadata, room: &mut u64) -> OutputFile {
    let size = if metadata.is_file() { metadata.len() } else { 0 };
    let skipped = skip_reason(path, metadata).or((size > *room).then_some(Skip::TooLarge));
    if skipped.is_none() {
        *room -= size;
    }

    let mut path = path.to_string_lossy().into_owned();
    path.truncate(path.floor_char_boundary(MAX_PATH));
    OutputFile { path, size, skipped, preview_of: None }
}

fn skip_reason(path: &Path, metadata: &Metadata) -> Option<Skip> {
    let needed = if metadata.is_dir() { 0o500 } else { 0o400 };
    let reasons = [
        (metadata.is_symlink(), Skip::Symlink),
        (!metadata.is_file() && !metadata.is_dir(), Skip::NotRegular),
        (metadata.is_file() && metadata.nlink() > 1, Skip::HardLink),
        (path.to_str().is_none_or(|path| path.len() > MAX_PATH || path.contains(char::is_control)), Skip::BadName),
        (metadata.is_dir() && path.components().count() >= MAX_DEPTH, Skip::TooDeep),
        (metadata.mode() & needed != needed, Skip::Unreadable),
    ];
    reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
}

#[cfg(test)]
mod tests;
