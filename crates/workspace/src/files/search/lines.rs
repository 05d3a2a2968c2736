//! Finds the matching lines in text that comes in pieces. It holds only a part of a long line.

use std::ops::Range;

use super::pattern::{Pattern, Stepper};
use crate::files::offload::Pace;

/// Limit: The bytes of a matching line that a search gives, around the match.
const EXCERPT: usize = 300;
/// This much of a long line is kept on each side of the stepper. That is more than an excerpt needs, so an excerpt that
/// reaches an end of what is kept has reached that end of the line.
const MARGIN: usize = 2 * EXCERPT;
const BYTES_BETWEEN_TICKS: usize = 64;

pub struct Lines<'a> {
    pattern: &'a Pattern,
    stepper: Stepper,
    pace: Pace,
    /// The current line, from its byte `dropped` on.
    line: String,
    dropped: usize,
    has_matched: bool,
    number: usize,
    /// The number and the excerpt of each line that has matched, for the caller to take.
    pub hits: Vec<(usize, String)>,
}

impl<'a> Lines<'a> {
    pub fn new(pattern: &'a Pattern) -> Self {
        Self {
            pattern,
            stepper: pattern.stepper(),
            pace: Pace::default(),
            line: String::new(),
            dropped: 0,
            has_matched: false,
            number: 1,
            hits: Vec::new(),
        }
    }

    pub async fn push(&mut self, text: &str) {
        for piece in text.split_inclusive('\n') {
            let content = piece.strip_suffix('\n');
            if !self.has_matched {
                self.line.push_str(content.unwrap_or(piece));
            }
            if content.is_some() {
                self.end_line().await;
            } else if self.is_long() {
                self.step_to(self.line.len().saturating_sub(MARGIN)).await;
                self.drop_searched();
            }
        }
    }

    /// Searches the last line if it has no line end, and prepares for another file.
    pub async fn end_file(&mut self) {
        if !self.line.is_empty() {
            self.end_line().await;
        }
        self.number = 1;
    }

    fn is_long(&self) -> bool {
        self.dropped + self.line.len() > self.pattern.longest_line()
    }

    async fn end_line(&mut self) {
        let is_long = self.is_long();
        if self.line.ends_with('\r') {
            self.line.pop();
        }
        if is_long {
            self.step_to(self.line.len() + 1).await;
        } else if let Some(found) = self.pattern.find(&self.line) {
            self.hit(found);
        }

        self.line.clear();
        self.stepper.begin_line();
        self.dropped = 0;
        self.has_matched = false;
        self.number += 1;
        self.pace.tick().await;
    }

    /// Feeds the stepper the bytes of `line` before `end`. An `end` past the last byte feeds it the end of the line too.
    async fn step_to(&mut self, end: usize) {
        if self.has_matched {
            return;
        }
        for at in self.stepper.position - self.dropped..end {
            if let Some(start) = self.stepper.step(self.line.as_bytes(), at) {
                // The start of a long match may be gone, so its end is shown.
                let shown_from = start.saturating_sub(self.dropped).max(at.saturating_sub(EXCERPT));
                self.hit(shown_from..at);
                return;
            }
            if at % BYTES_BETWEEN_TICKS == 0 {
                self.pace.tick().await;
            }
        }
    }

    fn drop_searched(&mut self) {
        let position = self.stepper.position - self.dropped;
        let searched = self.line.floor_char_boundary(position.saturating_sub(MARGIN));
        self.line.drain(..searched);
        self.dropped += searched;
    }

    fn hit(&mut self, found: Range<usize>) {
        self.has_matched = true;
        self.hits.push((self.number, excerpt(&self.line, found)));
    }
}

/// The match is in the middle of the excerpt, or at its start if the match is too long for that.
fn excerpt(line: &str, found: Range<usize>) -> String {
    let around = EXCERPT.saturating_sub(found.len()) / 2;
    let start = found.start.saturating_sub(around).min(line.len().saturating_sub(EXCERPT));
    let end = line.ceil_char_boundary(start + EXCERPT);
    let start = line.floor_char_boundary(start);

    let mark = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", mark(start > 0), &line[start..end], mark(end < line.len()))
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    fn hits(pattern: &Pattern, text: &str, piece_chars: usize) -> Vec<(usize, String)> {
        let mut lines = Lines::new(pattern);
        for piece in text.chars().collect::<Vec<_>>().chunks(piece_chars) {
            block_on(lines.push(&String::from_iter(piece)));
            assert!(lines.line.len() <= pattern.longest_line() + 4 * piece_chars);
        }
        block_on(lines.end_file());
        lines.hits
    }

    #[test]
    fn the_excerpt_holds_the_match_wherever_it_is_in_a_line_of_any_length() {
        let pattern = Pattern::new(r"\bné+dle\b").unwrap();
        for length in [0, 100, 400, pattern.longest_line()] {
            let filler = "é ".repeat(length);
            let text = format!("néédle {filler}\r\n{filler}néédles\n{filler}néédle {filler}\n{filler}néédle");
            let hits = hits(&pattern, &text, 5000);
            assert_eq!(hits.iter().map(|hit| hit.0).collect::<Vec<_>>(), [1, 3, 4]);
            assert!(hits.iter().all(|(_, text)| text.contains("néédle") && text.len() <= EXCERPT + 12), "{hits:?}");
            let cuts: Vec<_> = hits.iter().map(|(_, text)| (text.starts_with('…'), text.ends_with('…'))).collect();
            let is_cut = length > 0;
            assert_eq!(cuts, [(false, is_cut), (is_cut, is_cut), (is_cut, false)], "{length}");
        }
    }

    #[test]
    fn a_match_may_span_a_line_that_is_never_held_whole() {
        let text = format!("start{}end\r\n", "-".repeat(600_000));
        let found = hits(&Pattern::new("^start.*end$").unwrap(), &text, 65_536);
        assert_eq!(found, [(1, format!("…{}end", "-".repeat(297)))]);
        assert_eq!(hits(&Pattern::new("^-|-$").unwrap(), &text, 65_536), []);
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn the_stepper_matches_the_lines_that_the_library_does(
            parts in prop::collection::vec(
                select(&["a", "b+", "é", ".", ".*", r"\b", r"\B", "^", "$", "(a|bé)", "[^a]{2}", "(?i:A)?", " ", "|"][..]),
                0..6,
            ),
            lines in prop::collection::vec("[abé \r]{0,8}", 8),
        ) {
            let pattern = Pattern::new(&parts.concat()).unwrap();
            let mut stepper = pattern.stepper();
            for line in lines {
                stepper.begin_line();
                let found = (0..=line.len()).find_map(|at| stepper.step(line.as_bytes(), at));
                prop_assert_eq!(found.is_some(), pattern.find(&line).is_some(), "{:?}", line);
            }
        }
    }
}
