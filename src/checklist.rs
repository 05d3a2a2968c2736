//! What `verify` and `doctor` found, as a table or as JSON.

use std::process::ExitCode;

use serde::Serialize;

use crate::terminal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    /// Something is worth knowing, or was not checked. A note does not fail the command.
    Note,
    Fail,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: String,
    pub verdict: Verdict,
    /// This says what was seen and, for a failure, how to mend it.
    pub detail: String,
}

impl Check {
    pub fn pass(name: &str, detail: impl Into<String>) -> Self {
        Self { name: name.to_owned(), verdict: Verdict::Pass, detail: detail.into() }
    }

    pub fn note(name: &str, detail: impl Into<String>) -> Self {
        Self { verdict: Verdict::Note, ..Self::pass(name, detail) }
    }

    pub fn fail(name: &str, detail: impl Into<String>) -> Self {
        Self { verdict: Verdict::Fail, ..Self::pass(name, detail) }
    }

    /// Passes with the detail `if_none` if there are no `findings`. Otherwise it fails, and lists them and the `remedy`.
    pub fn of_findings(name: &str, findings: &[String], if_none: impl Into<String>, remedy: &str) -> Self {
        if findings.is_empty() {
            Self::pass(name, if_none)
        } else {
            Self::fail(name, format!("{}; {remedy}", findings.join(", ")))
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ChecklistFormat {
    Table,
    Json,
}

/// Prints the checks. The exit status is 1 if any failed.
pub fn report(checks: &[Check], format: ChecklistFormat) -> anyhow::Result<ExitCode> {
    let failed = checks.iter().filter(|check| check.verdict == Verdict::Fail).count();
    let text = match format {
        ChecklistFormat::Json => {
            terminal::json(&format!("{:#}", serde_json::json!({"failed": failed, "checks": checks})))
        }
        ChecklistFormat::Table => {
            let table = terminal::table(["", "CHECK", "DETAIL"], checks.iter().map(row));
            format!("{table}\n\n{failed} of {} checks failed", checks.len())
        }
    };

    terminal::print(&text)?;
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn row(check: &Check) -> [String; 3] {
    let verdict = match check.verdict {
        Verdict::Pass => "pass",
        Verdict::Note => "note",
        Verdict::Fail => "FAIL",
    };
    [verdict.to_owned(), check.name.clone(), check.detail.clone()]
}
