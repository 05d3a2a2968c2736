//! A search's regular expression.
//!
//! A call of the library cannot be interrupted, and needs the whole line. So it gets only the lines on which it is sure
//! to be quick. For the others, [`Stepper`] runs the library's automaton one byte at a time.

use std::ops::Range;

use regex_automata::meta;
use regex_automata::nfa::thompson::{self, NFA, State, WhichCaptures};
use regex_automata::util::primitives::StateID;
use regex_automata::util::syntax;

use crate::files::error::FileError;

/// Limit: The bytes of a search's pattern.
const MAX_PATTERN: usize = 8 << 10;
/// At worst, matching takes a step for each state at each byte. This many take about a tenth of a second.
const MAX_STEPS_IN_CALL: usize = 16 << 20;
const MAX_LINE_IN_CALL: usize = 256 << 10;

pub struct Pattern {
    regex: meta::Regex,
    nfa: NFA,
}

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self, FileError> {
        if pattern.len() > MAX_PATTERN {
            return Err(FileError::Invalid(format!("a pattern may have {MAX_PATTERN} bytes; shorten it")));
        }
        let wrong =
            |error: &dyn std::fmt::Display| FileError::Invalid(format!("the pattern is wrong; mend it: {error}"));

        // With `crlf`, the library lets `^` and `$` match at a lone CR too.
        let syntax = syntax::Config::new().utf8(false).multi_line(true).crlf(true);
        let parsed = syntax::parse_with(pattern, &syntax).map_err(|error| wrong(&error))?;
        let too_large = || wrong(&"it is too large; use smaller counts in its repetitions");

        let config = meta::Config::new().utf8_empty(false).which_captures(WhichCaptures::Implicit);
        let regex = meta::Builder::new().configure(config).build_from_hir(&parsed).map_err(|_| too_large())?;

        let config = thompson::Config::new().utf8(false).which_captures(WhichCaptures::None);
        let mut compiler = thompson::Compiler::new();
        compiler.configure(config.nfa_size_limit(Some(10 << 20)));
        let nfa = compiler.build_from_hir(&parsed).map_err(|_| too_large())?;
        Ok(Self { regex, nfa })
    }

    /// Returns the length of the longest line that [`Pattern::find`] may be given.
    pub fn longest_line(&self) -> usize {
        (MAX_STEPS_IN_CALL / self.nfa.states().len()).min(MAX_LINE_IN_CALL)
    }

    pub fn find(&self, line: &str) -> Option<Range<usize>> {
        self.regex.find(line).map(|found| found.range())
    }

    pub fn stepper(&self) -> Stepper {
        Stepper {
            nfa: self.nfa.clone(),
            position: 0,
            threads: Vec::new(),
            next_threads: Vec::new(),
            pending: Vec::new(),
            visited_at: vec![0; self.nfa.states().len()],
            steps: 0,
        }
    }
}

/// A stepper finds the match that ends first in a line.
pub struct Stepper {
    nfa: NFA,
    /// How many bytes of the line it has taken.
    pub position: usize,
    /// Each state that is active, with the position at which its match began. The earliest come first.
    threads: Vec<(StateID, usize)>,
    next_threads: Vec<(StateID, usize)>,
    pending: Vec<StateID>,
    /// For each state, the step in which it was last visited.
    visited_at: Vec<u64>,
    steps: u64,
}

impl Stepper {
    pub fn begin_line(&mut self) {
        self.position = 0;
        self.threads.clear();
    }

    /// Takes the byte `text[at]`, or the line's end if there is none, and gives the start of a match that ends before it.
    /// `text` must have a whole character on each side of `at`, where the line has one.
    pub fn step(&mut self, text: &[u8], at: usize) -> Option<usize> {
        self.steps += 1;
        self.next_threads.clear();
        self.threads.push((self.nfa.start_anchored(), self.position));
        for &(first, start) in &self.threads {
            self.pending.clear();
            self.pending.push(first);
            while let Some(id) = self.pending.pop() {
                if self.visited_at[id.as_usize()] == self.steps {
                    continue;
                }
                self.visited_at[id.as_usize()] = self.steps;

                let mut after_byte = None;
                match self.nfa.state(id) {
                    State::ByteRange { trans } => after_byte = trans.matches(text, at).then_some(trans.next),
                    State::Sparse(transitions) => after_byte = transitions.matches(text, at),
                    State::Dense(transitions) => after_byte = transitions.matches(text, at),
                    State::Look { look, next } => {
                        if self.nfa.look_matcher().matches(*look, text, at) {
                            self.pending.push(*next);
                        }
                    }
                    State::Union { alternates } => self.pending.extend(alternates.iter()),
                    State::BinaryUnion { alt1, alt2 } => self.pending.extend([alt1, alt2]),
                    State::Capture { next, .. } => self.pending.push(*next),
                    State::Fail => {}
                    State::Match { .. } => return Some(start),
                }
                if let Some(next) = after_byte {
                    self.next_threads.push((next, start));
                }
            }
        }

        std::mem::swap(&mut self.threads, &mut self.next_threads);
        self.position += 1;
        None
    }
}
