//! Line ends. An edit is matched against a copy of the file that has only line feeds, and applied to the file itself.

use std::borrow::Cow;

pub fn with_line_feeds(text: &str) -> Cow<'_, str> {
    if text.contains('\r') { text.replace("\r\n", "\n").into() } else { text.into() }
}

pub fn line_ends(text: &str) -> impl Iterator<Item = &'static str> {
    let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole_lines.map(|line| if line.ends_with("\r\n") { "\r\n" } else { "\n" })
}

/// Gives the number of the line at this offset, from 1.
pub fn line_at(text: &str, offset: usize) -> usize {
    text[..offset].matches('\n').count() + 1
}

/// Walks the file's own text in step with its copy that has only line feeds.
pub struct Original<'a> {
    pub rest: &'a str,
    previous_end: &'static str,
    /// This is kept once it has been looked for, so that many matches in one long line do not each scan it.
    current_end: Option<&'static str>,
}

impl<'a> Original<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, previous_end: "\n", current_end: None }
    }

    /// Passes the text that `plain` stands for, and gives it.
    pub fn advance(&mut self, plain: &str) -> &'a str {
        let mut length = 0;
        for line in plain.split_inclusive('\n') {
            length += line.strip_suffix('\n').unwrap_or(line).len();
            if line.ends_with('\n') && length < self.rest.len() {
                self.previous_end = if self.rest[length..].starts_with("\r\n") { "\r\n" } else { "\n" };
                self.current_end = None;
                length += self.previous_end.len();
            }
        }

        let (passed, rest) = self.rest.split_at(length);
        self.rest = rest;
        passed
    }

    /// Gives the end of the current line. For a last line that has none, it gives that of the line before.
    pub fn line_end(&mut self) -> &'static str {
        let end = self.current_end.unwrap_or_else(|| line_ends(self.rest).next().unwrap_or(self.previous_end));
        self.current_end = Some(end);
        end
    }
}
