//! Shows a run as it goes: why it waits, and each byte of its output once.

use std::io::{self, IsTerminal};
use std::sync::LazyLock;

use kube::ResourceExt;
use regex::bytes::Regex;
use sandboxrun_api::{Amount, Reason, SandboxRun};
use sandboxrun_client::Stream;

use crate::terminal::{note, pass_on};

#[derive(Default)]
pub struct Progress {
    tails: Vec<(Stream, Tail)>,
    waiting: Option<Reason>,
    failure: Option<io::Error>,
}

impl Progress {
    pub fn without_output() -> Self {
        Self::default()
    }

    /// A pipe gets the final output alone, since the latest part of a fast stream can leave gaps.
    pub fn live_on_terminals() -> Self {
        Self::new(io::stdout().is_terminal(), io::stderr().is_terminal())
    }

    pub fn live() -> Self {
        Self::new(true, true)
    }

    fn new(stdout: bool, stderr: bool) -> Self {
        let tail = |live| Tail { live, shown: 0 };
        Self { tails: vec![(Stream::Stdout, tail(stdout)), (Stream::Stderr, tail(stderr))], ..Self::default() }
    }

    pub fn show(&mut self, run: &SandboxRun) {
        let Some(status) = &run.status else { return };
        let before = std::mem::replace(&mut self.waiting, status.known_reason());
        match self.waiting.filter(|now| Some(*now) != before) {
            Some(Reason::AwaitingApproval) => {
                note(&format!(
                    "waiting for `sandboxrun approve -n {} {}`",
                    run.namespace().unwrap_or_default(),
                    run.name_any()
                ));
            }
            Some(Reason::Queued) if io::stderr().is_terminal() => note(&format!("Queued: {}", status.message)),
            _ => {}
        }
        for (stream, tail) in &mut self.tails {
            let (kept, written) = stream.of(status);
            // A live status holds less than the final one, so a gap in a short stream may yet be filled.
            let may_fill = written <= run.spec.limits.output_size.as_ref().map_or(64 << 10, Amount::units);
            if may_fill && !status.phase.is_finished() && tail.would_miss(&kept, written) > 0 {
                continue;
            }
            let new = tail.advance(&kept, written, status.phase.is_finished());
            let passed = match stream {
                Stream::Stdout => pass_on(io::stdout(), &new),
                Stream::Stderr => pass_on(io::stderr(), &new),
            };
            self.failure = self.failure.take().or(passed.err());
        }
    }

    /// Fails if output was lost, as to a full disk. A reader that has had enough, such as `head`, is no failure.
    pub fn close(self) -> io::Result<()> {
        self.failure.filter(|error| error.kind() != io::ErrorKind::BrokenPipe).map_or(Ok(()), Err)
    }
}

/// How far into a stream the reader is.
struct Tail {
    live: bool,
    shown: u64,
}

impl Tail {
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
