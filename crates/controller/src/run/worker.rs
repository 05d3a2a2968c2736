//! One run's task. It decides the next [`Step`], hands it to the stage that applies it, and decides again.

use std::ops::ControlFlow;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use sandboxrun_api::Reason;
use tracing::Instrument;

use super::api::RunApi;
use super::bound::Ended;
use super::decide::Step;
use super::finish::{Finisher, release_pod};
use super::handle::RunHandle;
use super::monitor::{Monitor, Resumed};
use super::observe::Decider;
use super::start::{Start, Starter};
use crate::admission::Permit;
use crate::kube::{Crashes, pause_after};
use crate::outcome::Outcome;
use crate::state::Activity;

/// Limit: How many leaders in a row may crash while one run has its pod. The run is then ended, since it may be the cause.
const MAX_CRASHES: u32 = 5;

pub struct Stages {
    pub decider: Decider,
    pub starter: Starter,
    pub monitor: Monitor,
    pub finisher: Finisher,
    pub api: Arc<RunApi>,
    pub activity: Arc<Activity>,
    /// The crashes of the leaders that came just before this one.
    pub crashes: Option<Crashes>,
}

impl Stages {
    /// Lasts until the run has finished. `slot` is for a run that an earlier leader bound.
    ///
    /// A panic ends the run and not the process: input that causes one would bring down every next leader too.
    pub(super) async fn work(self: Arc<Self>, handle: RunHandle, mut slot: Option<Permit>) {
        let span = {
            let run = handle.run();
            tracing::info_span!("run", uid = run.uid(), namespace = run.namespace(), run = run.name())
        };
        let mut has_panicked = false;
        loop {
            let step = AssertUnwindSafe(self.apply_step(&handle, &mut slot)).catch_unwind();
            match step.instrument(span.clone()).await {
                Ok(ControlFlow::Continue(())) => {}
                Ok(ControlFlow::Break(())) => return,
                Err(_) if has_panicked => return,
                Err(_) => {
                    has_panicked = true;
                    Box::pin(self.end_after_panic(&handle)).instrument(span.clone()).await;
                }
            }
        }
    }

    async fn apply_step(&self, handle: &RunHandle, slot: &mut Option<Permit>) -> ControlFlow<()> {
        let step = self.decider.step(handle).await;
        // Each stage is boxed, so that the thousands of runs that only wait take little memory.
        match &step {
            Step::Wait { note, .. } => {
                if let Err(outcome) = Box::pin(self.starter.wait(handle, &step, note)).await {
                    Box::pin(self.finisher.finish_pending(handle, &outcome)).await;
                }
            }
            Step::Approve => Box::pin(self.while_due(handle, &step, self.api.record_approval(handle))).await,
            Step::Start(start) => match Box::pin(self.starter.start(handle, &step, start)).await {
                Start::Bound(bound, just_bound, _slot) => {
                    let ended = Box::pin(self.monitor.follow(handle, bound, Some(just_bound), None)).await;
                    Box::pin(self.finish(handle, ended)).await;
                }
                Start::Failed(outcome) => Box::pin(self.finisher.finish_pending(handle, &outcome)).await,
                Start::Interrupted => {}
            },
            Step::Monitor(stop) => {
                slot.get_or_insert_with(|| self.starter.queue.occupy(handle.run().lane(), handle.position));
                Box::pin(self.resume(handle, stop.clone())).await;
            }
            Step::Finish(outcome) => Box::pin(self.finisher.finish_pending(handle, outcome)).await,
            Step::Forget => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    }

    /// Does the work of a step, and gives it up if another step becomes due first.
    async fn while_due(&self, handle: &RunHandle, step: &Step, work: impl Future<Output = kube::Result<()>>) {
        tokio::select! {
            biased;
            _ = self.decider.step_after(handle, step) => {}
            done = work => if let Err(error) = done {
                pause_after(&error).await;
            }
        }
    }

    /// Takes over a run that another leader bound.
    async fn resume(&self, handle: &RunHandle, stop: Option<Outcome>) {
        let stop = stop.or_else(|| self.blame_for_crashes(handle));
        match self.monitor.resume(handle).await {
            Ok(Resumed::Bound(bound)) => {
                let ended = Box::pin(self.monitor.follow(handle, bound, None, stop)).await;
                self.finish(handle, ended).await;
            }
            Ok(Resumed::Lost(lost)) => self.finisher.finish_lost(handle, &stop.unwrap_or(lost)).await,
            Err(error) => pause_after(&error).await,
        }
    }

    fn blame_for_crashes(&self, handle: &RunHandle) -> Option<Outcome> {
        let crashes = self.crashes.filter(|crashes| crashes.count >= MAX_CRASHES)?;
        let started_at = handle.run().status.started_at.as_ref()?.0;
        let message = format!(
            "the controller crashed {} times in a row while this run had its pod; report it with the controller's log. The code \
             may have run, so it is not run again",
            crashes.count
        );
        (started_at <= crashes.since).then(|| Outcome::new(Reason::SandboxLost, message))
    }

    /// The pod holds the only other copy of the result, so it stays until that is written.
    async fn finish(&self, handle: &RunHandle, ended: Option<Ended>) {
        if let Some(ended) = ended {
            self.finisher.finish_bound(handle, &ended).await;
            self.activity.record_activity();
            release_pod(handle, ended).await;
        }
    }

    /// Unwinding has dropped the run's pod, which deletes it.
    async fn end_after_panic(&self, handle: &RunHandle) {
        self.api.metrics.run_panics.inc();
        let fault = "the controller failed on this run; report it with the controller's log";
        if handle.run().is_bound() {
            let message = format!("{fault}. The code may have run, so it is not run again");
            self.finisher.finish_lost(handle, &Outcome::new(Reason::SandboxLost, message)).await;
        } else {
            self.finisher.finish_pending(handle, &Outcome::new(Reason::StartFailed, fault)).await;
        }
    }
}
