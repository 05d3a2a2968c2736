//! How long the controller waits for a bound run. The inputs, the code and the outputs each have their own time.

use std::time::Duration;

use tokio::time::Instant;

/// The supervisor ends the code at its timeout, and then has this long to say so.
const SLACK: Duration = Duration::from_secs(5);
/// Limit: How long a pod may take to send the rest of its outputs and its final frame, once the bucket's time is up.
const LAST_FRAMES: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Inputs,
    Code,
    Outputs,
}

pub struct Deadline {
    pub at: Instant,
    pub stage: Stage,
    timeout: Duration,
    /// `None` for a run that moves no files.
    transfer: Option<Duration>,
    /// When the kubelet ends the pod. No frame can move the deadline past this.
    latest: Instant,
}

impl Deadline {
    /// `is_fresh` is false for a run that another leader bound, whose code may have started at any time since.
    pub fn new(
        bound_at: Instant,
        timeout: Duration,
        transfer: Option<Duration>,
        span: Duration,
        is_fresh: bool,
    ) -> Self {
        let (stage, at) = if is_fresh {
            (Stage::Inputs, bound_at + transfer.unwrap_or(timeout + SLACK))
        } else {
            (Stage::Code, (bound_at + transfer.unwrap_or_default() + timeout).max(Instant::now()) + SLACK)
        };
        Self { at, stage, timeout, transfer, latest: (bound_at + span).max(at) }
    }

    pub fn code_starts(&mut self) {
        self.stage = Stage::Code;
        self.at = (Instant::now() + self.timeout + SLACK).min(self.latest);
    }

    /// Gives the time at which the bucket is given up, the first time that it is called for a run that moves files.
    pub fn outputs_start(&mut self) -> Option<Instant> {
        let transfer = self.transfer.filter(|_| self.stage != Stage::Outputs)?;
        let uploads_end = (Instant::now() + transfer).min(self.latest - SLACK * 2);
        self.stage = Stage::Outputs;
        self.at = (uploads_end + LAST_FRAMES).min(self.latest);
        Some(uploads_end)
    }

    /// An outage of the API server or the node is not the code's doing, so the result is waited for.
    pub fn allow_for_outage(&mut self) {
        self.at = self.at.max(Instant::now() + SLACK).min(self.latest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    #[tokio::test(start_paused = true)]
    async fn slow_inputs_take_no_time_from_the_code_nor_slow_code_from_the_outputs() {
        let mut deadline = Deadline::new(Instant::now(), seconds(10), Some(seconds(100)), seconds(240), true);
        assert_eq!((deadline.stage, deadline.at), (Stage::Inputs, Instant::now() + seconds(100)));
        tokio::time::advance(seconds(99)).await;
        deadline.code_starts();
        assert_eq!(deadline.at, Instant::now() + seconds(15));
        tokio::time::advance(seconds(10)).await;
        assert_eq!(deadline.outputs_start(), Some(Instant::now() + seconds(100)));
        assert_eq!((deadline.stage, deadline.outputs_start()), (Stage::Outputs, None));
    }

    #[tokio::test(start_paused = true)]
    async fn nothing_that_a_pod_does_gains_it_time_past_the_kubelets_deadline() {
        let bound_at = Instant::now();
        let mut deadline = Deadline::new(bound_at, seconds(10), Some(seconds(20)), seconds(80), true);
        for _ in 0..20 {
            deadline.code_starts();
            deadline.outputs_start();
            deadline.allow_for_outage();
            assert!(deadline.at <= bound_at + seconds(80));
            tokio::time::advance(seconds(9)).await;
        }
    }
}
