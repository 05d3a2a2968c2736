//! Follows the frames from `Saving` to `Saved`, in which a pod reports a run's changes, and bounds their time.

use parking_lot::Mutex;
use sandboxrun_api::SaveFailure;
use sandboxrun_protocol::{self as protocol, Frame, Report, Request};
use tokio::time::error::Elapsed;
use tokio::time::{Instant, timeout_at};

use super::delivery::{Base, Delivery, NotSaved, Save, Saved};
use crate::sandbox::LinkError;

/// What became of a run's changes. It is `None` until all of them have arrived.
pub type SaveResult = Mutex<Option<Result<Saved, NotSaved>>>;

pub struct Saver<'a> {
    delivery: &'a dyn Delivery,
    base: Base,
    result: &'a SaveResult,
    state: State<'a>,
}

enum State<'a> {
    /// No changes are arriving.
    Idle,
    Saving(Box<dyn Save + 'a>),
    /// The attempt has failed, so the remaining changes are ignored.
    Failed(NotSaved),
    /// The changes all arrived over an earlier stream, so they are ignored on this one.
    Repeated,
}

impl<'a> Saver<'a> {
    pub(super) fn new(delivery: &'a dyn Delivery, base: Base, result: &'a SaveResult) -> Self {
        Self { delivery, base, result, state: State::Idle }
    }

    /// Abandons an unfinished attempt, because a pod sends its changes from the start on each new stream.
    pub fn restart(&mut self) {
        self.state = State::Idle;
    }

    /// Whether the frame is for [`Self::take`]. The code's output never is, since it can come between any two frames.
    pub fn wants(&self, frame: &Frame<Report>) -> bool {
        match frame {
            Frame::Output { .. } => false,
            Frame::Message(Report::Saving) => true,
            _ => !matches!(self.state, State::Idle),
        }
    }

    /// If the bucket has not taken the changes by `deadline`, the save fails and the run goes on to its final frame.
    /// Returns the request that the pod waits for, if there is one.
    pub async fn take(&mut self, frame: Frame<Report>, deadline: Instant) -> Result<Option<Request>, LinkError> {
        let taken = match (frame, &mut self.state) {
            (Frame::Message(Report::Saving), State::Idle) => {
                self.begin();
                if self.delivery.request_after_save().is_some() {
                    self.finish(None, deadline).await;
                }
                return Ok(self.delivery.request_after_save());
            }
            (_, State::Idle) => return Err(LinkError::OutOfTurn),
            (Frame::Message(Report::Change(change)), State::Saving(save)) => {
                timeout_at(deadline, save.change(change)).await
            }
            (Frame::Data(chunk), State::Saving(save)) => timeout_at(deadline, save.chunk(&chunk)).await,
            (Frame::Message(Report::Change(_)) | Frame::Data(_), State::Failed(_) | State::Repeated) => {
                return Ok(None);
            }
            (Frame::Message(Report::Saved(refusal)), _) => {
                self.finish(refusal, deadline).await;
                return Ok(None);
            }
            _ => return Err(LinkError::OutOfTurn),
        };

        if let Err(failure) = unless_late(taken) {
            self.state = State::Failed(failure);
        }
        Ok(None)
    }

    fn begin(&mut self) {
        let is_repeated = self.result.lock().is_some();
        self.state =
            if is_repeated { State::Repeated } else { State::Saving(self.delivery.begin_save(self.base.clone())) };
    }

    async fn finish(&mut self, refusal: Option<protocol::NotSaved>, deadline: Instant) {
        let result = match std::mem::replace(&mut self.state, State::Idle) {
            State::Saving(mut save) => unless_late(timeout_at(deadline, save.finish(refusal)).await),
            State::Failed(failure) => Err(failure),
            State::Idle | State::Repeated => return,
        };
        *self.result.lock() = Some(result);
    }
}

fn unless_late<T>(result: Result<Result<T, NotSaved>, Elapsed>) -> Result<T, NotSaved> {
    const LATE: &str = "the bucket did not take them in time; check it, or raise the policy's storage.transferSeconds";

    result.unwrap_or_else(|_| Err(NotSaved::new(SaveFailure::Failed, LATE)))
}
