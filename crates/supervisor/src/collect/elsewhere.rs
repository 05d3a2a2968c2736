//! Notices outputs that the code saved where none is returned from.

use std::fs;
use std::path::Path;

use crate::scratch;

/// Pictures, documents and tables. Other files in /tmp are more likely to be temporary.
const EXTENSIONS: [&str; 14] =
    ["csv", "docx", "gif", "html", "jpeg", "jpg", "mp4", "parquet", "pdf", "png", "pptx", "svg", "wav", "xlsx"];
/// In each folder.
const MAX_NAMES: usize = 32;

pub fn outputs_elsewhere() -> bool {
    ["/tmp", scratch::HOME].into_iter().any(|folder| holds_output(Path::new(folder), 1))
}

fn holds_output(folder: &Path, depth: u8) -> bool {
    let entries = fs::read_dir(folder).into_iter().flatten().take(MAX_NAMES).flatten();
    entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")).any(|entry| {
        let path = entry.path();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            return depth > 0 && holds_output(&path, depth - 1);
        }
        path.extension().is_some_and(|extension| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)))
    })
}
