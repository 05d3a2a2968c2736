//! Reads the records that the glue's `cell.py` and `variables.py` leave. The code can forge all of them.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::file_version::FileVersion;
use crate::scratch::{self, Layout};

/// Limit: What is read of a cell's displays.
const MAX_DISPLAY_BYTES: u64 = 512 << 10;
/// A record of this size fits in a frame even if each byte takes six in JSON.
const MAX_RECORD_BYTES: usize = 160 << 10;
const MAX_FIELDS: usize = 1100;
const MAX_RECORDS: usize = 65;

pub type Record = Vec<(String, String)>;

/// The variables lie here in the home folder.
pub const VARIABLES: &str = ".sandboxrun/variables";
/// This file is there while the variables are being saved.
pub const NEW_INDEX: &str = "index.new";

fn folder() -> PathBuf {
    Path::new(scratch::HOME).join(VARIABLES)
}

/// A cell saves its variables by replacing this file, which begins with a record of their names.
fn index() -> PathBuf {
    folder().join("index")
}

/// Returns the variables' folder if their save was begun and not ended. The glue changes large files in place, so the
/// folder then holds neither this cell's variables nor all of the earlier ones.
pub fn half_saved() -> Option<PathBuf> {
    fs::symlink_metadata(folder().join(NEW_INDEX)).is_ok().then(folder)
}

pub fn index_version() -> Option<FileVersion> {
    fs::symlink_metadata(index()).ok().map(|found| FileVersion::of(&found))
}

pub fn displays() -> Vec<Record> {
    parse(&read(&Layout::pod().glue().join("displays"), MAX_DISPLAY_BYTES))
}

/// `before` is the [`index_version`] from before the code ran.
pub fn variables(before: Option<&FileVersion>) -> Record {
    let state = if index_version().as_ref() == before { "earlier" } else { "saved" };
    let names = parse(&read(&index(), MAX_RECORD_BYTES as u64)).into_iter().next();

    let mut record = vec![("variables".to_owned(), state.to_owned())];
    record.extend(names.unwrap_or_default());
    record
}

/// A file that is missing or cannot be read counts as empty.
fn read(path: &Path, max_bytes: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = scratch::open_untrusted(path).and_then(|file| file.take(max_bytes).read_to_end(&mut bytes));
    bytes
}

/// A NUL ends each name and each value, and the name `end` ends a record. A field named `cut` marks what was left out.
fn parse(bytes: &[u8]) -> Vec<Record> {
    let cut = || ("cut".to_owned(), String::new());
    let mut parts = bytes.split(|byte| *byte == 0).map(|part| String::from_utf8_lossy(part).into_owned());

    let mut records = Vec::new();
    let mut record = Record::new();
    let mut record_bytes = 0;
    while records.len() < MAX_RECORDS
        && let Some(name) = parts.next()
        && let Some(value) = parts.next()
    {
        if name == "end" {
            records.push(std::mem::take(&mut record));
            record_bytes = 0;
            continue;
        }
        if record.len() >= MAX_FIELDS {
            continue;
        }

        let field_bytes = name.len() + value.len();
        if record_bytes + field_bytes <= MAX_RECORD_BYTES {
            record_bytes += field_bytes;
            record.push((name, value));
        } else {
            record.push(cut());
        }
    }

    if !record.is_empty() {
        records.push(vec![cut()]);
    }
    records
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use sandboxrun_protocol::{Frame, Report};

    use super::*;

    #[test]
    fn a_record_that_breaks_off_is_marked_as_cut() {
        let field = |name: &str, value: &str| vec![(name.to_owned(), value.to_owned())];
        assert_eq!(parse(b"text\x0042\0end\0\0text\0hal"), [field("text", "42"), field("cut", "")]);
    }

    #[test]
    fn a_field_that_would_overfill_a_frame_is_cut() {
        let field = [b"text\0", &vec![1; 100_000][..], b"\0"].concat();
        let record = parse(&[&field[..], &field, b"end\0\0"].concat()).remove(0);
        assert_eq!(record.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["text", "cut"]);
        assert!(Frame::Message(Report::Cell(record)).encode(&mut Vec::new()).is_ok());
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_record_fits_in_a_frame(parts in prop::collection::vec((0..3_u8, 0..100_000_usize), 0..12)) {
            let part = |(kind, length): &(u8, usize)| match kind {
                0 => b"end\0\0".to_vec(),
                1 => [b"text\0", &vec![1; *length][..], b"\0"].concat(),
                _ => vec![0; *length],
            };
            for record in parse(&parts.iter().flat_map(part).collect::<Vec<_>>()) {
                prop_assert!(Frame::Message(Report::Cell(record)).encode(&mut Vec::new()).is_ok());
            }
        }
    }
}
