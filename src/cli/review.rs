//! What `approve` shows of a run.

mod disguises;

use anyhow::{Context, Result};
use disguises::{Finding, Role};
use kube::ResourceExt;
use sandboxrun_api::plan::{content, script};
use sandboxrun_api::{RunSpec, SandboxRun};
use serde_json::Value;

use crate::terminal::{in_ascii, reveal};

pub struct Review {
    pub text: String,
    /// Some of the run will not run as it is shown.
    pub is_unreadable: bool,
}

/// The script, standard input or a file.
struct Part<'a> {
    title: String,
    role: Role<'a>,
    bytes: Vec<u8>,
}

impl Review {
    /// Everything that the run will get, decoded as the controller decodes it. The summary comes last, where the prompt
    /// is, so that a wall of blank lines cannot push it out of sight.
    pub fn of(run: &SandboxRun) -> Result<Self> {
        let (spec, parts) = (&run.spec, parts(&run.spec)?);
        let mut lines: Vec<_> = parts.iter().flat_map(listing).collect();
        let (namespace, uid) = (run.namespace().unwrap_or_default(), run.uid().unwrap_or_default());
        lines.push(format!("\nrun: {namespace}/{}\nuid: {uid}", run.name_any()));
        lines.extend(other_fields(spec)?);
        for Part { title, bytes, .. } in &parts {
            lines.extend(wrapped("shown above: ", &format!("{title}, {} bytes", bytes.len())));
        }
        for file in spec.files.iter().filter(|file| file.sha256.is_some()) {
            lines.extend(wrapped("NOT shown: ", &format!("{}, which is stored elsewhere", title(&file.path))));
        }
        if let Some(workspace) = &spec.workspace {
            let snapshot = run.status.as_ref().and_then(|status| status.workspace.as_ref()?.before.as_deref());
            let snapshot = snapshot.context("the controller has not pinned the run's snapshot yet; try again")?;
            let name = &workspace.name;
            lines.extend(wrapped("NOT shown: ", &format!("the files of workspace {name}, which the code can run. The run starts from no other snapshot than this, which `sandboxrun workspace ls -R {name} --snapshot` lists: {snapshot}")));
        }
        let in_parts = parts.iter().flat_map(|part| {
            disguises::in_part(part.role, &part.bytes).into_iter().map(|finding| (part.title.clone(), finding))
        });
        let in_names = spec.files.iter().filter_map(|file| Some((title(&file.path), disguises::in_name(&file.path)?)));
        let in_env = spec.env.keys().filter_map(|name| Some((format!("env {name}"), disguises::in_variable(name)?)));
        let mut is_unreadable = false;
        for (title, finding) in in_parts.chain(in_names).chain(in_env) {
            is_unreadable |= matches!(finding, Finding::Unreadable(_));
            lines.extend(match finding {
                Finding::Warning(why) => wrapped("WARNING: ", &format!("{title} {why}")),
                Finding::Unreadable(why) => wrapped("UNREADABLE: ", &format!("{title} {why}")),
            });
        }
        Ok(Self { text: lines.join("\n"), is_unreadable })
    }
}

fn title(path: &str) -> String {
    format!("file \"{}\"", path.escape_default())
}

fn parts(spec: &RunSpec) -> Result<Vec<Part<'_>>> {
    let mut parts = Vec::new();
    for file in &spec.files {
        let bytes = content::bytes(file.text.as_deref(), file.base64.as_deref(), "a file's base64")?;
        parts.extend(bytes.map(|bytes| Part { title: title(&file.path), role: Role::File(&file.path), bytes }));
    }
    let stdin = content::bytes(spec.stdin.as_deref(), spec.stdin_base64.as_deref(), "stdinBase64")?;
    parts.extend(stdin.map(|bytes| Part { title: "stdin".into(), role: Role::Stdin, bytes }));
    let code = content::code(spec)?.map(script::normalise);
    parts.extend(code.map(|bytes| Part { title: "code".into(), role: Role::Script, bytes }));
    Ok(parts)
}

fn listing(part: &Part) -> Vec<String> {
    let mut lines = wrapped("", &format!("{}:", part.title));
    for (index, line) in disguises::lines(&part.bytes).enumerate() {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        lines.extend(with_ascii(&format!("{:>5} | ", index + 1), line));
    }
    lines
}

/// Other scripts have letters that look like ASCII ones, and right-to-left text reorders what is around it. So a line
/// that holds any is shown a second time, in ASCII alone.
fn with_ascii(label: &str, line: &[u8]) -> Vec<String> {
    let shown = reveal(line);
    let again = if shown.is_ascii() { Vec::new() } else { wrapped("      = ", &in_ascii(line)) };
    [wrapped(label, &shown), again].concat()
}

