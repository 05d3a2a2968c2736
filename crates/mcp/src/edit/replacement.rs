//! Applies one replacement to a file's bytes.

use std::borrow::Cow;

use anyhow::{Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::lines::{Original, line_at, line_ends, with_line_feeds};
use super::near_miss;

/// Limit: A file that MCP edits, and a picture that it reads.
pub const MAX_FILE: usize = 16 << 20;

pub struct Replacement {
    pub old: String,
    pub new: String,
    pub all: bool,
}

impl Replacement {
    /// Gives the new content, and how many places were replaced.
    pub fn apply(&self, bytes: &[u8]) -> Result<(Vec<u8>, usize)> {
        let (text, encoding, is_malformed) = UTF_8.decode(bytes);
        ensure!(
            !is_malformed,
            "the file is not UTF-8, and an edit would damage it; convert it with iconv in run_command"
        );

        let (edited, count) = self.in_text(&text)?;
        ensure!(
            edited != text || self.old == self.new,
            "oldText and newText differ only in line ends, which an edit keeps; convert them with run_command"
        );

        // encoding_rs cannot write UTF-16, and decoding has taken off the byte order mark, which the file is to keep.
        let mark = &bytes[..Encoding::for_bom(bytes).map_or(0, |(_, length)| length)];
        let mut content = if encoding == UTF_16LE {
            edited.encode_utf16().flat_map(u16::to_le_bytes).collect()
        } else if encoding == UTF_16BE {
            edited.encode_utf16().flat_map(u16::to_be_bytes).collect()
        } else {
            edited.into_bytes()
        };
        content.splice(..0, mark.iter().copied());
        Ok((content, count))
    }

    fn in_text(&self, text: &str) -> Result<(String, usize)> {
        ensure!(!self.old.is_empty(), "oldText is empty; give the text to replace, or use write_file");
        let old = with_line_feeds(&self.old);
        let new = if text.contains('\r') { with_line_feeds(&self.new) } else { Cow::from(&self.new) };

        // A last line with no end is matched as if it had one.
        let mut plain = with_line_feeds(text);
        let lacks_end = old.ends_with('\n') && !plain.is_empty() && !plain.ends_with('\n');
        if lacks_end {
            plain.to_mut().push('\n');
        }

        let count = self.count(&plain, &old)?;
        let size = text.len() - (count * old.len()).min(text.len()) + count * new.len();
        ensure!(size <= MAX_FILE.max(text.len()), "the file would be over 16 MiB; use run_command on it");

        let mut original = Original::new(text);
        let mut edited = String::with_capacity(size);
        let mut done = 0;
        for (start, _) in plain.match_indices(&*old) {
            edited += original.advance(&plain[done..start]);
            let line_end = original.line_end();
            let replaced = original.advance(&old);

            // The new lines get the replaced lines' ends in turn, and then that of the line that they are put in.
            let mut ends = line_ends(replaced).chain(std::iter::repeat(line_end));
            for line in new.split_inclusive('\n') {
                edited += line.strip_suffix('\n').unwrap_or(line);
                edited.extend(ends.next().filter(|_| line.ends_with('\n')));
            }
            done = start + old.len();
        }
        edited += original.rest;

        if lacks_end && done == plain.len() {
            let without_end = edited.strip_suffix("\r\n").or(edited.strip_suffix('\n'));
            edited.truncate(without_end.map_or(usize::MAX, str::len));
        }
        Ok((edited, count))
    }

    fn count(&self, plain: &str, old: &str) -> Result<usize> {
        let Some(first) = plain.find(old) else {
            bail!("oldText is not in the file: {}", near_miss::explain(plain, old, &self.new));
        };
        let count = plain.matches(old).count();
        // A second place may overlap the first.
        let after_first = plain.ceil_char_boundary(first + 1);
        if let Some(second) = plain[after_first..].find(old).filter(|_| !self.all) {
            bail!(
                "oldText occurs {} times, first at lines {} and {}; give more of the text around it, or set replaceAll",
                count.max(2),
                line_at(plain, first),
                line_at(plain, after_first + second)
            );
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn edit(bytes: impl AsRef<[u8]>, old: &str, new: &str, all: bool) -> Result<Vec<u8>, String> {
        let replacement = Replacement { old: old.into(), new: new.into(), all };
        replacement.apply(bytes.as_ref()).map(|(content, _)| content).map_err(|error| error.to_string())
    }

    #[test]
    fn an_edit_keeps_each_line_end_of_the_file() {
        for (file, old, new, expected) in [
            ("red\r\ngreen\r\nblue\r\nadded\n", "red\ngreen", "RED\nGREEN", "RED\r\nGREEN\r\nblue\r\nadded\n"),
            ("a\r\nb\nc\r\n", "a\nb\nc", "A\nB\nC", "A\r\nB\nC\r\n"),
            ("a\nb\r\nc\n", "b", "1\n2", "a\n1\r\n2\r\nc\n"),
            ("\u{feff}a\r\nb\r\nc", "c", "x\ny", "\u{feff}a\r\nb\r\nx\r\ny"),
            ("a\r\nb\r\n", "a\r\nb", "x\r\ny", "x\r\ny\r\n"),
            ("a\nb\n", "a\r\nb", "x", "x\n"),
            ("a\rb\rc", "b", "x\ny", "a\rx\ny\rc"),
            ("1%\r2%\ndone\n", "done", "a\nb", "1%\r2%\na\nb\n"),
            ("a\r\nb", "b\n", "x\ny\n", "a\r\nx\r\ny"),
            ("a\nb", "a\n", "", "b"),
        ] {
            assert_eq!(String::from_utf8(edit(file, old, new, false).unwrap()).unwrap(), expected, "{file:?}");
        }
    }

    #[test]
    fn an_edit_keeps_utf_16_and_refuses_what_it_cannot_decode() {
        assert_eq!(edit(b"\xff\xfea\0\r\0\n\0", "a", "é\nb", false).unwrap(), b"\xff\xfe\xe9\0\r\0\n\0b\0\r\0\n\0");
        assert_eq!(edit(b"\xfe\xff\0a", "a", "b", false).unwrap(), b"\xfe\xff\0b");
        assert!(edit(b"a caf\xe9", "a ", "b", false).unwrap_err().contains("not UTF-8"));
    }

    #[test]
    fn an_edit_that_is_ambiguous_too_large_or_without_effect_is_refused() {
        assert_eq!(edit("a a", "a", "x", true).unwrap(), b"x x");
        assert!(edit("a\r\nb\r\na\n", "a\n", "x", false).unwrap_err().contains("2 times, first at lines 1 and 3"));
        assert!(edit("aaa", "aa", "x", false).unwrap_err().contains("2 times"));
        assert!(edit("a".repeat(5000), "a", &"x".repeat(5000), true).unwrap_err().contains("over 16 MiB"));
        assert!(edit("a\r\n", "\r\n", "\n", true).unwrap_err().contains("differ only in line ends"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, ..sandboxrun_fixtures::seeded() })]

        #[test]
        fn any_line_ends_give_the_edit_of_a_clean_file(
            file in "([a\u{e9}]{0,2}\r?\n){1,6}",
            old in "[a\u{e9}\n]{1,3}",
            new in "[b\n]{0,3}",
        ) {
            let clean = file.replace("\r\n", "\n");
            match edit(&file, &old, &new, true) {
                Ok(edited) => {
                    let edited = String::from_utf8(edited).unwrap();
                    prop_assert_eq!(edited.replace("\r\n", "\n"), clean.replace(&old, &new));
                    prop_assert_eq!(edit(&file, &old, &old, true).unwrap(), file.as_bytes());
                }
                Err(error) => prop_assert!(!clean.contains(&old), "{}", error),
            }
        }

        #[test]
        fn no_text_panics(file in "[a\u{e9} \r\n]{0,9}", old in "[a\u{e9} \r\n]{0,3}", new in "[a\r\n]{0,3}", all: bool) {
            if let Ok(edited) = edit(&file, &old, &new, all) {
                prop_assert!(String::from_utf8(edited).is_ok());
            }
        }
    }
}
