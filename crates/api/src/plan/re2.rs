//! Rewrites a pattern in RE2 syntax, which admission checks guardrails with, for the regex crate.
//!
//! The two differ in what is a literal, in some escapes, and in that RE2's `\d`, `\s`, `\w` and `\b` are ASCII.

use std::cmp::Ordering;

/// This class matches nothing. It replaces surrogates, which text never holds and which the regex crate refuses.
const NOTHING: &str = "[a&&b]";

enum Atom {
    Char(u32),
    /// The text is valid both inside and outside a class.
    Class(String),
    Assertion(&'static str),
}

/// `pattern` must be valid RE2. The result for any other pattern is unspecified.
pub fn translate(pattern: &str) -> String {
    let mut input = Cursor(pattern);
    let mut output = String::new();

    while !input.0.is_empty() {
        let part = if input.take(r"\Q") {
            regex::escape(input.until(r"\E"))
        } else if input.take("[") {
            input.class()
        } else if input.take("(?P<") || input.take("(?<") {
            // The group's name is dropped, because RE2 allows more names than the regex crate, and one name twice.
            input.until(">");
            "(?:".to_owned()
        } else if input.take("(?") {
            input.flags()
        } else if let Some(repetition) = input.repetition() {
            repetition.to_owned()
        } else if input.0.starts_with(['(', ')', '|', '*', '+', '?', '.', '^', '$']) {
            input.next().to_string()
        } else {
            input.atom().into_regex()
        };
        output.push_str(&part);
    }
    output
}

impl Atom {
    fn into_regex(self) -> String {
        match self {
            Self::Char(code) => range(code, code),
            Self::Class(class) => class,
            Self::Assertion(assertion) => assertion.to_owned(),
        }
    }
}

fn range(first: u32, last: u32) -> String {
    // An end of the range that is a surrogate moves inwards, to the nearest character.
    let first = if char::from_u32(first).is_some() { first } else { 0xe000 };
    let last = if char::from_u32(last).is_some() { last } else { 0xd7ff };

    match first.cmp(&last) {
        Ordering::Greater => NOTHING.to_owned(),
        Ordering::Equal => format!(r"\x{{{first:x}}}"),
        Ordering::Less => format!(r"\x{{{first:x}}}-\x{{{last:x}}}"),
    }
}

/// The part of the pattern that has not been read yet.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn take(&mut self, start: &str) -> bool {
        let Some(rest) = self.0.strip_prefix(start) else { return false };
        self.0 = rest;
        true
    }

    fn until(&mut self, end: &str) -> &'a str {
        let (before, after) = self.0.split_once(end).unwrap_or((self.0, ""));
        self.0 = after;
        before
    }

    fn next(&mut self) -> char {
        let mut chars = self.0.chars();
        let first = chars.next().unwrap_or_default();
        self.0 = chars.as_str();
        first
    }

    /// Reads up to two digits, and appends them to the number `value`.
    fn digits(&mut self, radix: u32, value: u32) -> u32 {
        let count = self.0.chars().take(2).take_while(|c| c.is_digit(radix)).count();
        (0..count).fold(value, |value, _| value * radix + self.next().to_digit(radix).unwrap_or(0))
    }

    /// Reads a repetition such as `{2,5}`. Any other brace is a literal.
    fn repetition(&mut self) -> Option<&'a str> {
        let inside = self.0.strip_prefix('{')?.split_once('}')?.0;
        let is_number =
            |text: &str| text.bytes().all(|b| b.is_ascii_digit()) && (text == "0" || text.starts_with(|c| c != '0'));
        let (min, max) = inside.split_once(',').unwrap_or((inside, ""));
        let is_repetition = is_number(min) && (max.is_empty() || is_number(max));
        if !is_repetition {
            return None;
        }

        let (repetition, rest) = self.0.split_at(inside.len() + 2);
        self.0 = rest;
        Some(repetition)
    }

    /// Reads the flags that follow `(?`. RE2 allows a flag twice, and no flag at all, which the regex crate refuses.
    fn flags(&mut self) -> String {
        let (flags, rest) = self.0.split_at(self.0.find([':', ')']).unwrap_or(self.0.len()));
        self.0 = rest;
        let (set, cleared) = flags.split_once('-').unwrap_or((flags, ""));
        let on: String = "imsU".chars().filter(|flag| set.contains(*flag) && !cleared.contains(*flag)).collect();
        let off: String = "imsU".chars().filter(|flag| cleared.contains(*flag)).collect();
        format!("(?{on}-x{off}{}", self.next())
    }

    /// Reads the class that follows `[`.
    fn class(&mut self) -> String {
        let mut class = if self.take("^") { "[^" } else { "[" }.to_owned();
        loop {
            let item = if self.0.starts_with("[:") && self.0[2..].contains(":]") {
                format!("{}:]", self.until(":]"))
            } else {
                match self.atom() {
                    Atom::Char(first) if !self.0.starts_with("-]") && self.take("-") => match self.atom() {
                        Atom::Char(last) => range(first, last),
                        other => other.into_regex(),
                    },
                    other => other.into_regex(),
                }
            };
            class.push_str(&item);
            if self.take("]") || self.0.is_empty() {
                return class + "]";
            }
        }
    }

    fn atom(&mut self) -> Atom {
        if !self.take(r"\") {
            return Atom::Char(self.next().into());
        }
        let class = |escape: char, members: &str| {
            Atom::Class(format!("[{}{members}]", if escape.is_ascii_uppercase() { "^" } else { "" }))
        };
        match self.next() {
            'A' => Atom::Assertion(r"\A"),
            'z' => Atom::Assertion(r"\z"),
            'b' => Atom::Assertion(r"(?-u:\b)"),
            'B' => Atom::Assertion(r"(?-u:\B)"),
            escape @ ('d' | 'D') => class(escape, "0-9"),
            escape @ ('s' | 'S') => class(escape, r"\t\n\f\r "),
            escape @ ('w' | 'W') => class(escape, "0-9A-Za-z_"),
            escape @ ('p' | 'P') => {
                let name = if self.take("{") { self.until("}").to_owned() } else { self.next().to_string() };
                let (negation, name) = name.strip_prefix('^').map_or(("", &*name), |name| ("^", name));
                let members = if name == "Cs" { NOTHING.to_owned() } else { format!(r"\p{{{name}}}") };
                class(escape, &format!("[{negation}{members}]"))
            }
            'x' if self.take("{") => Atom::Char(u32::from_str_radix(self.until("}"), 16).unwrap_or(0)),
            'x' => Atom::Char(self.digits(16, 0)),
            digit @ '0'..='7' => Atom::Char(self.digits(8, digit.to_digit(8).unwrap_or(0))),
            'a' => Atom::Char(0x07),
            't' => Atom::Char(0x09),
            'n' => Atom::Char(0x0a),
            'v' => Atom::Char(0x0b),
            'f' => Atom::Char(0x0c),
            'r' => Atom::Char(0x0d),
            literal => Atom::Char(literal.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::content::compile;
    use crate::Guardrail;

    fn finds(pattern: &str, text: &str) -> bool {
        compile(&Guardrail { pattern: pattern.into(), message: String::new() }).unwrap().is_match(text.as_bytes())
    }

    #[test]
    fn a_pattern_means_what_it_means_in_re2() {
        for (pattern, found, not_found) in [
            (r":\(\)\s*{", ":() {", ":()\u{a0}{"),
            (r"[\x{200b}-\x{200f}]", "a\u{200c}", "a"),
            (r"a{,2}}", "a{,2}}", "aa"),
            (r"^a{2,}$", "aaa", "a"),
            (r"\Qa.*\E+", "a.**", "ab"),
            (r"\<b\>", "<b>", " b "),
            (r"[[a&&b~~]", "&", "c"),
            (r"[]\d-x]", "-", "e"),
            (r"[+--]", ",", "a"),
            (r"[[:upper:]_]\101\0", "_A\0", "aA\0"),
            (r"\p{^Greek}\pN", "a1", "α1"),
            (r"é\w\b", "éaé", "éé"),
            (r"(?P<1>a)(?P<1>b)(?)(?ii)c", "abC", "Abc"),
            (r"[\x{d800}-\x{dfff}]|\t", "\t", "t"),
            (r"^.$", "€", "ab"),
            (r"\w{1000}|#  x", "#  x", "#x"),
        ] {
            assert_eq!((finds(pattern, found), finds(pattern, not_found)), (true, false), "{pattern}");
        }
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn quoted_text_finds_itself_and_no_pattern_panics(text in r"[\\\[\]{}()?:^,0-2Qpx<é-]{1,12}") {
            prop_assert!(finds(&format!(r"^\Q{text}\E$"), &text), "{}", text);
            super::translate(&text);
        }
    }
}
