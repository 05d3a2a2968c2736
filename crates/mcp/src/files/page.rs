//! The part of a text that fits in one reply, with the way to the rest. Only that part is held in memory.

use anyhow::Result;
use futures::TryStreamExt;
use sandboxrun_api::text;
use sandboxrun_client::Content;
use sandboxrun_client::workspace::{Pace, TextDecoder};
use serde_json::{Value, json};

use crate::reply::files::{FileReply, MAX_REPLY};

/// Limit: How far MCP reads past the text that it gives, to count the lines.
const MAX_COUNTED: usize = 32 << 20;

/// The line and the column count from 1. A column is a character.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Position {
    line: usize,
    column: usize,
}

pub struct TextPage {
    start: Position,
    /// This is the first line that is not wanted.
    end_line: usize,
    /// The next piece of text begins here. The column is exact only in the lines that are wanted.
    at: Position,
    text: String,
    reply_bytes: usize,
    /// If the reply was cut, the rest begins here.
    next: Option<Position>,
    total_lines: Option<usize>,
    decoder: TextDecoder,
}

impl TextPage {
    pub fn new(start_line: Option<usize>, start_column: Option<usize>, lines: Option<usize>) -> Self {
        let start = Position { line: start_line.unwrap_or(1).max(1), column: start_column.unwrap_or(1).max(1) };
        Self {
            start,
            end_line: start.line.saturating_add(lines.unwrap_or(usize::MAX)),
            at: Position { line: 1, column: 1 },
            text: String::new(),
            reply_bytes: 0,
            next: None,
            total_lines: None,
            decoder: TextDecoder::default(),
        }
    }

    pub async fn fill(&mut self, mut content: Content) -> Result<()> {
        let mut counted = 0;
        let mut pace = Pace::default();
        while let Some(bytes) = content.try_next().await.map_err(anyhow::Error::msg)? {
            self.push(&bytes, false);
            if self.next.is_some() || self.at.line >= self.end_line {
                counted += bytes.len();
            }
            if self.decoder.is_binary || counted > MAX_COUNTED {
                return Ok(());
            }
            pace.tick().await;
        }

        self.push(&[], true);
        self.total_lines = Some(self.at.line - usize::from(self.at.column == 1));
        Ok(())
    }

    fn push(&mut self, bytes: &[u8], is_last: bool) {
        for piece in self.decoder.decode(bytes, is_last).split_inclusive('\n') {
            let is_wanted = self.next.is_none() && (self.start.line..self.end_line).contains(&self.at.line);
            if is_wanted {
                self.take(piece);
            }
            self.at = if piece.ends_with('\n') {
                Position { line: self.at.line + 1, column: 1 }
            } else {
                Position { column: self.at.column + piece.chars().count(), ..self.at }
            };
        }
    }

    /// `piece` is a line, or a part of one.
    fn take(&mut self, piece: &str) {
        let skipped =
            if self.at.line == self.start.line { self.start.column.saturating_sub(self.at.column) } else { 0 };
        for (offset, c) in piece.chars().enumerate().skip(skipped) {
            let shown = if text::is_safe(c) { c } else { char::REPLACEMENT_CHARACTER };
            self.reply_bytes += text::stored_len(shown.encode_utf8(&mut [0; 4]));
            // A cut before a line feed would leave the CR of a CRLF alone.
            if self.reply_bytes > MAX_REPLY && c != '\n' {
                return self.cut(self.at.column + offset);
            }
            self.text.push(c);
        }
    }

    /// Only a line that fills a reply by itself is cut within.
    fn cut(&mut self, column: usize) {
        let whole_lines = self.text.rfind('\n').map(|end| end + 1);
        self.text.truncate(whole_lines.unwrap_or(usize::MAX));
        self.next = Some(Position { line: self.at.line, column: if whole_lines.is_some() { 1 } else { column } });
    }

    pub fn is_binary(&self) -> bool {
        self.decoder.is_binary
    }

    fn is_cut(&self) -> bool {
        self.next.is_some()
    }

