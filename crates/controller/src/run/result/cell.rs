//! What a notebook cell showed and kept, made safe and bounded.

use sandboxrun_api::cell::{Display, MAX_DISPLAYS, MAX_NAMES, NotKept, Variables};
use sandboxrun_api::{OutputFile, text};
use serde_json::json;

/// Limit: The text of one display.
const MAX_TEXT: usize = 32 << 10;
/// Limit: All displays of a cell, as stored. Past it, HTML and the like are left out before any text is.
const MAX_BYTES: usize = 384 << 10;
/// The bytes of a cell's records that are kept in memory until the run ends.
const MAX_HELD: usize = 1 << 20;

#[derive(Debug, Default)]
pub struct Cell {
    displays: Vec<Display>,
    held: usize,
    is_cut: bool,
    pub variables: Option<Variables>,
}

impl Cell {
    pub fn take(&mut self, record: Vec<(String, String)>) {
        if record.first().is_some_and(|(name, _)| name == "variables") {
            self.variables = Some(variables(record));
            return;
        }
        self.held += record.iter().map(|(_, value)| value.len()).sum::<usize>();
        if self.displays.len() == MAX_DISPLAYS || self.held > MAX_HELD || record.iter().all(|(name, _)| name != "text")
        {
            self.is_cut = true;
            return;
        }

        let mut display = Display::default();
        for (name, value) in record {
            let safe = text::clean(value.as_bytes());
            match &*name {
                "text" => {
                    display.text = text::excerpt(&safe, MAX_TEXT);
                    self.is_cut |= safe.len() > MAX_TEXT;
                }
                "html" => display.html = Some(safe),
                "markdown" => display.markdown = Some(safe),
                "latex" => display.latex = Some(safe),
                "plotly" => display.plotly = Some(safe),
                "table" => display.table = Some(safe),
                "file" => display.file = Some(safe),
                _ => self.is_cut = true,
            }
        }
        self.displays.push(display);
    }

    /// The displays that fit in `room`, and whether anything was left out. Each `file` is one of `files`.
    pub fn displays(&self, files: &[OutputFile], room: usize) -> (Vec<Display>, bool) {
        let size = |display: &Display| text::stored_json_len(&json!(display));
        let mut left = room.min(MAX_BYTES);

        // Every display's text comes before any display's richer forms.
        let mut shown = Vec::new();
        for display in &self.displays {
            let file = display.file.clone().filter(|path| files.iter().any(|file| file.path == *path));
            let plain = Display { text: display.text.clone(), file, ..Display::default() };
            let Some(rest) = left.checked_sub(size(&plain)) else { break };
            left = rest;
            shown.push(plain);
        }

        for (plain, display) in shown.iter_mut().zip(&self.displays) {
            let whole = Display { file: plain.file.clone(), ..display.clone() };
            if let Some(rest) = left.checked_sub(size(&whole) - size(plain)) {
                *plain = whole;
                left = rest;
            }
        }
        let is_cut = self.is_cut || shown != self.displays;
        (shown, is_cut)
    }
}

fn variables(record: Vec<(String, String)>) -> Variables {
    let mut variables = Variables::default();
    for (name, value) in record {
        let is_full = variables.not_kept.len() == MAX_NAMES;
        match (&*name, variables.not_kept.last_mut()) {
            ("variables", _) => variables.from_earlier_cell = value != "saved",
            ("kept", _) if variables.kept.len() < MAX_NAMES => variables.kept.push(text::excerpt(&value, 64)),
            ("type", Some(last)) => last.kind = text::excerpt(&value, 64),
            ("cause", Some(last)) => last.cause = text::excerpt(&value, 128),
            ("notKept", _) if is_full => break,
            ("notKept", _) => {
                variables.not_kept.push(NotKept { name: text::excerpt(&value, 64), ..NotKept::default() });
            }
            _ => {}
        }
    }
    // Names that JSON escapes at length must not take the result's room.
    while text::stored_json_len(&json!(variables)) > 96 << 10 {
        variables.kept.truncate(variables.kept.len() / 2);
        variables.not_kept.truncate(variables.not_kept.len() / 2);
    }
    variables
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..sandboxrun_fixtures::seeded() })]

        #[test]
        fn whatever_a_pod_sends_the_displays_are_safe_fit_and_name_only_returned_files(
            records in prop::collection::vec(prop::collection::vec(("text|html|file|table|cut", "[<a\x1b]", 0..20_000_usize), 0..4), 0..8),
            room in 0..200_000_usize,
        ) {
            let mut cell = Cell::default();
            for record in records {
                cell.take(record.into_iter().map(|(name, part, times)| (name, part.repeat(times))).collect());
            }
            let (shown, _) = cell.displays(&[], room);
            prop_assert!(shown.iter().map(|display| text::stored_json_len(&json!(display))).sum::<usize>() <= room);
            prop_assert!(shown.iter().all(|display| display.file.is_none() && !display.text.contains('\x1b')));
        }
    }

    #[test]
    fn every_text_is_kept_before_any_html() {
        let mut cell = Cell::default();
        for _ in 0..3 {
            cell.take(vec![("text".into(), "t".into()), ("html".into(), "h".repeat(600))]);
        }
        let (shown, is_cut) = cell.displays(&[], 1000);
        assert_eq!(shown.iter().map(|display| display.html.is_some()).collect::<Vec<_>>(), [true, false, false]);
        assert!(is_cut && !cell.displays(&[], 9000).1);
    }
}
