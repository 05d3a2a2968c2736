//! Standard output or error as fields of the status.

use base64::prelude::{BASE64_STANDARD, Engine};
use sandboxrun_api::text;
use sandboxrun_protocol::Capture;

#[derive(Debug, Default)]
pub struct Shown {
    pub text: String,
    /// The exact bytes, when cleaning changed them.
    pub base64: Option<String>,
    pub cut: bool,
}

impl Shown {
    pub fn stored_len(&self) -> usize {
        text::stored_len(&self.text) + self.base64.as_ref().map_or(0, String::len)
    }
}

/// As much of the stream as takes at most `room` bytes in etcd.
pub fn show(capture: &Capture, room: usize) -> Shown {
    let head = capture.head();
    let tail = capture.tail();
    let whole = (!capture.is_cut()).then(|| [head, &tail].concat());
    let (head, tail) = match &whole {
        Some(whole) => whole.split_at(whole.len() / 2),
        None => (head, &tail[..]),
    };

    let mut keep = head.len() + tail.len();
    let mut shown = match &whole {
        Some(whole) => render(whole, false),
        None => cut(head, tail, capture.total(), keep),
    };
    // Escapes make the stored size hard to predict, so the stream is cut in proportion until it fits.
    while shown.stored_len() > room {
        keep = (keep * room / shown.stored_len()).min(keep * 15 / 16);
        shown = cut(head, tail, capture.total(), keep);
    }
    shown
}

/// At most `keep` bytes: the start, a line that says how much is missing, and the end, cut between characters.
fn cut(head: &[u8], tail: &[u8], total: u64, keep: usize) -> Shown {
    let marker = |missing: u64| format!("\n[... {missing} bytes left out ...]\n");
    let marked = keep >= 2 * marker(total).len();
    let keep = if marked { keep - marker(total).len() } else { keep };
    let tail = &tail[tail.len().saturating_sub(keep / 2)..];
    let head = &head[..head.len().min(keep - tail.len())];

    let is_continuation = |byte: &&u8| *byte & 0xc0 == 0x80;
    let tail = &tail[tail.iter().take(3).take_while(is_continuation).count()..];
    let ends_mid_character = |at: &usize| {
        str::from_utf8(&head[*at..]).is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    let head = &head[..(head.len().saturating_sub(3)..head.len()).find(ends_mid_character).unwrap_or(head.len())];

    let marker = if marked { marker(total - (head.len() + tail.len()) as u64) } else { String::new() };
    render(&[head, marker.as_bytes(), tail].concat(), true)
}

fn render(bytes: &[u8], cut: bool) -> Shown {
    let text = text::clean(bytes);
    Shown { base64: (text.as_bytes() != bytes).then(|| BASE64_STANDARD.encode(bytes)), text, cut }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn captured(bytes: &[u8], limit: usize) -> Capture {
        let mut capture = Capture::new(limit);
        capture.push(bytes);
        capture
    }

    #[test]
    fn a_cut_stream_keeps_its_start_and_its_end_and_counts_the_rest() {
        let shown = show(&captured(format!("start{}end", "x".repeat(992)).as_bytes(), 100), usize::MAX);
        let (head, rest) = shown.text.split_once("\n[... ").unwrap();
        let (missing, tail) = rest.split_once(" bytes left out ...]\n").unwrap();
        assert!(shown.cut && head.starts_with("start") && tail.ends_with("end") && shown.text.len() <= 100);
        assert_eq!(head.len() + missing.parse::<usize>().unwrap() + tail.len(), 1000);
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn text_is_cut_only_between_characters_and_only_with_a_flag(text in "[a<é€😀]{0,200}", limit in 1..600_usize, room in 0..900_usize) {
            let shown = show(&captured(text.as_bytes(), limit), room);
            prop_assert_eq!(&shown.base64, &None);
            prop_assert!(shown.stored_len() <= room && shown.text.len() <= limit);
            prop_assert_eq!(shown.cut, shown.text != text);
        }

        #[test]
        fn exact_bytes_can_be_recovered(bytes in any::<Vec<u8>>()) {
            let shown = show(&captured(&bytes, 1024), usize::MAX);
            prop_assert_eq!(shown.base64.map_or(shown.text.into_bytes(), |exact| BASE64_STANDARD.decode(exact).unwrap()), bytes);
        }
    }
}
