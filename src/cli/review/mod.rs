//! What `approve` shows of a run.

mod disguises;
mod layout;
mod workspace;

use std::io::Write;

use anyhow::{Context, Result, ensure};
use disguises::{Finding, PartKind};
use futures::TryStreamExt;
use kube::ResourceExt;
use layout::{numbered, with_ascii, wrapped};
use sandboxrun_api::plan::{content, script};
use sandboxrun_api::{InputFile, RunSpec, SandboxRun};
use sandboxrun_client::Client;
use sandboxrun_client::workspace::differences::MAX_REVIEWED_BYTES;
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub enum Readability {
    Readable,
    /// Something can run that is not shown, or not as it is shown.
    Unreadable,
}

/// Writes all that the run will get and that no earlier approval covered. The run's own code and the summary come last,
/// where the prompt is, so that neither a large workspace nor many blank lines can push them out of sight.
pub async fn show(client: &Client, run: &SandboxRun, mut out: impl Write) -> Result<Readability> {
    let summary = match &run.spec.workspace {
        Some(asked) => workspace::show(client, run, &asked.name, &mut out).await?,
        None => workspace::WorkspaceReview::default(),
    };

    let mut fetched = Vec::new();
    for file in run.spec.files.iter().filter(|file| file.from_run.is_some()) {
        // A file that cannot be fetched is reported as not shown.
        if let Ok(bytes) = output_of_other_run(client, file).await {
            fetched.push(Part { title: title(&file.path), kind: PartKind::File(&file.path), bytes });
        }
    }

    let review = Review::of(run, fetched, summary)?;
    writeln!(out, "{}", review.text)?;
    out.flush()?;
    Ok(if review.is_unreadable { Readability::Unreadable } else { Readability::Readable })
}

async fn output_of_other_run(client: &Client, file: &InputFile) -> Result<Vec<u8>> {
    let other = client.get(&file.from_run.as_ref().context("it names no run")?.name).await?;
    let mut outputs = other.status.iter().flat_map(|status| &status.files);
    // The controller sends only content with the input's hash, and fetching checks the same hash.
    let output =
        outputs.find(|output| output.sha256.is_some() && output.sha256 == file.sha256).context("it is gone")?;

    let mut content = client.fetch(&other, output).await?;
    let mut bytes = Vec::new();
    while let Some(chunk) = content.try_next().await.map_err(anyhow::Error::msg)? {
        bytes.extend(chunk);
        ensure!(bytes.len() as u64 <= MAX_REVIEWED_BYTES && !bytes.contains(&0), "it is too large or binary");
    }
    Ok(bytes)
}

struct Review {
    text: String,
    is_unreadable: bool,
}

/// The script, standard input or a file.
struct Part<'a> {
    title: String,
    kind: PartKind<'a>,
    bytes: Vec<u8>,
}

impl Review {
    /// Decodes the run's spec as the controller does. `parts` are the run's files that were fetched from other runs.
    fn of<'a>(run: &'a SandboxRun, mut parts: Vec<Part<'a>>, workspace: workspace::WorkspaceReview) -> Result<Self> {
        let spec = &run.spec;
        let is_fetched = |file: &InputFile| parts.iter().any(|part| part.kind == PartKind::File(&file.path));
        let unshown: Vec<_> = spec.files.iter().filter(|file| file.sha256.is_some() && !is_fetched(file)).collect();
        parts.extend(inline_parts(spec)?);

        let mut lines = Vec::new();
        for part in &parts {
            lines.extend(wrapped("", &format!("{}:", part.title)));
            lines.extend(numbered(&part.bytes));
        }

        let namespace = run.namespace().unwrap_or_default();
        lines.push(format!("\nrun: {namespace}/{}\nuid: {}", run.name_any(), run.uid().unwrap_or_default()));
        lines.extend(other_fields(spec)?);
        if let Some(limits) = run.status.as_ref().and_then(|status| status.limits.as_ref()) {
            lines.extend(wrapped("limits raised for the workspace: ", &serde_json::to_string(limits)?));
        }
        for Part { title, bytes, .. } in &parts {
            lines.extend(wrapped("shown above: ", &format!("{title}, {} bytes", bytes.len())));
        }
        lines.extend(workspace.lines);

        let mut findings = workspace.findings;
        findings.extend(findings_in_spec(spec, &parts, &unshown));
        findings.sort_by_key(|(_, finding)| finding.is_unreadable());
        lines.extend(findings.iter().flat_map(|(title, finding)| finding.about(title)));

        let is_unreadable = findings.iter().any(|(_, finding)| finding.is_unreadable());
        Ok(Self { text: lines.join("\n"), is_unreadable })
    }
}

