//! The patterns of one ignore file. A path is tried only against the patterns whose literal text it may contain.

use std::collections::HashMap;

use gix_ignore::glob::pattern::Case;
use gix_ignore::glob::{Pattern, wildmatch};

use crate::files::error::FileError;
use crate::files::offload::Pace;

/// Limit: The `**` in one ignore pattern. Each doubles the time that a match can take.
const MAX_DOUBLE_STARS: usize = 6;
/// Limit: The bytes of an ignore pattern that has a wildcard.
const MAX_WILD_PATTERN: usize = 1024;
/// A file with at most this many patterns gets no index, because trying them all is quicker.
const FEW: usize = 16;

type Trigram = [u8; 3];

#[derive(Default)]
pub struct Patterns {
    all: Vec<Pattern>,
    /// The numbers of patterns, by three bytes that any path must have to match them.
    by_trigram: HashMap<Trigram, Vec<usize>>,
    /// The numbers of the other patterns.
    unindexed: Vec<usize>,
}

impl Patterns {
    pub fn new(all: Vec<Pattern>) -> Result<Self, FileError> {
        let mut patterns = Self::default();
        for (number, pattern) in all.iter().enumerate() {
            check(pattern)?;
            let uses = |trigram: &Trigram| patterns.by_trigram.get(trigram).map_or(0, Vec::len);
            match required_trigrams(&pattern.text).min_by_key(uses) {
                Some(rarest) if all.len() > FEW => patterns.by_trigram.entry(rarest).or_default().push(number),
                _ => patterns.unindexed.push(number),
            }
        }
        Ok(Self { all, ..patterns })
    }

    /// Returns whether the last pattern that matches ignores the path, or `None` if none matches.
    pub async fn ignores(&self, path: &[u8], is_folder: bool, pace: &mut Pace) -> Option<bool> {
        let name_start = path.iter().rposition(|byte| *byte == b'/').map(|slash| slash + 1);
        for number in self.candidates(path).into_iter().rev() {
            pace.tick().await;
            let pattern = &self.all[number];
            let mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
            if pattern.matches_repo_relative_path(path.into(), name_start, Some(is_folder), Case::Sensitive, mode) {
                return Some(!pattern.is_negative());
            }
        }
        None
    }

    /// Returns the numbers of the patterns that could match, in order.
    fn candidates(&self, path: &[u8]) -> Vec<usize> {
        let mut numbers = self.unindexed.clone();
        if !self.by_trigram.is_empty() {
            let mut own: Vec<_> = trigrams(path).collect();
            own.sort_unstable();
            own.dedup();
            numbers.extend(own.iter().filter_map(|trigram| self.by_trigram.get(trigram)).flatten());
            numbers.sort_unstable();
        }
        numbers
    }
}

fn check(pattern: &Pattern) -> Result<(), FileError> {
    let double_stars = pattern.text.split(|byte| *byte == b'/').filter(|name| name.starts_with(b"**")).count();
    let is_too_long = pattern.first_wildcard_pos.is_some() && pattern.text.len() > MAX_WILD_PATTERN;
    if double_stars <= MAX_DOUBLE_STARS && !is_too_long {
        return Ok(());
    }

    let start = String::from_utf8_lossy(&pattern.text[..pattern.text.len().min(60)]);
    Err(FileError::Invalid(format!(
        "the ignore pattern that starts with {start:?} has over {MAX_DOUBLE_STARS} ** or {MAX_WILD_PATTERN} bytes; \
         simplify it"
    )))
}

fn trigrams(bytes: &[u8]) -> impl Iterator<Item = Trigram> {
    bytes.windows(3).map(|three| [three[0], three[1], three[2]])
}

/// Returns the trigrams of the literal text before the first bracket and after the last. Any match has all of them.
fn required_trigrams(pattern: &[u8]) -> impl Iterator<Item = Trigram> {
    let mut parts = pattern.split(|byte| matches!(byte, b'[' | b']'));
    let outside = [parts.next(), parts.next_back()].into_iter().flatten();
    outside.flat_map(|part| part.split(|byte| matches!(byte, b'*' | b'?' | b'\\' | b'/'))).flat_map(trigrams)
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    fn parsed(text: &str) -> Result<Patterns, FileError> {
        Patterns::new(gix_ignore::parse(text.as_bytes(), false).map(|line| line.0).collect())
    }

    #[test]
    fn a_path_is_tried_against_few_of_3000_patterns() {
        let lines = (0..1000).map(|n| format!("**/gen{n}/**/*.o\n*.ext{n}\n/packages/p{n}/*.[ch]\n"));
        let patterns = parsed(&lines.collect::<Vec<_>>().concat()).unwrap();
        assert!(patterns.candidates(b"src/module12/file345.py").len() < 30);
        assert_eq!(block_on(patterns.ignores(b"a/gen999/b/c.o", false, &mut Pace::default())), Some(true));
    }

    #[test]
    fn a_pattern_that_would_take_exponential_time_is_refused() {
        assert!(parsed(&format!("{}x", "**/".repeat(MAX_DOUBLE_STARS))).is_ok());
        let refusal = parsed(&format!("{}x", "**/".repeat(40))).err().unwrap();
        assert!(refusal.to_string().contains("simplify it"), "{refusal}");
    }

    fn line() -> impl Strategy<Value = String> {
        let parts = ["abc", "bca", "a", "*", "**", "/", "?", "[abc]", "[!]abc]", "[[:alpha:]]", "\\a", "\\[", "]", "["];
        ("!?", prop::collection::vec(select(parts.to_vec()), 1..5))
            .prop_map(|(sign, parts)| format!("{sign}{}\n", parts.concat()))
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn every_pattern_that_matches_is_a_candidate(
            lines in prop::collection::vec(line(), 40),
            paths in prop::collection::vec(r"((abc|bca|a|\[|\]){1,2}/){0,2}(abc|bca|a|\[|\]){1,3}", 10),
        ) {
            let patterns = parsed(&lines.concat()).unwrap();
            for path in paths {
                let candidates = patterns.candidates(path.as_bytes());
                for (number, pattern) in patterns.all.iter().enumerate() {
                    let alone = Patterns::new(vec![pattern.clone()]).unwrap();
                    let matches = block_on(alone.ignores(path.as_bytes(), true, &mut Pace::default())).is_some();
                    prop_assert!(!matches || candidates.contains(&number), "{} {}", pattern, path);
                }
            }
        }
    }
}
