//! Why a workspace's file cannot be read or written.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::snapshot::SnapshotError;

/// What is wrong with a path, by the name that POSIX has for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Code {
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
}

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileError {
    #[error("{path:?} {}", remedy(*code))]
    Path { code: Code, path: String },
    #[error("{0}")]
    Invalid(String),
    #[error("the content broke off ({0}); send it again")]
    Body(String),
    #[error(transparent)]
    Snapshot(#[from] SnapshotError),
}

impl FileError {
    pub(super) fn at(code: Code, path: &[u8]) -> Self {
        Self::Path { code, path: String::from_utf8_lossy(path).into_owned() }
    }
}

fn remedy(code: Code) -> &'static str {
    match code {
        Code::Missing => "is not in the workspace; list its folder to see what is",
        Code::IsAFolder => "is a folder; name a file",
        Code::NotAFolder => "is not a folder; name one, or remove that file",
        Code::Exists => "is a file; remove it first",
        Code::Denied => "may not be used so: its mode forbids it, or it lies outside /work, /tmp and /home/sandbox",
        Code::Loop => "leads through too many symbolic links; mend them",
    }
}
