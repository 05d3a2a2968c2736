//! Shortens a run's output for a model.

use sandboxrun_api::text::clean;

/// Gives each line in its last state, where a progress bar has redrawn it after carriage returns.
pub fn as_on_a_screen(output: &[u8]) -> String {
    let mut screen = String::new();
    for line in String::from_utf8_lossy(output).split_inclusive('\n') {
        let states = line.trim_end_matches(['\r', '\n']);
        screen += states.rsplit('\r').next().unwrap_or_default();

        if line.ends_with("\r\n") {
            screen += "\r\n";
        } else if line.ends_with('\n') {
            screen += "\n";
        }
    }
    clean(screen.as_bytes())
}

/// Keeps about `max_bytes` of the text: its start, and its end, where a traceback is.
pub fn ends(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }

    let head_end = text.floor_char_boundary(max_bytes / 2);
    let tail_start = text.ceil_char_boundary(text.len() - max_bytes / 2);
    format!("{}\n[... the middle is left out ...]\n{}", &text[..head_end], &text[tail_start..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_was_redrawn_is_given_in_its_last_state() {
        assert_eq!(as_on_a_screen(b"a\r\n\r1%\r50%\r100%\nb\rc\r"), "a\r\n100%\nc");
    }
}