/// Returns each finding with the title of what it is about. `unshown` are the files whose content is not in `parts`.
fn findings_in_spec(spec: &RunSpec, parts: &[Part], unshown: &[&InputFile]) -> Vec<(String, Finding)> {
    let mut findings = Vec::new();
    for part in parts {
        for finding in disguises::in_part(part.kind, &part.bytes) {
            findings.push((part.title.clone(), finding));
        }
    }
    for file in unshown {
        findings.push((title(&file.path), disguises::in_unshown(&file.path, file.executable, "stored elsewhere")));
    }
    for file in &spec.files {
        if let Some(finding) = disguises::in_name(&file.path) {
            findings.push((title(&file.path), finding));
        }
    }
    if spec.image.is_some() {
        findings.push(("the image".into(), disguises::in_own_image()));
    }
    if !spec.tools.is_empty() {
        let why = "run outside the sandbox, with any arguments that the code gives them";
        findings.push(("the tools".into(), Finding::Warning(why.into())));
    }
    for name in spec.env.keys() {
        if let Some(finding) = disguises::in_variable(name) {
            findings.push((format!("env {name}"), finding));
        }
    }
    findings
}

fn title(path: &str) -> String {
    format!("file \"{}\"", path.escape_default())
}

fn inline_parts(spec: &RunSpec) -> Result<Vec<Part<'_>>> {
    let mut parts = Vec::new();
    for file in &spec.files {
        let bytes = content::bytes(file.text.as_deref(), file.base64.as_deref(), "a file's base64")?;
        parts.extend(bytes.map(|bytes| Part { title: title(&file.path), kind: PartKind::File(&file.path), bytes }));
    }

    let stdin = content::bytes(spec.stdin.as_deref(), spec.stdin_base64.as_deref(), "stdinBase64")?;
    parts.extend(stdin.map(|bytes| Part { title: "stdin".into(), kind: PartKind::Stdin, bytes }));

    let code = content::code(spec)?.map(script::normalise);
    parts.extend(code.map(|bytes| Part { title: "code".into(), kind: PartKind::Script, bytes }));
    Ok(parts)
}

/// The fields come from the spec's own JSON, so that one that is added later is shown too.
fn other_fields(spec: &RunSpec) -> Result<Vec<String>> {
    let mut rest = RunSpec { code: None, code_base64: None, stdin: None, stdin_base64: None, ..spec.clone() };
    for file in &mut rest.files {
        file.text = None;
        file.base64 = None;
    }

    let Value::Object(mut fields) = serde_json::to_value(rest)? else { return Ok(Vec::new()) };
    // A tool's parameters only name its arguments, and many of them could push the code out of sight.
    if let Some(tools) = fields.get_mut("tools") {
        *tools = spec.tools.iter().map(|tool| tool.name.as_str()).collect();
    }
    Ok(fields
        .iter()
        .flat_map(|(field, value)| with_ascii(&format!("{field}: "), value.to_string().as_bytes()))
        .collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn review(spec: Value) -> Review {
        let run = SandboxRun::new("run", serde_json::from_value(spec).unwrap());
        Review::of(&run, Vec::new(), workspace::WorkspaceReview::default()).unwrap()
    }

    #[test]
    fn each_way_of_reading_differently_than_running_is_refused_or_flagged_in_the_code_and_in_files() {
        let code = |code: &str| json!({"runtime": "python", "code": code});
        let file =
            |path: &str, text: &str| json!({"runtime": "python", "code": "", "files": [{"path": path, "text": text}]});
        let stored = |path: &str| json!({"runtime": "python", "files": [{"path": path, "sha256": "0".repeat(64)}]});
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
            (stored("json.py"), true, "UNREADABLE: file \"json.py\" is stored elsewhere"),
            (stored("orders.csv"), false, "WARNING: file \"orders.csv\" is stored elsewhere"),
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
    fn the_image_and_the_names_of_the_tools_are_shown_with_a_warning_each() {
        let tools = json!([{"name": "orders", "parameters": ["customer"]}, {"name": "refund"}]);
        let review = review(json!({"runtime": "task", "code": "", "image": "example.com/a@sha256:1", "tools": tools}));
        for expected in [
            r#"image: "example.com/a@sha256:1""#,
            r#"tools: ["orders","refund"]"#,
            "WARNING: the image",
            "WARNING: the tools",
        ] {
            assert!(review.text.contains(expected) && !review.is_unreadable, "{expected}: {}", review.text);
        }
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
            "UNREADABLE: file \"b.py\" is stored elsewhere",
        ] {
            assert!(shown.contains(expected), "{expected} is not in {shown}");
        }
        assert!(shown.lines().all(|line| line.len() <= 80 && !line.starts_with("uid: forged")), "{shown}");
    }
}
