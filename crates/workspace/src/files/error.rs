//! Why a workspace's file cannot be read or written.

use sandboxrun_api::WorkspaceStatus;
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
    #[error("the controller has not made or restored the workspace yet; see that it and the policy's bucket are up")]
    NotReady,
    #[error(transparent)]
    Snapshot(#[from] SnapshotError),
}

impl FileError {
    /// Says why a workspace with this status has no snapshot. Waiting helps only if the status has no message.
    pub fn no_snapshot(status: &WorkspaceStatus) -> Self {
        if status.message.is_empty() { Self::NotReady } else { Self::Invalid(status.message.clone()) }
    }

    pub(super) fn at(code: Code, path: &[u8]) -> Self {
        Self::Path { code, path: String::from_utf8_lossy(path).into_owned() }
    }
}

fn remedy(code: Code) -> &'static str {
    match code {
        Code::Missing => "is not in the workspace; list its folder to see what is",
        Code::IsAFolder => "is a folder; name a file",
        Code::NotAFolder => "is not a folder; name a folder, such as the one that holds it",
        Code::Exists => "is a file; remove it first",
        Code::Denied => {
            "may not be used so: its mode forbids it, or it lies outside /work, /tmp, /home/sandbox and the kept folders"
        }
        Code::Loop => "leads through too many symbolic links; mend them",
    }
}