    pub fn reply<'a>(&self, workspace: &'a str) -> FileReply<'a> {
        FileReply { workspace, truncated: self.is_cut(), notes: self.notes(), untrusted: self.fields() }
    }

    /// Gives each way in which the reply is not simply the text that was asked for.
    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(Position { line, column }) = self.next {
            notes.push(match column {
                1 => format!("the reply is full; call again with startLine {line} for the rest"),
                _ => format!(
                    "line {line} is cut; call again with startLine {line} and startColumn {column} for the rest"
                ),
            });
        }

        let Position { line, column } = self.start;
        match self.total_lines {
            Some(total) if line > total.max(1) => notes.push(format!("startLine is past the last line, {total}")),
            _ if column > 1 && self.text.is_empty() => {
                notes.push(format!("startColumn is past the end of line {line}"));
            }
            _ => {}
        }

        if self.decoder.has_undecodable {
            let note = "some bytes are not UTF-8, and are shown as U+FFFD; convert the file with iconv in run_command";
            notes.push(note.into());
        }
        if self.text.replace("\r\n", "").contains('\r') {
            notes.push("a lone CR is shown as U+FFFD, and starts no new line".into());
        }
        if self.text.contains(|c| c != '\r' && !text::is_safe(c)) {
            notes.push("control characters are shown as U+FFFD; cat -v in run_command shows which they are".into());
        }
        notes
    }

    fn fields(&self) -> Value {
        let lines = self.text.split_inclusive('\n').count();
        let mut fields =
            json!({"text": text::clean(self.text.as_bytes()), "startLine": self.start.line, "lines": lines});
        if let Some(total) = self.total_lines {
            fields["totalLines"] = total.into();
        }
        if let Some(next) = self.next {
            fields["next"] = json!({"startLine": next.line, "startColumn": next.column});
        }
        fields
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;
    use futures::{StreamExt, stream};
    use proptest::prelude::*;

    use super::*;

    fn filled(mut page: TextPage, bytes: &[u8], piece: usize) -> TextPage {
        let pieces: Vec<_> = bytes.chunks(piece).map(|piece| Ok(piece.to_vec().into())).collect();
        block_on(page.fill(stream::iter(pieces).boxed())).unwrap();
        page
    }

    fn whole(bytes: &[u8]) -> TextPage {
        filled(TextPage::new(None, None, None), bytes, 3)
    }

    #[test]
    fn a_line_of_73_kb_comes_in_two_replies() {
        let file = format!("{}end\nnext", "x".repeat(73_000));
        let first = filled(TextPage::new(None, None, None), file.as_bytes(), 65_536);
        assert_eq!(first.notes(), ["line 1 is cut; call again with startLine 1 and startColumn 49153 for the rest"]);
        let second = filled(TextPage::new(Some(1), Some(49_153), None), file.as_bytes(), 65_536);
        assert_eq!((second.is_cut(), second.total_lines), (false, Some(2)));
        assert_eq!(first.text + &second.text, file);
    }

    #[test]
    fn text_that_is_not_shown_as_it_is_stored_has_a_note() {
        for (bytes, text, note) in [
            (&b"caf\xe9\n"[..], "caf\u{fffd}\n", "not UTF-8"),
            (b"cut \xe2\x82", "cut \u{fffd}", "not UTF-8"),
            (b"a\rb\r\n", "a\u{fffd}b\r\n", "lone CR"),
            (b"\x1b[0m", "\u{fffd}[0m", "control characters"),
        ] {
            let page = whole(bytes);
            assert_eq!(page.fields()["text"], text);
            assert!(matches!(&page.notes()[..], [only] if only.contains(note)), "{:?}", page.notes());
        }
        for bytes in [&b"\xef\xbb\xbf\xc3\xa9\r\nb"[..], b"\xff\xfe\xe9\0\r\0\n\0b\0", b"\xfe\xff\0\xe9\0\r\0\n\0b"] {
            let page = whole(bytes);
            assert_eq!(page.fields(), json!({"text": "é\r\nb", "startLine": 1, "lines": 2, "totalLines": 2}));
            assert!(page.notes().is_empty() && !page.is_binary());
        }
        assert!(whole(b"a\0").is_binary() && whole(b"").notes().is_empty());
        assert_eq!(
            filled(TextPage::new(Some(3), None, None), b"a\nb\n", 1).notes(),
            ["startLine is past the last line, 2"]
        );
        assert_eq!(filled(TextPage::new(Some(2), None, Some(1)), b"a\nb\nc\n", 1).text, "b\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 12, ..sandboxrun_fixtures::seeded() })]

        #[test]
        fn following_next_gives_the_whole_text_once(
            lines in prop::collection::vec(("[a\u{e9}\"<]", prop_oneof![0..9_usize, 0..30_000_usize], "\r?\n"), 0..6),
            piece in 1000..70_000_usize,
        ) {
            let file = lines.iter().map(|(c, count, end)| c.repeat(*count) + end).collect::<Vec<_>>().concat();
            let mut read = String::new();
            let mut next = Some(Position { line: 1, column: 1 });
            while let Some(Position { line, column }) = next {
                let page = filled(TextPage::new(Some(line), Some(column), None), file.as_bytes(), piece);
                prop_assert!(text::stored_len(&page.text) <= MAX_REPLY + 2 && read.len() <= file.len());
                prop_assert_ne!(page.next, next);
                read += page.fields()["text"].as_str().unwrap();
                next = page.next;
            }
            prop_assert!(read == file);
        }
    }
}
