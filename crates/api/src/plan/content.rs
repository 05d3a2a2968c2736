//! A run's payload: its bytes, and the policy's deny patterns.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use regex::bytes::{Regex, RegexBuilder};

use super::{re2, script};
use crate::{Guardrail, RunSpec};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ContentError {
    #[error("{field} is not valid base64; encode it again with the standard alphabet")]
    Base64 { field: String },
    #[error("the guardrail {pattern:?} is too large or is no regular expression; mend it in the policy")]
    BadGuardrail { pattern: String },
    #[error("a guardrail of policy {policy:?} matches: {message}")]
    Guardrail { policy: String, message: String },
}

/// Returns the bytes in a pair of fields such as `stdin` and `stdinBase64`. The base64 may be wrapped into lines, as
/// the `base64` program prints it.
pub fn bytes(text: Option<&str>, base64: Option<&str>, field: &str) -> Result<Option<Vec<u8>>, ContentError> {
    let Some(base64) = base64 else { return Ok(text.map(|text| text.as_bytes().to_vec())) };
    let joined: String = base64.split_ascii_whitespace().collect();
    let decoded = STANDARD_NO_PAD.decode(joined.trim_end_matches('='));
    decoded.map(Some).map_err(|_| ContentError::Base64 { field: field.into() })
}

/// Returns the script as it was submitted, or `None` for a run with a command.
pub fn code(run: &RunSpec) -> Result<Option<Vec<u8>>, ContentError> {
    bytes(run.code.as_deref(), run.code_base64.as_deref(), "codeBase64")
}

pub fn compile(guardrail: &Guardrail) -> Result<Regex, ContentError> {
    RegexBuilder::new(&re2::translate(&guardrail.pattern))
        .size_limit(64 << 20)
        .nest_limit(1000)
        .build()
        .map_err(|_| ContentError::BadGuardrail { pattern: guardrail.pattern.clone() })
}

/// Denies a run whose script or command line matches a guardrail.
pub fn vet(run: &RunSpec, guardrails: &[Guardrail]) -> Result<(), ContentError> {
    let script = code(run)?.map(script::normalise).unwrap_or_default();
    // RE2 reads an invalid byte as U+FFFD.
    let script = String::from_utf8_lossy(&script);

    let words: Vec<&str> = run.command.iter().flatten().chain(&run.args).map(String::as_str).collect();
    let command_line = words.join(" ");

    for guardrail in guardrails {
        let pattern = compile(guardrail)?;
        if pattern.is_match(script.as_bytes()) || pattern.is_match(command_line.as_bytes()) {
            return Err(ContentError::Guardrail { policy: run.policy().into(), message: guardrail.message.clone() });
        }
    }
    Ok(())
}
