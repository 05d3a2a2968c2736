//! Why the stream to a pod's supervisor cannot be used.

use sandboxrun_protocol::{FrameError, VERSION};

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("the exec call failed: {0}")]
    Api(#[from] kube::Error),
    #[error("the API server does not get through to the pod's node")]
    Unreachable,
    #[error("the stream ended")]
    Closed,
    #[error("the supervisor does not answer")]
    Silent,
    #[error("the supervisor broke the protocol: {0}")]
    Frame(#[from] FrameError),
    #[error("the supervisor answered out of turn")]
    OutOfTurn,
    #[error(
        "the supervisor speaks protocol {0}, and the controller {VERSION}; give each build of the operator's image its own tag"
    )]
    Version(u32),
}
