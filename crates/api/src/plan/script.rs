//! Makes a script as an editor saved it into one that its interpreter reads like a clean one.

use crate::text;

/// Gives UTF-8 with no byte order mark, and turns CRLF into LF, and so too CR in a script that has no LF. A binary,
/// which has a NUL, is left as it is. A script in a legacy encoding keeps that encoding.
pub fn normalise(bytes: Vec<u8>) -> Vec<u8> {
    let script = text::decode(&bytes).map(|text| text.into_owned().into_bytes());
    let script = script.unwrap_or(bytes);
    if script.contains(&0) {
        return script;
    }
    if !script.contains(&b'\n') {
        return script.into_iter().map(|byte| if byte == b'\r' { b'\n' } else { byte }).collect();
    }
    (0..script.len()).filter(|at| !script[*at..].starts_with(b"\r\n")).map(|at| script[at]).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_binary_is_left_alone() {
        assert_eq!(normalise(b"\0asm\r\n".to_vec()), b"\0asm\r\n");
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn every_way_of_saving_gives_the_clean_script(clean in "[a-z €😀\n]*") {
            let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
            let little: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<u8> = saved.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [clean.clone().into_bytes(), clean.replace('\n', "\r").into_bytes(), saved.into_bytes(), little, big] {
                prop_assert_eq!(normalise(bytes), clean.as_bytes());
            }
        }
    }
}
