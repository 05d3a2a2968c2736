//! The requests to a volume's agent, each over one stream. The outer error is the stream's, and the inner one the volume's.

use std::sync::Arc;
use std::time::Duration;

use sandboxrun_protocol::volume::{VolumeReport, VolumeRequest};
use sandboxrun_protocol::{Frame, Report, Request};
use sandboxrun_workspace::snapshot::SnapshotId;

use crate::sandbox::{Link, LinkError};
use crate::workspace::delivery::{Base, LoadError};
use crate::workspace::receive::{Received, receive_changes};
use crate::workspace::snapshots::Snapshots;
use crate::workspace::stream::{self, StreamSave};

/// Limit: How long a volume's agent may take over a request that reads no files.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

/// `loaded` is the snapshot that the agent has.
pub async fn load(
    link: &mut Link,
    snapshots: Arc<Snapshots>,
    base: Base,
    loaded: Option<SnapshotId>,
) -> Result<Result<(), LoadError>, LinkError> {
    link.loaded = loaded;
    unless_cut(stream::load(&snapshots, link, &base).await)
}

pub async fn read_nonce(link: &mut Link) -> Result<String, LinkError> {
    match link.ask(Request::Volume(VolumeRequest::ReadNonce), ANSWER_TIMEOUT).await? {
        Report::Volume(VolumeReport::Nonce(nonce)) => Ok(nonce),
        _ => Err(LinkError::OutOfTurn),
    }
}

pub async fn scan(
    link: &mut Link,
    snapshots: Arc<Snapshots>,
    base: Base,
    request: VolumeRequest,
) -> Result<Received, LinkError> {
    link.request(Request::Volume(request)).await?;
    receive_changes(link, &mut StreamSave::new(&snapshots, base)).await
}

/// Removes what differs from `committed`, and loads one round of what is then missing. Returns whether that was all.
pub async fn revert(
    link: &mut Link,
    snapshots: Arc<Snapshots>,
    committed: Base,
) -> Result<Result<bool, LoadError>, LinkError> {
    match compare(link, committed.snapshot).await? {
        Err(why) => Ok(Err(LoadError::InPod(why))),
        Ok((missing, _)) if missing.is_empty() => Ok(Ok(true)),
        Ok((missing, is_whole)) => {
            unless_cut(stream::restore(&snapshots, link, &committed, missing).await.map(|()| is_whole))
        }
    }
}

/// Separates a broken stream, after which a request is repeated, from every other failure.
fn unless_cut<T>(result: Result<T, LoadError>) -> Result<Result<T, LoadError>, LinkError> {
    match result {
        Err(LoadError::Link(error)) => Err(error),
        other => Ok(other),
    }
}

/// Loads no changes, for which the agent still writes to its disk.
pub async fn confirm(link: &mut Link, loaded: SnapshotId) -> Result<Result<(), LoadError>, LinkError> {
    link.queue(&Frame::Message(Request::Load { from: Some(loaded.to_string()) })).await?;
    match link.ask(Request::Loaded(loaded.to_string()), ANSWER_TIMEOUT).await? {
        Report::Loaded { error } => Ok(error.map_or(Ok(()), |why| Err(LoadError::InPod(why)))),
        _ => Err(LinkError::OutOfTurn),
    }
}

/// Returns the paths that must be loaded again and whether those are all, or why the agent cannot tell.
async fn compare(link: &mut Link, snapshot: SnapshotId) -> Result<Result<(Vec<Vec<u8>>, bool), String>, LinkError> {
    /// Limit: The paths that a volume's agent may ask to have loaded again in one round.
    const MAX_BYTES: usize = 16 << 20;

    link.request(Request::Volume(VolumeRequest::Compare { snapshot: snapshot.to_string() })).await?;
    let mut missing = Vec::new();
    let mut bytes = 0;
    loop {
        match link.receive().await? {
            Frame::Message(Report::Volume(VolumeReport::Missing(path))) if bytes < MAX_BYTES => {
                bytes += path.0.len() + size_of::<Vec<u8>>();
                missing.push(path.0);
            }
            Frame::Message(Report::Volume(VolumeReport::Compared(compared))) => {
                return Ok(compared.map(|is_whole| (missing, is_whole)));
            }
            _ => return Err(LinkError::OutOfTurn),
        }
    }
}
