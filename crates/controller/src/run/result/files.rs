//! One output file as an entry of the status.

use base64::prelude::{BASE64_STANDARD, Engine};
use sandboxrun_api::{OutputFile, text};
use sandboxrun_protocol::Skip;

use crate::buckets::BucketError;
use crate::outcome::storable;

/// How many of a file's first bytes tell its type.
pub const MAGIC: usize = 8;
/// Limit: The bytes of an output file's path.
const MAX_PATH: usize = 255;

#[derive(Debug)]
pub struct File {
    pub path: String,
    pub size: u64,
    /// This is `None` if the pod sent no content.
    pub sha256: Option<String>,
    /// The file's first bytes, which tell its type.
    pub start: Vec<u8>,
    pub body: Body,
    pub preview_of: Option<String>,
}

#[derive(Debug)]
pub enum Body {
    Inline(Vec<u8>),
    /// The content is in the bucket under this key.
    Stored(String),
    Skipped(Skipped),
}

/// Why a file's content is not returned.
#[derive(Debug, thiserror::Error)]
pub enum Skipped {
    #[error("{0}")]
    InPod(&'static str),
    #[error(transparent)]
    Bucket(BucketError),
    #[error(
        "the bucket did not take the outputs in time; check it, write less, or raise the policy's storage.transferSeconds"
    )]
    TimedOut,
}

/// The path as it is safe to show, and whether a client may safely write a file there, under a folder of its own.
pub fn name(path: &str) -> (String, bool) {
    let shown = text::excerpt(path, MAX_PATH).replace(['\n', '\r', '\t'], "?");
    let plain = shown == path && !path.contains(['\\', char::REPLACEMENT_CHARACTER]);
    let inside = path.split('/').all(|part| !matches!(part, "" | "." | ".."));
    (shown, plain && inside)
}

pub fn why(skip: Skip, has_bucket: bool) -> &'static str {
    match skip {
        Skip::Symlink => "it is a symbolic link",
        Skip::HardLink => "it has more than one hard link",
        Skip::NotRegular => "it is a FIFO, a socket or a device",
        Skip::TooDeep => "it lies too many folders deep",
        Skip::BadName => "its path is not plain text of at most 255 bytes",
        Skip::Unreadable => "it cannot be read",
        Skip::TooLarge if has_bucket => {
            "it is too large for the policy's storage; write less, or ask for a higher limit"
        }
        Skip::TooLarge => {
            "it is too large for the run object, which holds about 700 KiB of files; write less, or use a policy with storage"
        }
    }
}

impl File {
    /// The entry with no inline content.
    pub fn entry(&self) -> OutputFile {
        let entry = OutputFile {
            path: self.path.clone(),
            size: storable(self.size),
            sha256: self.sha256.clone(),
            preview_of: self.preview_of.clone(),
            media_type: self.sha256.as_ref().map(|_| media_type(&self.path, &self.start).to_owned()),
            ..OutputFile::default()
        };
        match &self.body {
            Body::Inline(_) => OutputFile { skipped: Some(why(Skip::TooLarge, false).into()), ..entry },
            Body::Stored(key) => OutputFile { key: Some(key.clone()), ..entry },
            Body::Skipped(why) => OutputFile { skipped: Some(text::excerpt(&why.to_string(), 512)), ..entry },
        }
    }

    /// Returns the entry with its content, and the bytes that the content takes, if those are at most `room`. Safe text is
    /// given as text if it fits and either `prefer_text` is set or base64 would be no shorter.
    pub fn entry_within(&self, room: usize, prefer_text: bool) -> Option<(OutputFile, usize)> {
        let Body::Inline(bytes) = &self.body else { return None };
        let entry = OutputFile { skipped: None, ..self.entry() };
        let encoded_len = bytes.len().div_ceil(3) * 4;
        let text_room = if prefer_text { room } else { room.min(encoded_len) };
        let cleaned = text::clean(bytes);
        if cleaned.as_bytes() == bytes && text::stored_len(&cleaned) <= text_room {
            let takes = text::stored_len(&cleaned);
            return Some((OutputFile { text: Some(cleaned), ..entry }, takes));
        }
        (encoded_len <= room)
            .then(|| (OutputFile { base64: Some(BASE64_STANDARD.encode(bytes)), ..entry }, encoded_len))
    }
}

/// Front ends render pictures and PDFs, so a file gets such a type only from its bytes, never from its name.
fn media_type(path: &str, start: &[u8]) -> &'static str {
    const BY_BYTES: [&str; 3] = ["image/png", "image/jpeg", "application/pdf"];
    let is_by_name =
        |guess: &&str| guess.starts_with("text/") || guess.starts_with("application/") || *guess == "image/svg+xml";
    let by_bytes = infer::get(start).map(|kind| kind.mime_type()).filter(|found| BY_BYTES.contains(found));
    let by_name =
        || mime_guess::from_path(path).first_raw().filter(|guess| is_by_name(guess) && !BY_BYTES.contains(guess));
    by_bytes.or_else(by_name).unwrap_or("application/octet-stream")
}

#[cfg(test)]
mod tests {
    use std::path::{Component, Path};

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_the_bytes_make_a_file_an_image() {
        assert_eq!(media_type("chart.png", b"<html>"), "application/octet-stream");
        assert_eq!(media_type("chart", b"\x89PNG\r\n\x1a\n"), "image/png");
        assert_eq!(name("out/Q3 résumé.csv"), ("out/Q3 résumé.csv".into(), true));
    }

    #[test]
    fn other_types_go_by_the_name() {
        for (name, expected) in [
            ("a.LOG", "text/plain"),
            ("a.csv", "text/csv"),
            ("a.tsv", "text/tab-separated-values"),
            ("a.md", "text/markdown"),
            ("a.htm", "text/html"),
            ("a.svg", "image/svg+xml"),
            ("a.json", "application/json"),
            ("a.zip", "application/zip"),
            ("a.parquet", "application/vnd.apache.parquet"),
            ("a.xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
            ("a.pdf", "application/octet-stream"),
            ("a.gif", "application/octet-stream"),
        ] {
            assert_eq!(media_type(name, b"PK\x03\x04"), expected, "{name}");
        }
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn a_path_is_always_safe_to_show_and_if_accepted_stays_inside(path in "(\\.|/|a|é|\\\\|\n|\u{1b}|\u{202e}|a{200}){0,6}") {
            let (shown, accepted) = name(&path);
            prop_assert!(shown.len() <= MAX_PATH && shown.chars().all(|c| text::is_safe(c) && !c.is_control()));
            let inside = !path.is_empty() && Path::new(&path).components().all(|part| matches!(part, Component::Normal(_)));
            prop_assert!(!accepted || (inside && shown == path));
        }
    }
}
