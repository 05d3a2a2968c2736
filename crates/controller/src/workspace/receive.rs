//! Takes changes from a pod that runs no code: a volume's agent, or a pod that copies folders out of an image.

use sandboxrun_api::SaveFailure;
use sandboxrun_protocol::volume::VolumeReport;
use sandboxrun_protocol::{Frame, RawPath, Report};

use super::delivery::{NotSaved, Save, Saved};
use crate::sandbox::{Link, LinkError};

pub struct Received {
    pub saved: Result<Saved, NotSaved>,
    /// The files under /work that a volume's agent found written.
    pub written: Vec<RawPath>,
}

/// If the changes were not saved, some may still be on their way, so the stream is of no further use.
pub async fn receive_changes(link: &mut Link, save: &mut dyn Save) -> Result<Received, LinkError> {
    let mut written = Vec::new();
    let saved = loop {
        let taken = match link.receive().await? {
            Frame::Message(Report::Change(change)) => save.change(change).await,
            Frame::Data(chunk) => save.chunk(&chunk).await,
            Frame::Message(Report::Volume(VolumeReport::Written(paths))) => {
                written = paths;
                continue;
            }
            Frame::Message(Report::Saved(refusal)) => break save.finish(refusal).await,
            Frame::Message(Report::Refused(why)) => Err(NotSaved::new(SaveFailure::Failed, why)),
            _ => return Err(LinkError::OutOfTurn),
        };
        if let Err(failure) = taken {
            break Err(failure);
        }
    };
    Ok(Received { saved, written })
}
