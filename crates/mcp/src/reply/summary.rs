//! What a model is told of a run. The comments on the fields are what the model reads.

use sandboxrun_api::{CodeError, OutputFile, RunStatus};
use sandboxrun_client::{Stream, refused_requests};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::notice::NOTICE;
use super::text::{as_on_a_screen, ends};

/// Limit: Standard output in an MCP reply.
const STDOUT_BYTES: usize = 12 << 10;
/// Limit: Standard error in an MCP reply.
const STDERR_BYTES: usize = 4 << 10;
/// Limit: The result in an MCP reply.
const RESULT_BYTES: usize = 8 << 10;
/// Limit: A cell's displays in an MCP reply.
const DISPLAY_BYTES: usize = 16 << 10;
const FILE_TEXT_BYTES: usize = 2 << 10;
const ALL_FILES_TEXT_BYTES: usize = 8 << 10;
const MAX_VARIABLES_NAMED: usize = 32;
/// JavaScript rounds an integer above this.
const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;
const NOT_SAVED: &str = "The files were not saved: all that this run wrote, changed or removed is undone, even files that \
                         this result lists. The message gives the cause. Mend that, and then do the work again.";

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// The run's name, for files[].fromRun.
    run: String,
    /// False if the run goes on. Call wait_for_run then.
    pub finished: bool,
    /// Completed, or why not.
    pub reason: String,
    /// The cause and the remedy.
    message: String,
    exit_code: Option<i32>,
    pub hints: Vec<String>,
    /// Which parts of untrusted are incomplete.
    pub truncated: Vec<String>,
    /// The folder on the user's machine that has the files.
    pub saved_in: Option<String>,
    /// The workspace that it ran in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
    notice: &'static str,
    pub untrusted: Untrusted,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Untrusted {
    stdout: String,
    stderr: String,
    /// What a cell showed, in order: each display(), and its last expression's value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    displays: Vec<String>,
    /// The variables that the next cell will not find, each with its type and the cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    variables_not_kept: Vec<String>,
    /// What takes the most room, if the workspace was too large to save.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    largest_paths: Vec<String>,
    error: Option<CodeError>,
    /// The value in result.json, if the call had a resultSchema.
    result: Option<Value>,
    /// The result as JSON text, if it holds an integer that JavaScript would round.
    #[serde(skip_serializing_if = "Option::is_none")]
    result_json: Option<String>,
    /// Requests that the egress proxy did not carry out.
    refused_requests: Vec<String>,
    pub files: Vec<FileSummary>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileSummary {
    path: String,
    size: u64,
    media_type: Option<String>,
    /// The content of a text file, or its start and its end.
    text: Option<String>,
    /// Which of this result's images it is, from 1.
    pub image: Option<usize>,
    /// Why it was not returned.
    skipped: Option<String>,
    /// The picture that this file is a smaller copy of.
    #[serde(skip_serializing_if = "Option::is_none")]
    preview_of: Option<String>,
    /// That its image was scaled down, or why it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_note: Option<String>,
}

impl Summary {
    pub fn of(run: String, status: &RunStatus) -> Self {
        let mut truncated = Truncated(status.truncated.clone());
        let untrusted = Untrusted::of(status, &mut truncated);

        let mut message = status.message.clone();
        let mut hints = status.hints.clone();
        if let Some(failed) = status.failed_transfer() {
            if message.is_empty() {
                message.clone_from(&failed.message);
            } else if !message.contains(&failed.message) {
                message = format!("{message}; {}", failed.message);
            }
            if failed.reason == "WorkspaceNotSaved" {
                hints.insert(0, NOT_SAVED.to_owned());
            }
        }
        if untrusted.result_json.is_some() {
            hints.push(
                "The result holds an integer that some hosts round. untrusted.resultJson has its exact digits.".into(),
            );
        }

        Self {
            run,
            finished: true,
            reason: status.reason.clone(),
            message,
            exit_code: status.exit_code,
            hints,
            truncated: truncated.0,
            saved_in: None,
            workspace: None,
            notice: NOTICE,
            untrusted,
        }
    }
}

/// The names of the parts that are incomplete.
struct Truncated(Vec<String>);

impl Truncated {
    fn add(&mut self, part: &str) {
        if !self.0.iter().any(|known| known == part) {
            self.0.push(part.to_owned());
        }
    }

    /// Shortens the text if need be, and then notes that `part` is incomplete.
    fn shorten(&mut self, part: &str, text: &str, max_bytes: usize) -> String {
        if text.len() > max_bytes {
            self.add(part);
        }
        ends(text, max_bytes)
    }
}

impl Untrusted {
    fn of(status: &RunStatus, truncated: &mut Truncated) -> Self {
        let screen = |stream: Stream| as_on_a_screen(&stream.of(status).0);
        let stdout = truncated.shorten("stdout", &screen(Stream::Stdout), STDOUT_BYTES);
        let stderr = truncated.shorten("stderr", &screen(Stream::Stderr), STDERR_BYTES);

        let mut result = status.result.clone();
        if result.as_ref().is_some_and(|result| result.to_string().len() > RESULT_BYTES) {
            result = None;
            truncated.add("result");
        }

        let mut displays = Vec::new();
        for display in &status.displays {
            let text = display.markdown.as_ref().unwrap_or(&display.text);
            displays.push(truncated.shorten("displays", text, DISPLAY_BYTES / status.displays.len()));
        }

        let not_kept = status.variables.iter().flat_map(|variables| &variables.not_kept).take(MAX_VARIABLES_NAMED);
        let largest = status.workspace.iter().flat_map(|workspace| &workspace.largest);
        Self {
            stdout,
            stderr,
            displays,
            files: file_summaries(&status.files, truncated),
            variables_not_kept: not_kept.map(|lost| format!("{} ({}): {}", lost.name, lost.kind, lost.cause)).collect(),
            largest_paths: largest
                .map(|large| format!("{}: {} bytes in {} entries", large.path, large.size, large.entries))
                .collect(),
            error: status.error.clone(),
            refused_requests: refused_requests(status).collect(),
            result_json: result.as_ref().filter(|result| has_long_integer(result)).map(Value::to_string),
            result,
        }
    }
}

fn file_summaries(files: &[OutputFile], truncated: &mut Truncated) -> Vec<FileSummary> {
    let mut room = ALL_FILES_TEXT_BYTES;
    let mut summaries = Vec::new();
    for file in files {
        let text = file.text.as_ref().filter(|_| room > 0).map(|text| ends(text, room.min(FILE_TEXT_BYTES)));
        room = room.saturating_sub(text.as_ref().map_or(0, String::len));
        if text != file.text {
            truncated.add("files");
        }

        let OutputFile { path, size, media_type, skipped, preview_of, .. } = file.clone();
        summaries.push(FileSummary {
            path,
            size,
            media_type,
            text,
            image: None,
            skipped,
            preview_of,
            image_note: None,
        });
    }
    summaries
}

fn has_long_integer(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_long_integer),
        Value::Object(fields) => fields.values().any(has_long_integer),
        other => other.as_i64().is_some_and(|integer| integer.unsigned_abs() > MAX_SAFE_INTEGER),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_that_javascript_would_round_comes_as_text_too() {
        let text = |number: i64| {
            let status = RunStatus { result: Some(serde_json::json!({"n": [number]})), ..RunStatus::default() };
            Summary::of("run".to_owned(), &status).untrusted.result_json
        };
        assert_eq!([text((1 << 53) - 1), text(-(1 << 53) - 1)], [None, Some(r#"{"n":[-9007199254740993]}"#.into())]);
    }

    #[test]
    fn the_largest_status_is_cut_to_fit_a_context_and_says_so() {
        let long = format!("start{}end", "€".repeat(100_000));
        let file = OutputFile { path: "page.html".to_owned(), text: Some(long.clone()), ..OutputFile::default() };
        let result = Some(long.clone().into());
        let files = vec![file; 64];
        let status = RunStatus { stdout: long.clone(), stderr: long, result, files, ..RunStatus::default() };
        let summary = Summary::of("run".to_owned(), &status);
        assert!(serde_json::to_string(&summary).unwrap().len() < 32 << 10);
        assert_eq!(summary.truncated, ["stdout", "stderr", "result", "files"]);
        assert!(summary.untrusted.stderr.starts_with("start€") && summary.untrusted.stderr.ends_with("€end"));
    }
}
