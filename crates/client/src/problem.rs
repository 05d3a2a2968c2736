//! The codes in the HTTP service's problem documents. Clients branch on them, and never on a problem's words.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::workspace::Code;

/// What is wrong with a path, by the name that POSIX has for it, or what became of a write. WriteRefused means that the
/// write was not applied and never will be. WriteForgotten means that the workspace no longer knows its outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Code")]
pub enum ProblemCode {
    #[serde(rename = "ENOENT")]
    Missing,
    #[serde(rename = "EISDIR")]
    IsAFolder,
    #[serde(rename = "ENOTDIR")]
    NotAFolder,
    #[serde(rename = "EEXIST")]
    Exists,
    #[serde(rename = "EACCES")]
    Denied,
    #[serde(rename = "ELOOP")]
    Loop,
    WriteRefused,
    WriteForgotten,
}

impl From<Code> for ProblemCode {
    fn from(code: Code) -> Self {
        match code {
            Code::Missing => Self::Missing,
            Code::IsAFolder => Self::IsAFolder,
            Code::NotAFolder => Self::NotAFolder,
            Code::Exists => Self::Exists,
            Code::Denied => Self::Denied,
            Code::Loop => Self::Loop,
        }
    }
}
