//! How long the controller waits for a bound run. The inputs, the code and the outputs each have their own time.

use std::time::Duration;

use tokio::time::Instant;

/// The supervisor ends the code at its timeout, and then has this long to say so.
const SLACK: Duration = Duration::from_secs(5);
/// Limit: How long a pod may take to send the rest of its outputs and its final frame, once the bucket's time is up.
const LAST_FRAMES: Duration = Duration::from_mins(1);
/// Limit: How long a running pod may take to answer again, after an outage or a change of leader.
const RECONNECTION: Duration = Duration::from_secs(30);
/// A controller that notices a deadline this late was itself not running, and may have left the result unread.
const STALL: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Period {
    Inputs,
    Code,
    Outputs,
}

pub struct Deadline {
    pub at: Instant,
    pub period: Period,
    timeout: Duration,
    /// The time for the inputs, and again for the outputs. It is `None` for a run that moves no files.
    transfer: Option<Duration>,
    /// When the kubelet ends the pod. No frame can move the deadline past this.
    latest: Instant,
    /// The platform has taken some of this period's time, so its end shows nothing about the code.
    was_interrupted: bool,
}

impl Deadline {
    /// `is_just_bound` is false for a run that another leader bound, whose code may have started at any time since.
    pub fn new(
        bound_at: Instant,
        timeout: Duration,
        transfer: Option<Duration>,
        pod_deadline: Duration,
        is_just_bound: bool,
    ) -> Self {
        let at = bound_at + transfer.unwrap_or(timeout + SLACK);
        let mut deadline = Self {
            at,
            period: Period::Inputs,
            timeout,
            transfer,
            latest: bound_at + pod_deadline,
            was_interrupted: false,
        };
        if !is_just_bound {
            deadline.period = Period::Code;
            // The kubelet is often late, and a pod that is still there has its result.
            deadline.latest = deadline.latest.max(Instant::now() + RECONNECTION);
            deadline.allow_for_outage();
        }
        deadline
    }

    /// The pod has answered that it has no job. After an interruption the inputs start over, and so does their time.
    pub fn inputs_start(&mut self) {
        if self.was_interrupted {
            self.extend_by(self.transfer.unwrap_or(self.timeout + SLACK));
        }
    }

    /// The pod has answered that it has its job. Nobody saw when the code started, or how far the outputs had come,
    /// so after an interruption each gets its whole time. The supervisor still ends the code at its timeout.
    pub fn code_is_found(&mut self) {
        if self.was_interrupted || self.period == Period::Inputs {
            self.code_starts();
        }
    }

    pub fn code_starts(&mut self) {
        let due = Instant::now() + self.timeout + SLACK;
        self.period = Period::Code;
        self.at = due.min(self.latest);
        self.was_interrupted = due > self.latest;
    }

    /// Returns the time at which the bucket is given up. It returns `None` if the outputs have already started, or if the
    /// run moves no files.
    pub fn outputs_start(&mut self) -> Option<Instant> {
        let transfer = self.transfer.filter(|_| self.period != Period::Outputs)?;
        let uploads_end = (Instant::now() + transfer).min(self.latest - SLACK * 2);
        self.period = Period::Outputs;
        self.at = (uploads_end + LAST_FRAMES).min(self.latest);
        Some(uploads_end)
    }

    /// An outage of the API server or the node is not the code's doing, so the result is waited for.
    pub fn allow_for_outage(&mut self) {
        self.was_interrupted = true;
        self.extend_by(RECONNECTION);
    }

    /// Counts it as an outage if the deadline passed while the controller was frozen or starved.
    pub fn allow_for_stall(&mut self) {
        if self.at.elapsed() > STALL {
            self.allow_for_outage();
        }
    }

    pub fn was_interrupted(&self) -> bool {
        self.was_interrupted
    }

    fn extend_by(&mut self, time: Duration) {
        self.at = self.at.max(Instant::now() + time).min(self.latest);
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
        assert_eq!((deadline.period, deadline.at), (Period::Inputs, Instant::now() + seconds(100)));
        tokio::time::advance(seconds(99)).await;
        deadline.code_starts();
        assert_eq!(deadline.at, Instant::now() + seconds(15));
        tokio::time::advance(seconds(10)).await;
        assert_eq!(deadline.outputs_start(), Some(Instant::now() + seconds(100)));
        assert_eq!((deadline.period, deadline.outputs_start()), (Period::Outputs, None));
    }

    #[tokio::test(start_paused = true)]
    async fn a_late_leader_gives_the_inputs_the_code_and_the_outputs_their_whole_time() {
        let bound_at = Instant::now();
        tokio::time::advance(seconds(200)).await;
        let mut deadline = Deadline::new(bound_at, seconds(10), Some(seconds(100)), seconds(840), false);
        assert_eq!(deadline.at, Instant::now() + RECONNECTION);
        deadline.inputs_start();
        assert_eq!(deadline.at, Instant::now() + seconds(100));
        assert!(deadline.was_interrupted());
        deadline.code_starts();
        assert_eq!(deadline.at, Instant::now() + seconds(15));
        assert!(!deadline.was_interrupted());
        assert_eq!(deadline.outputs_start(), Some(Instant::now() + seconds(100)));
    }

    #[tokio::test(start_paused = true)]
    async fn outputs_get_their_time_again_after_an_outage_but_not_after_a_mere_cut() {
        let mut deadline = Deadline::new(Instant::now(), seconds(10), Some(seconds(100)), seconds(840), true);
        deadline.code_starts();
        deadline.outputs_start();
        tokio::time::advance(seconds(90)).await;
        deadline.code_is_found();
        assert_eq!(deadline.outputs_start(), None);
        deadline.allow_for_outage();
        deadline.code_is_found();
        assert_eq!(deadline.outputs_start(), Some(Instant::now() + seconds(100)));
    }

    #[tokio::test(start_paused = true)]
    async fn only_code_that_had_its_whole_time_in_the_controllers_sight_is_to_blame() {
        let is_excused = async |starts_after, noticed_after| {
            let mut deadline = Deadline::new(Instant::now(), seconds(10), None, seconds(40), true);
            tokio::time::advance(seconds(starts_after)).await;
            deadline.code_starts();
            tokio::time::advance(seconds(noticed_after)).await;
            deadline.allow_for_stall();
            deadline.was_interrupted()
        };
        assert!(!is_excused(0, 15).await);
        assert!(is_excused(0, 25).await, "the controller was stalled");
        assert!(is_excused(35, 5).await, "the pod's own deadline came first");
    }

    #[tokio::test(start_paused = true)]
    async fn nothing_that_a_pod_does_gains_it_time_past_the_kubelets_deadline() {
        let bound_at = Instant::now();
        let mut deadline = Deadline::new(bound_at, seconds(10), Some(seconds(20)), seconds(80), true);
        for _ in 0..20 {
            deadline.code_starts();
            deadline.outputs_start();
            deadline.allow_for_outage();
            deadline.inputs_start();
            deadline.code_is_found();
            assert!(deadline.at <= bound_at + seconds(80));
            tokio::time::advance(seconds(9)).await;
        }
    }
}
