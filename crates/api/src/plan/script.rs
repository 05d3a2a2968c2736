//! Makes a script as an editor saved it into one that its interpreter reads like a clean one.

use crate::text;

/// Converts a script to UTF-8 with no byte order mark and with LF for CRLF. A script in a legacy encoding keeps that
/// encoding. A file that has a NUL is a binary, and keeps its line ends.
pub fn normalise(bytes: Vec<u8>) -> Vec<u8> {
    let script = match text::decode(&bytes) {
        Some(text) => text.into_owned().into_bytes(),
        None => bytes,
    };
    if script.contains(&0) {
        return script;
    }

    let starts_crlf = |at: usize| script[at..].starts_with(b"\r\n");
    (0..script.len()).filter(|at| !starts_crlf(*at)).map(|at| script[at]).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_binary_is_left_alone() {
        assert_eq!(normalise(b"\0asm\r\n".to_vec()), b"\0asm\r\n");
    }

    #[test]
    fn a_carriage_return_without_a_line_feed_is_kept() {
        assert_eq!(normalise(b"printf 'a\rb'".to_vec()), b"printf 'a\rb'");
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn every_way_of_saving_gives_the_clean_script(clean in "[a-z €😀\n]*") {
            let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
            let little: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<u8> = saved.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [clean.clone().into_bytes(), saved.into_bytes(), little, big] {
                prop_assert_eq!(normalise(bytes), clean.as_bytes());
            }
        }
    }
}
