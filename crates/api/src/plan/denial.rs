//! The reasons for which a policy does not allow a run.

use super::egress::EgressError;
use super::limits::LimitError;
use super::packages::PackageError;
use crate::image::BadReference;
use crate::{Cause, CauseCode, NetworkMode};

/// The text of a denial becomes the run's message.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error("policy {policy:?} has no runtime {runtime:?}; set spec.runtime to one of: {}", offered.join(", "))]
    Runtime { policy: String, runtime: String, offered: Vec<String> },
    #[error(
        "policy {policy:?} must know who asks; add the line `requester: <your user name>` to the spec, with the name \
         that `kubectl auth whoami` prints"
    )]
    NoRequester { policy: String },
    #[error(
        "policy {policy:?} keeps a finished run for at most {max} s, but ttlSecondsAfterFinished is {asked}; set it \
         between 0 and {max}"
    )]
    Ttl { policy: String, asked: i64, max: u32 },
    #[error(
        "policy {policy:?} does not allow network.mode {mode:?}; use None, or a policy that lists it in networkModes"
    )]
    NetworkMode { policy: String, mode: NetworkMode },
    #[error(
        "the file {path:?} is to come from a bucket, but policy {policy:?} has no storage; give its text or base64"
    )]
    NoStorage { policy: String, path: String },
    #[error("policy {policy:?} does not allow workspaces; add `workspaces: {{}}` to it, or use another policy")]
    NoWorkspaces { policy: String },
    #[error(
        "policy {policy:?} has no storage, which workspaces need; name a bucket in its storage, or set the chart's \
         store.enabled"
    )]
    NoWorkspaceStorage { policy: String },
    #[error("{0}")]
    WorkspaceTooLarge(String),
    #[error("runtime {runtime:?} is not Python, so it cannot run a notebook cell; leave notebook out")]
    NotPython { runtime: String },
    #[error("{refuser} does not allow the image {image}; {remedy}")]
    ImageNotAllowed { refuser: String, image: String, remedy: String },
    #[error("runtime {runtime:?} has no image of its own; set spec.image, or use a workspace that has an image")]
    NoImage { runtime: String },
    #[error("the run's workspace keeps the image {kept}; leave spec.image out")]
    OtherImage { kept: String },
    #[error(
        "policy {policy:?} needs approval, and a tag could change after that; name the image by digest, as NAME@sha256:HEX"
    )]
    NoDigest { policy: String },
    #[error("policy {policy:?} does not allow calls to tools; add `toolCalls: {{}}` to it, or leave tools out")]
    NoToolCalls { policy: String },
    #[error("policy {policy:?} does not allow the tool {tool:?}; add it to toolCalls.names, or leave it out")]
    Tool { policy: String, tool: String },
    #[error(transparent)]
    Image(#[from] BadReference),
    #[error(transparent)]
    Limit(#[from] LimitError),
    #[error(transparent)]
    Egress(#[from] EgressError),
    #[error(transparent)]
    Package(#[from] PackageError),
}

impl Denial {
    /// Returns the run's `status.cause`, for the denials that have one.
    pub fn cause(&self) -> Option<Cause> {
        match self {
            Self::WorkspaceTooLarge(_) => Some(CauseCode::WorkspaceTooLarge.into()),
            Self::ImageNotAllowed { .. } => Some(CauseCode::ImageNotAllowed.into()),
            Self::Limit(LimitError::Above { field, max, .. }) => Some(Cause {
                field: Some((*field).into()),
                max: Some(max.clone()),
                ..CauseCode::LimitAboveMaximum.into()
            }),
            _ => None,
        }
    }
}
