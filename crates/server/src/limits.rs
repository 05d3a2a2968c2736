//! What one caller may ask of one replica.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::problem::Problem;

/// Limit: The requests to the API server that one replica of the service has under way for one caller.
const TURNS_OF_CALLER: usize = 8;
/// Limit: Those that it has under way for all callers.
const TURNS: usize = 24;
/// A caller that has been idle may ask for this many seconds' requests at once.
const BURST: Duration = Duration::from_secs(5);

#[derive(clap::Args, Clone, Copy)]
#[group(id = "limits")]
pub struct Args {
    /// The requests a second of each caller. It may use five seconds' worth at once.
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    requests_per_second: u32,
    /// The requests and streams that each caller may have open.
    #[arg(long, default_value_t = 512, value_parser = clap::value_parser!(u32).range(1..))]
    open_requests: u32,
}

pub struct Limits {
    args: Args,
    callers: Mutex<HashMap<String, Use>>,
    turns: Arc<Semaphore>,
}

struct Use {
    rate: Rate,
    open: Arc<Semaphore>,
    turns: Arc<Semaphore>,
}

/// The time at which all that was asked for so far is paid off.
pub struct Rate(Instant);

impl Rate {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    pub fn allows(&mut self, per_second: u32) -> bool {
        let next = self.0.max(Instant::now()) + Duration::from_secs(1) / per_second;
        (next <= Instant::now() + BURST).then(|| self.0 = next).is_some()
    }
}

impl Limits {
    pub fn new(args: Args) -> Self {
        Self { args, callers: Mutex::default(), turns: Arc::new(Semaphore::new(TURNS)) }
    }

    /// The permit must be kept until the answer has been sent.
    pub fn admit(&self, caller: &str) -> Result<OwnedSemaphorePermit, Problem> {
        let Args { requests_per_second, open_requests } = self.args;
        self.with_use(caller, |used| {
            if !used.rate.allows(requests_per_second) {
                return Err(Problem::too_many(format!(
                    "a caller may make {requests_per_second} requests a second; slow down"
                )));
            }
            used.open.clone().try_acquire_owned().map_err(|_| {
                Problem::too_many(format!(
                    "a caller may have {open_requests} requests and streams open; wait for some to end"
                ))
            })
        })
    }

    /// Whether the caller has made a request lately.
    pub fn knows(&self, caller: &str) -> bool {
        self.callers.lock().contains_key(caller)
    }

    pub fn remember(&self, caller: &str) {
        self.with_use(caller, |_| {});
    }

    /// How many requests the caller has open.
    pub fn open(&self, caller: &str) -> usize {
        self.args.open_requests as usize - self.with_use(caller, |used| used.open.available_permits())
    }

    /// What a request to the API server waits for: the caller's own turns, and then those of all.
    pub fn turns(&self, caller: &str) -> [Arc<Semaphore>; 2] {
        [self.with_use(caller, |used| used.turns.clone()), self.turns.clone()]
    }

    fn with_use<T>(&self, caller: &str, change: impl FnOnce(&mut Use) -> T) -> T {
        let mut callers = self.callers.lock();
        // Idle callers are forgotten whenever the table would have to grow.
        if callers.len() == callers.capacity() {
            callers.retain(|_, used| {
                used.rate.0 > Instant::now() || Arc::strong_count(&used.open) + Arc::strong_count(&used.turns) > 2
            });
        }
        change(callers.entry(caller.to_owned()).or_insert_with(|| Use {
            rate: Rate::new(),
            open: Arc::new(Semaphore::new(self.args.open_requests as usize)),
            turns: Arc::new(Semaphore::new(TURNS_OF_CALLER)),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_caller_at_its_rate_or_its_open_requests_is_refused_and_another_is_not() {
        let limits = Limits::new(Args { requests_per_second: 2, open_requests: 3 });
        let admitted = |caller| (0..20).filter(|_| limits.admit(caller).is_ok()).count();
        assert_eq!([admitted("a"), admitted("b"), admitted("a")], [10, 10, 0]);
        tokio::time::advance(Duration::from_secs(3)).await;
        let open: Vec<_> = (0..4).map(|_| limits.admit("a")).collect();
        assert!(open[2].is_ok() && open[3].as_ref().unwrap_err().to_string().contains("3 requests and streams"));
        assert_eq!(admitted("b"), 6);
    }
}
