//! `sandboxrun approve` and `sandboxrun cancel`: a person's yes and no.

use std::io::Write;

use anyhow::{Result, bail, ensure};
use kube::ResourceExt;
use sandboxrun_api::plan::{content, script};
use sandboxrun_api::{Reason, RunSpec, SandboxRun};
use sandboxrun_client::Target;
use serde_json::Value;

use crate::terminal::{note, print, reveal};

#[derive(clap::Args)]
pub struct Approve {
    /// The run's name.
    name: String,
    /// Approves without asking.
    #[arg(short, long)]
    yes: bool,
    /// Refuses unless the run has this UID, as when it was read earlier or elsewhere.
    #[arg(long)]
    uid: Option<String>,
    #[command(flatten)]
    target: Target,
}

pub async fn approve(args: Approve) -> Result<()> {
    let session = args.target.connect().await?;
    let (run, name) = (session.get(&args.name).await?, &args.name);
    ensure!(
        args.uid.is_none() || args.uid == run.uid(),
        "run {name:?} has another UID, so it is not the one that was read"
    );
    if let Some(approver) = &run.spec.approved_by {
        bail!("run {name:?} was already approved by {approver:?}");
    }
    if let Some(status) = run.status.as_ref().filter(|status| status.known_reason() != Some(Reason::AwaitingApproval)) {
        bail!("run {name:?} is {}, not AwaitingApproval", status.reason);
    }
    print(&describe(&run)?)?;
    if !args.yes {
        write!(std::io::stderr(), "Run this? [y/N] ")?;
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer)?;
        let agreed = matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes");
        ensure!(agreed, "not approved; `sandboxrun cancel {name}` rejects the run");
    }
    session.approve(&run).await?;
    Ok(print(&format!("{name} approved"))?)
}

/// Everything that the run will get, decoded as the controller decodes it. The summary comes last, where the prompt
/// is, so that a wall of blank lines cannot push it out of sight.
fn describe(run: &SandboxRun) -> Result<String> {
    let spec = &run.spec;
    let decoded = |text: &Option<String>, base64: &Option<String>, field: &str| {
        content::bytes(text.as_deref(), base64.as_deref(), field).map_err(anyhow::Error::msg)
    };
    let mut parts = Vec::new();
    for file in &spec.files {
        parts.extend(
            decoded(&file.text, &file.base64, "a file's base64")?.map(|bytes| (format!("file {:?}", file.path), bytes)),
        );
    }
    parts.extend(decoded(&spec.stdin, &spec.stdin_base64, "stdinBase64")?.map(|bytes| ("stdin".to_owned(), bytes)));
    parts.extend(
        decoded(&spec.code, &spec.code_base64, "codeBase64")?.map(|code| ("code".to_owned(), script::normalise(code))),
    );

    let mut lines = Vec::new();
    for (title, bytes) in &parts {
        lines.push(format!("{title}:"));
        // Python ends a line at a lone carriage return, so what follows one must not look like part of a comment.
        for (index, line) in bytes.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')).enumerate() {
            lines.extend(wrapped(&format!("{:>5} | ", index + 1), &reveal(line.strip_suffix(b"\n").unwrap_or(line))));
        }
    }
    lines.push(format!(
        "\nrun: {}/{}\nuid: {}",
        run.namespace().unwrap_or_default(),
        run.name_any(),
        run.uid().unwrap_or_default()
    ));
    // From the spec's own JSON, so that a field added later is shown too.
    let mut rest = RunSpec { code: None, code_base64: None, stdin: None, stdin_base64: None, ..spec.clone() };
    for file in &mut rest.files {
        (file.text, file.base64) = (None, None);
    }
    if let Value::Object(fields) = serde_json::to_value(rest)? {
        lines.extend(
            fields
                .iter()
                .flat_map(|(field, value)| wrapped(&format!("{field}: "), &reveal(value.to_string().as_bytes()))),
        );
    }
    lines.extend(parts.iter().map(|(title, bytes)| format!("shown above: {title}, {} bytes", bytes.len())));
    let stored = spec.files.iter().filter(|file| file.sha256.is_some());
    lines.extend(
        stored.map(|file| format!("NOT shown: file {:?}, which is stored elsewhere under its sha256", file.path)),
    );
    Ok(lines.join("\n"))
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

#[derive(clap::Args)]
pub struct Cancel {
    /// The runs' names.
    #[arg(required = true)]
    names: Vec<String>,
    #[command(flatten)]
    target: Target,
}

pub async fn cancel(args: Cancel) -> Result<()> {
    let session = args.target.connect().await?;
    let mut failed = 0;
    for name in &args.names {
        let cancelled = async {
            let run = session.get(name).await?;
            match run.status.as_ref().filter(|status| status.phase.is_finished()) {
                Some(status) => Ok(format!("{name} had already ended as {}", status.reason)),
                None => session.cancel(&run).await.map(|()| format!("{name} cancelled")),
            }
        };
        match cancelled.await {
            Ok(line) => print(&line)?,
            Err(error) => {
                note(&format!("{error:#}"));
                failed += 1;
            }
        }
    }
    ensure!(failed == 0, "{failed} of {} runs could not be cancelled", args.names.len());
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn all_that_will_run_is_shown_and_none_of_it_can_hide_or_pose_as_ours() {
        let spec = json!({
            "runtime": "python",
            "code": format!("# fine\rwipe()\x1b[2K\u{202e}\u{200b}\nuid: forged\n{}uid: forged", " ".repeat(72)),
            "stdinBase64": "aGlkZGVu",
            "env": {"PYTHONSTARTUP": "a\nuid: forged"},
            "files": [{"path": "a.py", "base64": "aW1wb3J0IG9z"}, {"path": "b.py", "sha256": "0".repeat(64)}],
        });
        let shown = describe(&SandboxRun::new("run", serde_json::from_value(spec).unwrap())).unwrap();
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