/// From the spec's own JSON, so that a field added later is shown too.
fn other_fields(spec: &RunSpec) -> Result<Vec<String>> {
    let mut rest = RunSpec { code: None, code_base64: None, stdin: None, stdin_base64: None, ..spec.clone() };
    for file in &mut rest.files {
        (file.text, file.base64) = (None, None);
    }
    let Value::Object(fields) = serde_json::to_value(rest)? else { return Ok(Vec::new()) };
    Ok(fields
        .iter()
        .flat_map(|(field, value)| with_ascii(&format!("{field}: "), value.to_string().as_bytes()))
        .collect())
}

/// Wraps before a terminal of 80 columns would, so that no text of the run's can start at the margin, as ours does.
fn wrapped(label: &str, text: &str) -> Vec<String> {
    let (mut lines, mut line, mut columns) = (Vec::new(), label.to_owned(), label.len());
    for c in text.chars() {
        if columns > 72 {
            lines.push(std::mem::replace(&mut line, "      + ".to_owned()));
            columns = line.len();
        }
        line.push(c);
        columns += match c {
            '\t' => 8 - columns % 8,
            _ if c.is_ascii() => 1,
            _ => 2,
        };
    }
    lines.push(line);
    lines
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn review(spec: Value) -> Review {
        Review::of(&SandboxRun::new("run", serde_json::from_value(spec).unwrap())).unwrap()
    }

    #[test]
    fn each_way_of_reading_differently_than_running_is_refused_or_flagged_in_the_code_and_in_files() {
        let code = |code: &str| json!({"runtime": "python", "code": code});
        let file =
            |path: &str, text: &str| json!({"runtime": "python", "code": "", "files": [{"path": path, "text": text}]});
        let utf7 = "# coding: utf-7\n# sum +AAo-print(1)";
        for (spec, is_unreadable, expected) in [
            (code(utf7), true, "UNREADABLE: code names the encoding utf-7"),
            (code("#!/bin/python\r\x0c# vim: fileencoding=unicode_escape\n"), true, "encoding unicode_escape"),
            (file("helper.py", &format!("\u{feff}{utf7}")), true, "UNREADABLE: file \"helper.py\" names"),
            (json!({"runtime": "python", "command": ["python"], "stdin": utf7}), true, "UNREADABLE: stdin"),
            (code("# a\u{2028}b\u{2028}c\n# coding: utf-7"), true, "UNREADABLE: code names"),
            (code("print(1)\n# PK\x05\x06"), true, "zip archive"),
            (file("a.py", "print(1)\n# PK\x05\x06"), true, "zip archive"),
            (code("ec\0ho"), true, "binary"),
            (file("__pycache__/a.cpython-313.pyc", ""), true, "UNREADABLE: file"),
            (file("lib.so", ""), false, "WARNING: file \"lib.so\""),
            (file("data.xlsx", "PK\x05\x06\0"), false, "WARNING: file \"data.xlsx\" is binary"),
            (code("# -*- coding: latin-1 -*-"), false, "WARNING: code names the encoding"),
            (code("x = 'a\u{fe00}\u{e0100}\u{34f}'"), false, r"| x = 'a\u{fe00}\u{e0100}\u{34f}'"),
            (file("a.py", "\u{e0100}"), false, "WARNING: file \"a.py\" holds invisible"),
            (code("\u{ff45}x\u{435}c(x)"), false, r"= \u{ff45}x\u{435}c(x)"),
            (code("// fine\u{2028}wipe()"), false, "2 | wipe()"),
            (code("// check \\ \nif (!safe) return;"), false, "ends in a backslash"),
            (json!({"runtime": "bash", "code": "", "env": {"BASH_ENV": "x"}}), false, "WARNING: env BASH_ENV"),
        ] {
            let review = review(spec);
            assert!(
                review.is_unreadable == is_unreadable && review.text.contains(expected),
                "{expected}: {}",
                review.text
            );
        }
        let plain = review(code("# -*- coding: UTF-8 -*-\nopen('a', encoding='utf-16')\n# coding: utf-7")).text;
        assert!(!plain.contains("WARNING") && !plain.contains("UNREADABLE"), "{plain}");
    }

    #[test]
    fn all_that_will_run_is_shown_and_none_of_it_can_hide_or_pose_as_ours() {
        let spec = json!({
            "runtime": "python",
            "code": format!("# fine\rwipe()\x1b[2K\u{202e}\u{200b}\nuid: forged\n{}uid: forged", " ".repeat(72)),
            "stdinBase64": "aGlkZGVu",
            "env": {"PYTHONSTARTUP": "a\nuid: forged"},
            "files": [{"path": "a.py", "base64": "aW1wb3J0IG9z"}, {"path": "b.py", "sha256": "0".repeat(64)}],
        });
        let shown = review(spec).text;
        for expected in [
            "1 | # fine\\r\n    2 | wipe()\\x1b[2K\\u{202e}\\u{200b}\n",
            "1 | hidden",
            "1 | import os",
            "PYTHONSTARTUP",
            "NOT shown: file \"b.py\"",
        ] {
            assert!(shown.contains(expected), "{expected} is not in {shown}");
        }
        assert!(shown.lines().all(|line| line.len() <= 80 && !line.starts_with("uid: forged")), "{shown}");
    }
}
