//! Text that is safe to store in an object and to show on a terminal, and the room that it takes in etcd.

use std::borrow::Cow;

/// Decodes a file that is UTF-8, or UTF-16 with a byte order mark. Returns `None` if it is neither.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed).then_some(text)
}

/// Returns whether `c` can neither control a terminal, nor hide or reorder text, nor break `kubectl get -o yaml`.
pub fn is_safe(c: char) -> bool {
    let noncharacter = matches!(c, '\u{fdd0}'..='\u{fdef}') || u32::from(c) & 0xfffe == 0xfffe;
    let bidi_override = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let invisible_tag = matches!(c, '\u{e0000}'..='\u{e007f}');
    matches!(c, '\n' | '\t') || !(c.is_control() || noncharacter || bidi_override || invisible_tag)
}

/// Replaces each unsafe character and each invalid sequence with U+FFFD. A carriage return stays only before a line
/// feed: alone, it lets one line overwrite another.
pub fn clean(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let mut chars = text.chars().peekable();
    let mut cleaned = String::with_capacity(text.len());
    while let Some(c) = chars.next() {
        let keep = is_safe(c) || (c == '\r' && chars.peek() == Some(&'\n'));
        cleaned.push(if keep { c } else { char::REPLACEMENT_CHARACTER });
    }
    cleaned
}

/// Cleans `text` and cuts it to `max_bytes`. An ellipsis marks a cut.
pub fn excerpt(text: &str, max_bytes: usize) -> String {
    let mut cleaned = clean(text.as_bytes());
    if cleaned.len() > max_bytes {
        let room = max_bytes.saturating_sub('…'.len_utf8());
        cleaned.truncate(cleaned.floor_char_boundary(room));
        cleaned.push('…');
    }
    cleaned
}

/// Returns whether admission accepts `text` in a spec. Other text must travel in base64.
pub fn fits_spec(text: &str) -> bool {
    !text.contains(|c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{fffe}' | '\u{ffff}'))
}

/// Returns how many bytes the API server stores for `text`. Its JSON escapes the characters of HTML too.
pub fn stored_len(text: &str) -> usize {
    let stored = |c: char| match c {
        '"' | '\\' | '\n' | '\r' | '\t' => 2,
        '\0'..='\u{1f}' | '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => 6,
        _ => c.len_utf8(),
    };
    text.chars().map(stored).sum()
}

/// Returns an upper bound on the bytes that the API server stores for `value`.
pub fn stored_json_len(value: &serde_json::Value) -> usize {
    use serde_json::Value;
    match value {
        Value::String(text) => stored_len(text) + 2,
        Value::Array(items) => 2 + items.iter().map(|item| stored_json_len(item) + 1).sum::<usize>(),
        Value::Object(fields) => {
            2 + fields.iter().map(|(key, item)| stored_len(key) + 4 + stored_json_len(item)).sum::<usize>()
        }
        // Go writes floats below 1e21 in full.
        Value::Number(number) if number.is_f64() => 25,
        other => other.to_string().len(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_kind_of_unsafe_character_is_replaced() {
        for bad in [
            "\x1b",
            "\x7f",
            "\u{93}",
            "\u{85}",
            "\0",
            "\r",
            "\u{fffe}",
            "\u{1ffff}",
            "\u{fdd0}",
            "\u{202e}",
            "\u{2066}",
            "\u{e0041}",
        ] {
            assert_eq!(clean(format!("a{bad}b").as_bytes()), "a\u{fffd}b", "{bad:?}");
        }
        assert_eq!(clean(b"a\xffb"), "a\u{fffd}b");
        assert_eq!(clean("é€😀\tשלום\r\n".as_bytes()), "é€😀\tשלום\r\n");
    }

    #[test]
    fn html_characters_take_six_bytes() {
        assert_eq!(stored_len("a<\n€\x01"), 1 + 6 + 2 + 3 + 6);
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn cleaned_text_is_safe_and_stays_as_it_is(text in any::<String>(), bytes in any::<Vec<u8>>(), most in 3..40_usize) {
            let cleaned = clean(&[text.as_bytes(), &bytes].concat());
            prop_assert!(cleaned.replace("\r\n", "\n").chars().all(is_safe));
            prop_assert!(fits_spec(&cleaned));
            prop_assert_eq!(&clean(cleaned.as_bytes()), &cleaned);
            prop_assert!(excerpt(&cleaned, most).len() <= most);
        }

        #[test]
        fn the_stored_length_is_never_below_plain_json(text in "(?s).*") {
            let value = serde_json::json!({&text: [&text, 1.5, null]});
            prop_assert!(stored_json_len(&value) >= value.to_string().len());
        }
    }
}
