//! Notices outputs that the code saved outside /work, from where nothing is returned.

use std::fs;
use std::path::Path;

use crate::scratch;

/// These are pictures, documents and tables. Other files in /tmp are more likely to be temporary.
const EXTENSIONS: [&str; 14] =
    ["csv", "docx", "gif", "html", "jpeg", "jpg", "mp4", "parquet", "pdf", "png", "pptx", "svg", "wav", "xlsx"];
/// The search looks at this many names in each folder.
const MAX_NAMES: usize = 32;

pub fn outputs_elsewhere() -> bool {
    ["/tmp", scratch::HOME].into_iter().any(|folder| holds_output(Path::new(folder), 1))
}

fn holds_output(folder: &Path, depth: u8) -> bool {
    let Ok(entries) = fs::read_dir(folder) else { return false };
    entries.take(MAX_NAMES).flatten().any(|entry| is_or_holds_output(&entry, depth))
}

fn is_or_holds_output(entry: &fs::DirEntry, depth: u8) -> bool {
    if entry.file_name().as_encoded_bytes().starts_with(b".") {
        return false;
    }

    let path = entry.path();
    if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
        return depth > 0 && holds_output(&path, depth - 1);
    }
    let extension = path.extension().unwrap_or_default();
    EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}
