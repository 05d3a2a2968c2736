//! Lays hostile text out so that none of it can hide, or look like a line that this program wrote.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use regex::bytes::Regex;
use similar::{Algorithm, DiffTag};

use crate::terminal::{in_ascii, reveal};

/// After this long, a diff stops looking for the smallest answer, and marks more lines as changed than it need.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

/// Splits text wherever any language ends a line, and keeps the line ends. Python ends one at a lone carriage return
/// too, and JavaScript also at U+2028 and U+2029, so code could otherwise hide a statement in a comment.
fn split_lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    static LINE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?s-u).*?(\r\n|\r|\n|\xe2\x80[\xa8\xa9])|.+").expect("the pattern is valid"));
    LINE.find_iter(bytes).map(|line| line.as_bytes())
}

pub fn numbered(bytes: &[u8]) -> impl Iterator<Item = String> {
    split_lines(bytes).enumerate().flat_map(|(index, line)| with_ascii(&format!("{:>5} | ", index + 1), line))
}

/// Shows all of `new`, because a small change can give the lines around it another meaning. Added lines are marked
/// with >, and removed ones with <.
pub fn numbered_with_changes(old: &[u8], new: &[u8]) -> Vec<String> {
    let old: Vec<_> = split_lines(old).collect();
    let new: Vec<_> = split_lines(new).collect();

    let mut lines = Vec::new();
    for step in similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(Instant::now() + DIFF_TIMEOUT))
    {
        let (tag, in_old, in_new) = step.as_tag_tuple();
        let is_kept = tag == DiffTag::Equal;
        if !is_kept {
            lines.extend(in_old.flat_map(|index| with_ascii("      < ", old[index])));
        }
        let mark = if is_kept { '|' } else { '>' };
        lines.extend(in_new.flat_map(|index| with_ascii(&format!("{:>5} {mark} ", index + 1), new[index])));
    }
    lines
}

/// Other alphabets have letters that look like ASCII ones, and right-to-left text reorders what is around it. So a line
/// that holds any is shown a second time, in ASCII alone.
pub fn with_ascii(label: &str, line: &[u8]) -> Vec<String> {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let shown = reveal(line);

    let mut lines = wrapped(label, &shown);
    if !shown.is_ascii() {
        lines.extend(wrapped("      = ", &in_ascii(line)));
    }
    lines
}

/// Wraps before a terminal of 80 columns would, so that only this program's own text can start at the margin.
pub fn wrapped(label: &str, text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let mut line = label.to_owned();
    let mut columns = label.len();

    for c in text.chars() {
        if columns > 72 {
            lines.push(std::mem::replace(&mut line, "      + ".to_owned()));
            columns = line.len();
        }
        line.push(c);
        columns += match c {
            '\t' => 8 - columns % 8,
            _ if c.is_ascii() => 1,
            _ => 2,
        };
    }

    lines.push(line);
    lines
}
