//! The hunks of a text file's patch.
//!
//! similar's `unified_diff` is not used, because it takes a CR for the end of a line. For a file that ends in a CR it
//! leaves out "No newline at end of file", and the patch is then corrupt.

use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices_deadline, group_diff_ops};

/// After this long, a file's patch is no longer made as small as it could be.
const TIME_TO_MINIMIZE: Duration = Duration::from_secs(1);
const CONTEXT_LINES: usize = 3;

/// The lines must have their line ends.
pub fn write_hunks(old: &[&[u8]], new: &[&[u8]], out: &mut Vec<u8>) {
    let deadline = Instant::now() + TIME_TO_MINIMIZE;
    let operations = capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(deadline));
    for hunk in group_diff_ops(operations, CONTEXT_LINES) {
        let old_range = line_range(&hunk, DiffOp::old_range);
        let new_range = line_range(&hunk, DiffOp::new_range);
        out.extend(format!("@@ -{old_range} +{new_range} @@\n").bytes());

        for operation in &hunk {
            if operation.tag() == DiffTag::Equal {
                write_lines(b' ', &old[operation.old_range()], out);
            } else {
                write_lines(b'-', &old[operation.old_range()], out);
                write_lines(b'+', &new[operation.new_range()], out);
            }
        }
    }
}

/// Formats the first line and the number of lines that a hunk covers on one side.
fn line_range(hunk: &[DiffOp], side: fn(&DiffOp) -> Range<usize>) -> String {
    let length: usize = hunk.iter().map(|operation| side(operation).len()).sum();
    let first = hunk.iter().map(side).find(|range| !range.is_empty());
    let start = first.map_or(0, |range| range.start + 1);
    format!("{start},{length}")
}

fn write_lines(sign: u8, lines: &[&[u8]], out: &mut Vec<u8>) {
    for line in lines {
        out.push(sign);
        out.extend(*line);
        if !line.ends_with(b"\n") {
            out.extend(b"\n\\ No newline at end of file\n");
        }
    }
}
