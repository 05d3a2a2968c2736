//! Says why a text to replace is not in a file. It quotes none of the file, which code may have written.

use sandboxrun_api::text::is_safe;

use super::lines::line_at;

/// A shorter start of the text is in many files by chance.
const MIN_PREFIX: usize = 8;
/// No longer start is looked for, because each doubling takes another pass over the file.
const MAX_PREFIX: usize = 16 << 10;

/// Takes one kind of difference out of a line.
type Fold = fn(&str, &mut String);

const FOLDS: [(Fold, &str); 5] = [
    (|line, out| out.push_str(line.trim_end()), "other white space at the end of a line"),
    (|line, out| out.push_str(line.trim()), "other indentation, such as tabs for spaces"),
    (|line, out| out.extend(line.split_whitespace()), "other white space within a line"),
    (|line, out| out.push_str(&line.to_lowercase()), "other upper and lower case"),
    (
        |line, out| out.extend(line.chars().map(|c| if is_safe(c) { c } else { char::REPLACEMENT_CHARACTER })),
        "a control character or a lone CR where read_file shows U+FFFD, which oldText must leave out",
    ),
];

/// Gives the cause and the remedy. `file` and `old` have line feeds as their only line ends.
pub fn explain(file: &str, old: &str, new: &str) -> String {
    if file.is_empty() {
        return "the file is empty; use write_file".into();
    }
    if old.contains('\\') && file.contains(&old.replace("\\n", "\n").replace("\\t", "\t").replace("\\\"", "\"")) {
        return "it has backslash escapes where the file has line ends, tabs or quotes; send those themselves".into();
    }

    let unnumbered = folded(old, |line, out| out.push_str(without_line_number(line)));
    if !unnumbered.trim().is_empty() && file.contains(&unnumbered) {
        return "its lines start with line numbers, which the file lacks; leave them out".into();
    }

    for (fold, difference) in FOLDS {
        let old = folded(old, fold);
        let file = folded(file, fold);
        if let Some(at) = file.find(&old).filter(|_| !old.trim().is_empty()) {
            return format!("the text at line {} has {difference}; read it, and copy it exactly", line_at(&file, at));
        }
    }

    if let Some(at) = file.find(new).filter(|_| new.len() >= MIN_PREFIX && !old.contains(new)) {
        return format!("newText is at line {}, so the edit may have been made already", line_at(file, at));
    }
    first_difference(file, old).unwrap_or_else(|| "read the file again, and copy the text exactly".into())
}

fn folded(text: &str, fold: Fold) -> String {
    let mut out = String::with_capacity(text.len() + 1);
    for line in text.split('\n') {
        fold(line, &mut out);
        out.push('\n');
    }
    out.pop();
    out
}

fn without_line_number(line: &str) -> &str {
    let trimmed = line.trim_start();
    let rest = trimmed.trim_start_matches(|c: char| c.is_ascii_digit());
    let text = [": ", "| ", "\t", ":", "|", "→"].iter().find_map(|separator| rest.strip_prefix(separator));
    text.filter(|_| rest.len() < trimmed.len()).unwrap_or(line)
}

/// Finds the longest start of `old` that the file has.
fn first_difference(file: &str, old: &str) -> Option<String> {
    let ends: Vec<_> = old.char_indices().map(|(at, _)| at).take(MAX_PREFIX).collect();
    let length = ends[ends.partition_point(|end| file.contains(&old[..*end])) - 1];
    let start = file.find(&old[..length]).filter(|_| length >= MIN_PREFIX)?;

    let (before, after) = file.split_at(start + length);
    let own = after.chars().next();
    let given = old[length..].chars().next();
    let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;

    let name = |c: Option<char>| match c {
        None => "its end".into(),
        Some('\n') => "a line end".into(),
        Some(c) if c.is_ascii_graphic() => format!("`{c}`"),
        Some(c) => format!("U+{:04X}", u32::from(c)),
    };
    (own != given).then(|| {
        format!(
            "it matches from line {} up to line {}, column {column}, where the file has {} and oldText has {}; read \
             that line, and copy it exactly",
            line_at(file, start),
            line_at(file, before.len()),
            name(own),
            name(given)
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_near_miss_names_its_cause_and_its_line() {
        let file =
            "first\ndef tax():  \n\treturn  rate\n\nprint(\u{201c}caf\u{e9}\u{201d})\nred \x1b[0m\nlast = 1 + 2\n";
        for (old, new, cause) in [
            ("tax():\n\treturn", "", "line 2 has other white space at the end"),
            ("    return  rate", "", "line 3 has other indentation"),
            ("return rate", "", "line 3 has other white space within"),
            ("DEF tax", "", "line 2 has other upper and lower case"),
            ("red \u{fffd}[0m", "", "line 6 has a control character"),
            ("first\\ndef", "", "backslash escapes"),
            ("     1\tfirst\n     2\tdef", "", "line numbers"),
            ("last = 0", "last = 1 + 2", "newText is at line 7"),
            (
                "rate\n\nprint(\"caf",
                "",
                "line 3 up to line 5, column 7, where the file has U+201C and oldText has `\"`",
            ),
            ("return  rate\nprint", "", "line 4, column 1, where the file has a line end and oldText has `p`"),
            ("something else", "", "read the file again"),
        ] {
            let said = explain(file, old, new);
            assert!(said.contains(cause), "{old:?}: {said}");
        }
        assert!(explain("", "a", "b").contains("the file is empty"));
    }
}
