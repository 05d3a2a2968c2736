//! One file's section of a patch, in git's format.

use std::fmt::Write;

use sha1::{Digest, Sha1};

use super::hunks::write_hunks;
use crate::snapshot::Entry;

/// A file with more lines is given as binary, since comparing takes memory for each line.
const MAX_LINES: usize = 200_000;
const BASE85: &[u8; 85] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/// A line of a binary patch encodes at most this many bytes.
const BINARY_LINE: usize = 52;

/// A file or a link as git sees it. The content of a link is its target.
pub struct Blob {
    pub mode: &'static str,
    pub content: Vec<u8>,
}

pub fn git_mode(entry: &Entry) -> &'static str {
    if entry.is_symlink() {
        "120000"
    } else if entry.mode & 0o100 != 0 {
        "100755"
    } else {
        "100644"
    }
}

/// With `text_only`, a binary file is only named.
pub fn section(name: &[u8], old: Option<&Blob>, new: Option<&Blob>, text_only: bool) -> Vec<u8> {
    let old_name = quoted("a/", name);
    let new_name = quoted("b/", name);
    let mut section = format!("diff --git {old_name} {new_name}\n{}", mode_lines(old, new)).into_bytes();

    let old_content = old.map_or(&[][..], |blob| &blob.content);
    let new_content = new.map_or(&[][..], |blob| &blob.content);
    if old_content == new_content {
        return section;
    }
    section.extend(format!("index {}..{}\n", blob_id(old), blob_id(new)).bytes());

    match (text_lines(old_content), text_lines(new_content)) {
        (Some(old_lines), Some(new_lines)) => {
            let from = if old.is_some() { &old_name } else { "/dev/null" };
            let to = if new.is_some() { &new_name } else { "/dev/null" };
            section.extend(format!("--- {from}\n+++ {to}\n").bytes());
            write_hunks(&old_lines, &new_lines, &mut section);
        }
        _ if text_only => {
            section.extend(format!("Binary or very long files {old_name} and {new_name} differ\n").bytes());
        }
        _ => section.extend(binary_patch(new_content).bytes()),
    }
    section
}

fn mode_lines(old: Option<&Blob>, new: Option<&Blob>) -> String {
    match (old, new) {
        (None, Some(new)) => format!("new file mode {}\n", new.mode),
        (Some(old), None) => format!("deleted file mode {}\n", old.mode),
        (Some(old), Some(new)) if old.mode != new.mode => format!("old mode {}\nnew mode {}\n", old.mode, new.mode),
        _ => String::new(),
    }
}

/// Returns the lines with their line ends, or `None` if the content is to be given as binary.
fn text_lines(content: &[u8]) -> Option<Vec<&[u8]>> {
    if content.contains(&0) {
        return None;
    }
    let lines: Vec<_> = content.split_inclusive(|byte| *byte == b'\n').take(MAX_LINES + 1).collect();
    (lines.len() <= MAX_LINES).then_some(lines)
}

/// Git quotes a name as C does, if it has a space or a byte that needs an escape.
pub fn quoted(prefix: &str, name: &[u8]) -> String {
    let mut text = prefix.to_owned();
    for byte in name {
        let _ = match byte {
            b'"' | b'\\' => write!(text, "\\{}", char::from(*byte)),
            b' '..=b'~' => text.write_char(char::from(*byte)),
            _ => write!(text, "\\{byte:03o}"),
        };
    }
    if text.contains(['\\', ' ']) { format!("\"{text}\"") } else { text }
}

fn blob_id(blob: Option<&Blob>) -> String {
    let Some(Blob { content, .. }) = blob else { return "0".repeat(40) };
    let header = format!("blob {}\0", content.len());
    hex::encode(Sha1::new().chain_update(header).chain_update(content).finalize())
}

/// The content is deflated and then written in base 85. Each line starts with a letter for its length, `A` for 1.
fn binary_patch(content: &[u8]) -> String {
    let mut text = format!("GIT binary patch\nliteral {}\n", content.len());
    let deflated = miniz_oxide::deflate::compress_to_vec_zlib(content, 1);
    for line in deflated.chunks(BINARY_LINE) {
        text.push(char::from(BASE85[9 + line.len()]));
        for group in line.chunks(4) {
            let mut padded = [0; 4];
            padded[..group.len()].copy_from_slice(group);
            let number = u32::from_be_bytes(padded) as usize;
            for exponent in (0..5).rev() {
                text.push(char::from(BASE85[number / 85_usize.pow(exponent) % 85]));
            }
        }
        text.push('\n');
    }
    text + "\n"
}
