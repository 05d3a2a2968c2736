//! Gives each byte of a run's output once, from statuses that each hold its start and its latest part.

use std::sync::LazyLock;

use regex::bytes::Regex;
use sandboxrun_api::{Quantity, RunSpec, RunStatus};

use crate::Stream;

/// How far into a stream the reader is.
pub struct Tail {
    /// Whether output is shown before the run ends.
    pub live: bool,
    /// In bytes of the whole stream.
    pub shown: u64,
}

impl Tail {
    /// The bytes of this stream that the reader has yet to see, with a line that marks any gap.
    pub fn new_output(&mut self, stream: Stream, spec: &RunSpec, status: &RunStatus) -> Vec<u8> {
        let ((kept, written), is_last) = (stream.of(status), status.phase.is_finished());
        // A live status holds less than the final one, so a gap in a short stream may yet be filled.
        let may_fill = written <= spec.limits.output_size.as_ref().map_or(64 << 10, Quantity::units);
        if may_fill && !is_last && self.would_miss(&kept, written) > 0 {
            return Vec::new();
        }
        self.advance(&kept, written, is_last)
    }

    /// How many bytes lie between what was shown and what is kept.
    fn would_miss(&self, kept: &[u8], written: u64) -> u64 {
        let (head, tail) = halves(kept, written);
        written.saturating_sub(tail.len() as u64).saturating_sub(self.shown.max(head.len() as u64))
    }

    /// What is new in `kept`, which is the stream's start and its end, of `written` bytes in all.
    fn advance(&mut self, kept: &[u8], written: u64, last: bool) -> Vec<u8> {
        if last && self.shown == 0 {
            self.shown = written;
            return kept.to_vec();
        }
        if !self.live || written <= self.shown {
            return Vec::new();
        }
        let (head, tail) = halves(kept, written);
        let after = |part: &[u8], start: u64| {
            let seen = usize::try_from(self.shown.saturating_sub(start)).unwrap_or(usize::MAX);
            part.get(seen..).unwrap_or_default().to_vec()
        };
        let tail_start = written.saturating_sub(tail.len() as u64);
        let mut new = after(head, 0);
        let missed = self.would_miss(kept, written);
        if missed > 0 {
            new.extend(format!("\n[... {missed} bytes left out ...]\n").bytes());
        }
        new.extend(after(tail, tail_start));
        // Half a character would reach a terminal as escapes, so it waits for its other half.
        let partial = if last { 0 } else { new.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len()) };
        new.truncate(new.len() - partial);
        self.shown = written.saturating_sub(partial as u64);
        new
    }
}

/// Splits at the line that marks the cut. Code can print such a line too, so its number must add up.
fn halves(kept: &[u8], written: u64) -> (&[u8], &[u8]) {
    static CUT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\n\[\.\.\. ([0-9]{1,19}) bytes left out \.\.\.\]\n").expect("it is a valid pattern")
    });
    let cut = CUT.captures_iter(kept).find_map(|found| {
        let (line, left_out) = (found.get(0)?, str::from_utf8(&found[1]).ok()?.parse::<u64>().ok()?);
        ((kept.len() - line.len()) as u64 + left_out == written).then(|| (&kept[..line.start()], &kept[line.end()..]))
    });
    cut.unwrap_or((&[], kept))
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
            let (bytes, mut tail, mut shown) = (text.as_bytes(), Tail { live, shown: 0 }, String::new());
            for (end, last) in (0..bytes.len()).step_by(step).map(|end| (end, false)).chain([(bytes.len(), true)]) {
                shown += &String::from_utf8(tail.advance(&bytes[..end], end as u64, last)).unwrap();
            }
            prop_assert_eq!(shown, text);
        }
    }
}
