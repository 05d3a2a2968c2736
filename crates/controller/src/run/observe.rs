//! Feeds [`decide`] with the latest state, and waits for its answer to change.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;

use super::decide::{Step, decide};
use super::handle::RunHandle;
use super::object::Run;
use crate::kube::pause_after;
use crate::state::StateWatch;

/// How long a watch is given to catch up with a live read.
pub const WATCH_LAG: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Decider {
    pub state: StateWatch,
}

impl Decider {
    /// Decides the step for this version of a run from the watches, with no live read.
    pub fn cached_step(&self, handle: &RunHandle, run: &Run) -> Step {
        decide(run, handle.note().as_deref(), &self.state.current(), Timestamp::now())
    }

    /// Decides the next step. A step that ends the run because of what a watch shows is first confirmed by a live read.
    pub async fn step(&self, handle: &RunHandle) -> Step {
        loop {
            let run = handle.run();
            let note = handle.note();
            let now = Timestamp::now();
            let step = decide(&run, note.as_deref(), &self.state.current(), now);
            if !step.needs_live_read() {
                return step;
            }
            match Box::pin(self.state.live(run.spec.policy(), run.is_bound())).await {
                Ok(live) if decide(&run, note.as_deref(), &live, now) == step => return step,
                Ok(_) => sleep(WATCH_LAG).await,
                Err(error) => pause_after(&error).await,
            }
        }
    }

    /// Waits until the run, the cluster or the time call for another step.
    pub async fn step_after(&self, handle: &RunHandle, current: &Step) -> Step {
        let mut run = handle.latest.changes();
        let mut state = self.state.changes();
        loop {
            let step = self.step(handle).await;
            if step != *current {
                return step;
            }
            let left = step.until().map(|until| until.duration_since(Timestamp::now()).try_into().unwrap_or_default());
            // A step holds a whole plan, and thousands of runs may be waiting here.
            drop(step);
            tokio::select! {
                _ = run.changed() => {}
                _ = state.changed() => {}
                () = sleep(left.unwrap_or_default()), if left.is_some() => {}
            }
        }
    }
}
