//! Calls from code to its agent's tools. The supervisor checks each call, and the controller checks it again.

use std::fmt::Write;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

/// Limit: The arguments of a call, as JSON in ASCII, and those of all of a run's calls that wait for a reply.
pub const MAX_ARGUMENT_BYTES: usize = 256 << 10;
/// Limit: The levels of lists and objects in a call's arguments.
pub const MAX_DEPTH: usize = 64;
/// Limit: The JSON text of one reply to a call.
pub const MAX_REPLY_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tools {
    /// Each tool's name, and the names of its positional arguments.
    pub signatures: Vec<(String, Vec<String>)>,
    pub max_calls: u32,
    /// Further calls wait in the pod until one of this many has its reply.
    pub max_waiting: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// The supervisor numbers the calls from 1.
    pub id: u32,
    pub tool: String,
    /// What [`checked_arguments`] returned.
    pub arguments: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ArgumentsError {
    #[error("the arguments must be a JSON object")]
    NoObject,
    #[error("the arguments take more than {} KiB as JSON; pass less in each call", MAX_ARGUMENT_BYTES >> 10)]
    TooLarge,
    #[error("the arguments are nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
}

/// Returns the same JSON value as printable ASCII with no space between its tokens, which is safe in a status and in a
/// log. Numbers and the order of keys stay as they were written.
pub fn checked_arguments(json: &str) -> Result<String, ArgumentsError> {
    if !json.trim_start().starts_with('{') || serde_json::from_str::<IgnoredAny>(json).is_err() {
        return Err(ArgumentsError::NoObject);
    }

    let mut ascii = String::new();
    let mut depth = 0;
    let mut in_string = false;
    let mut is_escaped = false;
    for c in json.chars() {
        match c {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '"' => in_string = !in_string,
            _ if in_string => {}
            '{' | '[' => depth += 1,
            '}' | ']' => depth -= 1,
            ' ' | '\t' | '\r' | '\n' => continue,
            _ => {}
        }
        push_as_ascii(&mut ascii, c);

        if depth > MAX_DEPTH {
            return Err(ArgumentsError::TooDeep);
        }
        if ascii.len() > MAX_ARGUMENT_BYTES {
            return Err(ArgumentsError::TooLarge);
        }
    }
    Ok(ascii)
}

/// The API server would store each of `<`, `>` and `&` as six bytes, so they are counted as that here.
fn push_as_ascii(ascii: &mut String, c: char) {
    if matches!(c, ' '..='~') && !matches!(c, '<' | '>' | '&') {
        return ascii.push(c);
    }
    for unit in c.encode_utf16(&mut [0; 2]) {
        write!(ascii, "\\u{unit:04x}").expect("a String takes any write");
    }
}
