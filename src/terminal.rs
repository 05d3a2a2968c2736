//! Shows untrusted text on a terminal, so that it can neither control the terminal nor pass for something else.

use std::fmt::Write as _;
use std::io::{IsTerminal, Write};
use std::sync::LazyLock;

use regex::Regex;
use sandboxrun_api::text::is_safe;

/// Writes each unsafe character and each invalid byte as an escape such as `\x1b`.
pub fn escape(bytes: &[u8]) -> String {
    escape_unless(bytes, |c, next| is_safe(c) || (c == '\r' && next == Some('\n')))
}

/// Escapes text that someone must review. It also escapes what is invisible or looks like a space or a line's end.
pub fn reveal(bytes: &[u8]) -> String {
    escape_unless(bytes, |c, _| !is_hidden(c))
}

/// Returns whether a reader could miss `c`, or take it for a space.
pub fn is_hidden(c: char) -> bool {
    static BLANK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[\p{Default_Ignorable_Code_Point}\p{C}\p{Z}\x{2800}]").expect("the pattern is valid")
    });
    !is_safe(c) || (!c.is_ascii() && BLANK.is_match(c.encode_utf8(&mut [0; 4])))
}

/// Escapes all but printable ASCII.
pub fn in_ascii(bytes: &[u8]) -> String {
    escape_unless(bytes, |c, _| is_safe(c) && c.is_ascii())
}

/// Escapes as [`escape`] does, and also tabs and line ends.
pub fn one_line(text: &str) -> String {
    escape_unless(text.as_bytes(), |c, _| is_safe(c) && !c.is_control())
}

fn escape_unless(bytes: &[u8], keep: impl Fn(char, Option<char>) -> bool) -> String {
    let mut shown = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        let mut chars = chunk.valid().chars().peekable();
        while let Some(c) = chars.next() {
            let _ = match c {
                _ if keep(c, chars.peek().copied()) => shown.write_char(c),
                '\n' | '\r' | '\t' => write!(shown, "{}", c.escape_default()),
                '\0'..='\x7f' => write!(shown, "\\x{:02x}", u32::from(c)),
                _ => write!(shown, "{}", c.escape_unicode()),
            };
        }
        for byte in chunk.invalid() {
            let _ = write!(shown, "\\x{byte:02x}");
        }
    }
    shown
}

/// Writes the code's output, escaped if `sink` is a terminal and unchanged if it is not.
pub fn pass_on(mut sink: impl Write + IsTerminal, bytes: &[u8]) -> std::io::Result<()> {
    if sink.is_terminal() {
        sink.write_all(escape(bytes).as_bytes())?;
    } else {
        sink.write_all(bytes)?;
    }
    sink.flush()
}

/// Prints a line. Unlike `println!`, it does not panic when the reader has gone.
pub fn print(line: &str) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{line}")
}

/// Prints a message of this program's own on standard error.
pub fn note(text: &str) {
    let _ = writeln!(std::io::stderr(), "sandboxrun: {}", escape(text.as_bytes()));
}

/// Escapes the unsafe characters in JSON without changing its value. serde_json leaves DEL, C1 and bidi controls raw.
pub fn json(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_safe(c) {
            safe.push(c);
        } else {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(safe, "\\u{unit:04x}");
            }
        }
    }
    safe
}

/// Returns aligned columns, with every cell escaped.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut escaped = vec![header.map(one_line)];
    escaped.extend(rows.into_iter().map(|row| row.map(|cell| one_line(&cell))));

    let mut widths = [0; N];
    for row in &escaped {
        for (width, cell) in widths.iter_mut().zip(row) {
            // One very long cell must not pad every other row to its length.
            *width = cell.chars().count().min(256).max(*width);
        }
    }

    let mut lines = Vec::new();
    for row in &escaped {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        lines.push(cells.join("  ").trim_end().to_owned());
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_could_drive_a_terminal_is_spelled_out() {
        assert_eq!(escape(b"\x1b[2Ja\rb\xff\xc2\x9b \xe2\x82\xac\r\n"), "\\x1b[2Ja\\rb\\xff\\u{9b} €\r\n");
        assert_eq!(
            reveal("é\u{200b}\u{a0}\u{2028}\u{3164}'\r\n".as_bytes()),
            "é\\u{200b}\\u{a0}\\u{2028}\\u{3164}'\\r\n"
        );
        assert_eq!(table(["A", "B"], [["x\ny".to_owned(), "z".to_owned()]]), "A     B\nx\\ny  z");
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn nothing_unsafe_is_left_and_json_keeps_its_value(text in "(?s).*", bytes in any::<Vec<u8>>()) {
            let mixed = [text.as_bytes(), &bytes].concat();
            prop_assert!(escape(&mixed).replace("\r\n", "").chars().all(is_safe));
            prop_assert!(reveal(&mixed).chars().all(is_safe));
            let safe = json(&serde_json::to_string(&text).unwrap());
            prop_assert!(safe.chars().all(is_safe));
            prop_assert_eq!(serde_json::from_str::<String>(&safe).unwrap(), text);
        }
    }
}
