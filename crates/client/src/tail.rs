//! Gives each byte of a run's output once, from statuses that each hold its start and its latest part.

use std::sync::LazyLock;

use regex::bytes::Regex;
use sandboxrun_api::{Quantity, RunSpec, RunStatus};

use crate::output::Stream;

/// A reader's position in one stream of output.
pub struct Tail {
    /// If this is set, output is shown before the run ends.
    pub live: bool,
    /// The reader has passed this many bytes of the whole stream.
    pub shown: u64,
}

impl Tail {
    /// Gives the bytes of this stream that the reader has yet to see, with a line that marks any gap.
    pub fn new_output(&mut self, stream: Stream, spec: &RunSpec, status: &RunStatus) -> Vec<u8> {
        let (kept, written) = stream.of(status);
        let is_last = status.phase.is_finished();

        // A live status holds less than the final one, so a gap in a short stream may yet be filled.
        let may_fill = written <= spec.limits.output_size.as_ref().map_or(64 << 10, Quantity::units);
        if may_fill && !is_last && self.would_miss(&kept, written) > 0 {
            return Vec::new();
        }
        self.advance(&kept, written, is_last)
    }

    /// Says how many bytes lie between what was shown and what is kept.
    fn would_miss(&self, kept: &[u8], written: u64) -> u64 {
        let (head, tail) = halves(kept, written);
        let gap_start = self.shown.max(head.len() as u64);
        let gap_end = written.saturating_sub(tail.len() as u64);
        gap_end.saturating_sub(gap_start)
    }

    /// Gives what is new in `kept`, which holds the start and the end of a stream of `written` bytes.
    fn advance(&mut self, kept: &[u8], written: u64, is_last: bool) -> Vec<u8> {
        if is_last && self.shown == 0 {
            self.shown = written;
            return kept.to_vec();
        }
        if !self.live || written <= self.shown {
            return Vec::new();
        }

        let (head, tail) = halves(kept, written);
        let mut new = self.unseen(head, 0).to_vec();
        let missed = self.would_miss(kept, written);
        if missed > 0 {
            new.extend(format!("\n[... {missed} bytes left out ...]\n").bytes());
        }
        new.extend(self.unseen(tail, written.saturating_sub(tail.len() as u64)));

        // Half a character would reach a terminal as escapes, so it waits for its other half.
        let partial = if is_last { 0 } else { new.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len()) };
        new.truncate(new.len() - partial);
        self.shown = written.saturating_sub(partial as u64);
        new
    }

    /// `part` begins at the offset `start` of the whole stream.
    fn unseen<'a>(&self, part: &'a [u8], start: u64) -> &'a [u8] {
        let seen = usize::try_from(self.shown.saturating_sub(start)).unwrap_or(usize::MAX);
        part.get(seen..).unwrap_or_default()
    }
}

/// Splits at the line that marks the cut. Code can print such a line too, so its number must add up.
fn halves(kept: &[u8], written: u64) -> (&[u8], &[u8]) {
    static CUT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\n\[\.\.\. ([0-9]{1,19}) bytes left out \.\.\.\]\n").expect("it is a valid pattern")
    });

    for captures in CUT.captures_iter(kept) {
        let line = captures.get(0).expect("a match has a whole");
        let Ok(left_out) = String::from_utf8_lossy(&captures[1]).parse::<u64>() else { continue };
        if (kept.len() - line.len()) as u64 + left_out == written {
            return (&kept[..line.start()], &kept[line.end()..]);
        }
    }
    (&[], kept)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_cut_shows_only_where_bytes_were_missed() {
        let mut tail = Tail { live: true, shown: 0 };
        assert_eq!(tail.advance(b"abcdef", 6, false), b"abcdef");
        assert_eq!(tail.advance(b"abc\n[... 2 bytes left out ...]\nfgh", 8, false), b"gh");
        assert_eq!(
            tail.advance(b"abc\n[... 20 bytes left out ...]\nxyz", 26, true),
            b"\n[... 15 bytes left out ...]\nxyz"
        );
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn a_whole_stream_is_shown_once_however_it_is_sampled(
            text in "(a|€|\n|\n\\[\\.\\.\\. 7 bytes left out \\.\\.\\.\\]\n)*", step in 1..9_usize, live: bool,
        ) {
            let bytes = text.as_bytes();
            let mut tail = Tail { live, shown: 0 };
            let mut shown = String::new();

            for end in (0..bytes.len()).step_by(step) {
                shown += &String::from_utf8(tail.advance(&bytes[..end], end as u64, false)).unwrap();
            }
            shown += &String::from_utf8(tail.advance(bytes, bytes.len() as u64, true)).unwrap();
            prop_assert_eq!(shown, text);
        }
    }
}
