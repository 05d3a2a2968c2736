//! Caps the bytes written to etcd, which stores a whole object again for every write.
//!
//! Each write adds to a debt, which time pays off. A large write waits while the debt is high.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{Class, Limiter};

/// A write up to this size is counted but never waits, so that one tenant's large results delay no small run.
const SMALL: usize = 16 << 10;
/// Above this debt, every large write waits.
const MAX_DEBT: Duration = Duration::from_mins(1);
/// Above this debt, optional writes are left out.
const OPTIONAL_DEBT: Duration = Duration::from_secs(30);
/// Above this debt, background writes wait, which leaves the rest to runs that start or end.
const BACKGROUND_DEBT: Duration = Duration::from_secs(20);
/// After this long at the head of its queue, a background write counts as any other, so that it is not starved.
const BACKGROUND_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// A run's start or result depends on the write.
    Foreground,
    /// The write is to a run that has no pod.
    Background,
}

pub struct Throttle {
    per_minute: u64,
    /// When the debt will be paid off.
    paid_at: Mutex<Instant>,
    /// One write of each urgency waits on the debt. The others wait here, where their flows take turns.
    turns: Arc<Limiter>,
}

impl Throttle {
    pub fn new(per_minute: u64) -> Self {
        let turns = Arc::new(Limiter::new(&[Class { most: 1, most_per_flow: 1, most_in_all: 2 }; 2]));
        Self { per_minute: per_minute.max(1), paid_at: Mutex::new(Instant::now()), turns }
    }

    /// Waits until the bytes may be written, and counts them. A call that is cancelled counts nothing.
    pub async fn admit(&self, urgency: Urgency, flow: &str, bytes: usize) {
        if bytes > SMALL {
            let _turn = self.turns.acquire(urgency as usize, flow).await;
            if urgency == Urgency::Background {
                let _ = tokio::time::timeout(BACKGROUND_WAIT, self.debt_falls_to(BACKGROUND_DEBT)).await;
            }
            self.debt_falls_to(MAX_DEBT).await;
            return self.count(bytes);
        }
        self.count(bytes);
    }

    /// Whether a write that can be left out may be made now. If so, it is counted.
    pub fn admit_optional(&self, bytes: usize) -> bool {
        let admitted = self.debt() <= OPTIONAL_DEBT;
        if admitted {
            self.count(bytes);
        }
        admitted
    }

    fn debt(&self) -> Duration {
        self.paid_at.lock().duration_since(Instant::now())
    }

    async fn debt_falls_to(&self, max_debt: Duration) {
        while self.debt() > max_debt {
            sleep(self.debt().saturating_sub(max_debt)).await;
        }
    }

    fn count(&self, bytes: usize) {
        let micros = (bytes as u64).saturating_mul(60_000_000) / self.per_minute;
        let mut paid_at = self.paid_at.lock();
        *paid_at = (*paid_at).max(Instant::now()) + Duration::from_micros(micros);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::join_all;

    use super::Urgency::{Background, Foreground};
    use super::*;

    /// The tests' throttle takes ten seconds to pay this off.
    const LARGE: usize = 100_000;

    #[tokio::test(start_paused = true)]
    async fn past_a_minutes_worth_large_writes_wait_and_small_ones_do_not() {
        let throttle = Throttle::new(600_000);
        let began = Instant::now();
        assert!(throttle.admit_optional(0));
        join_all((0..10).map(|_| throttle.admit(Foreground, "a", LARGE))).await;
        assert_eq!(began.elapsed().as_secs(), 30);
        assert!(!throttle.admit_optional(0));
        assert!(throttle.admit(Background, "a", SMALL).now_or_never().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_backlog_in_the_background_delays_no_result_and_one_in_the_foreground_only_by_a_turn() {
        for (urgency, seconds) in [(Background, 0), (Foreground, 30)] {
            let throttle = Throttle::new(600_000);
            let bystander = async {
                tokio::time::sleep(Duration::from_mins(2)).await;
                let began = Instant::now();
                throttle.admit(Foreground, "bystander", LARGE).await;
                began.elapsed().as_secs()
            };
            let backlog = join_all((0..500).map(|_| throttle.admit(urgency, "busy", LARGE)));
            let (_, waited) = tokio::join!(backlog, bystander);
            assert!(waited <= seconds, "{waited}");
        }
    }
}
