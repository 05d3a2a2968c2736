//! What one caller may ask of one replica.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::problem::Problem;
use crate::rate::{self, RateLimiter};

/// Limit: The requests to the API server that one replica of the service has under way for one caller.
const API_REQUESTS_OF_CALLER: usize = 8;
/// Limit: Those that it has under way for all callers.
const API_REQUESTS: usize = 24;

#[derive(clap::Args, Clone, Copy)]
pub struct LimitArgs {
    /// The requests a second of each caller. It may use five seconds' worth at once. Replies to calls are counted apart.
    #[arg(long, default_value = "100")]
    requests_per_second: NonZeroU32,
    /// The requests and streams that each caller may have open.
    #[arg(long, default_value_t = 512, value_parser = clap::value_parser!(u32).range(1..))]
    open_requests: u32,
}

pub struct CallerLimits {
    args: LimitArgs,
    callers: Mutex<HashMap<String, CallerUsage>>,
    api_requests: Arc<Semaphore>,
}

struct CallerUsage {
    rate: RateLimiter,
    reply_rate: RateLimiter,
    last_request: Instant,
    open_requests: Arc<Semaphore>,
    api_requests: Arc<Semaphore>,
}

impl CallerUsage {
    fn is_idle(&self) -> bool {
        let is_shared = Arc::strong_count(&self.open_requests) > 1 || Arc::strong_count(&self.api_requests) > 1;
        !is_shared && self.last_request.elapsed() > rate::REFILL_TIME
    }
}

/// A request to the API server takes a permit of each.
#[derive(Clone)]
pub struct ApiPermits {
    pub of_caller: Arc<Semaphore>,
    pub of_all: Arc<Semaphore>,
}

impl CallerLimits {
    pub fn new(args: LimitArgs) -> Self {
        Self { args, callers: Mutex::default(), api_requests: Arc::new(Semaphore::new(API_REQUESTS)) }
    }

    /// The permit must be kept until the answer has been sent.
    pub fn admit(&self, caller: &str) -> Result<OwnedSemaphorePermit, Problem> {
        self.admit_within(caller, |usage| &usage.rate)
    }

    /// A run's time passes while its call waits, so replies have an allowance that other requests cannot use up.
    pub fn admit_reply(&self, caller: &str) -> Result<OwnedSemaphorePermit, Problem> {
        self.admit_within(caller, |usage| &usage.reply_rate)
    }

    fn admit_within(
        &self,
        caller: &str,
        rate: fn(&CallerUsage) -> &RateLimiter,
    ) -> Result<OwnedSemaphorePermit, Problem> {
        let LimitArgs { requests_per_second, open_requests } = self.args;
        self.with_usage(caller, |usage| {
            usage.last_request = Instant::now();
            if rate(usage).check().is_err() {
                let detail = format!("a caller may make {requests_per_second} requests a second; slow down");
                return Err(Problem::too_many(detail));
            }

            usage.open_requests.clone().try_acquire_owned().map_err(|_| {
                Problem::too_many(format!(
                    "a caller may have {open_requests} requests and streams open; wait for some to end"
                ))
            })
        })
    }

    /// Says whether the caller has made a request lately.
    pub fn knows(&self, caller: &str) -> bool {
        self.callers.lock().contains_key(caller)
    }

    pub fn remember(&self, caller: &str) {
        self.with_usage(caller, |_| {});
    }

    pub fn open_requests(&self, caller: &str) -> usize {
        let available = self.with_usage(caller, |usage| usage.open_requests.available_permits());
        self.args.open_requests as usize - available
    }

    pub fn api_permits(&self, caller: &str) -> ApiPermits {
        let of_caller = self.with_usage(caller, |usage| usage.api_requests.clone());
        ApiPermits { of_caller, of_all: self.api_requests.clone() }
    }

    fn with_usage<T>(&self, caller: &str, update: impl FnOnce(&mut CallerUsage) -> T) -> T {
        let mut callers = self.callers.lock();
        // Idle callers are forgotten whenever the table would have to grow.
        if callers.len() == callers.capacity() {
            callers.retain(|_, usage| !usage.is_idle());
        }

        let usage = callers.entry(caller.to_owned()).or_insert_with(|| CallerUsage {
            rate: rate::limiter(self.args.requests_per_second),
            reply_rate: rate::limiter(self.args.requests_per_second),
            last_request: Instant::now(),
            open_requests: Arc::new(Semaphore::new(self.args.open_requests as usize)),
            api_requests: Arc::new(Semaphore::new(API_REQUESTS_OF_CALLER)),
        });
        update(usage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits() -> CallerLimits {
        CallerLimits::new(LimitArgs { requests_per_second: NonZeroU32::MIN, open_requests: 3 })
    }

    #[test]
    fn a_caller_past_its_rate_is_refused_and_another_is_not() {
        let limits = limits();
        for caller in ["a", "b"] {
            let began = Instant::now();
            let admitted = (0..100).filter(|_| limits.admit(caller).is_ok()).count() as u64;
            assert!((5..=5 + began.elapsed().as_secs()).contains(&admitted), "{admitted}");
        }
    }

    #[test]
    fn a_caller_past_its_rate_can_still_reply_but_not_without_bound() {
        let limits = limits();
        assert!((0..100).any(|_| limits.admit("a").is_err()));
        assert!(limits.admit_reply("a").is_ok());
        assert!((0..100).any(|_| limits.admit_reply("a").is_err()));
    }

    #[test]
    fn a_caller_with_too_many_open_requests_is_refused_until_one_ends() {
        let limits = limits();
        let mut open: Vec<_> = (0..3).map(|_| limits.admit("a").unwrap()).collect();
        assert!(limits.admit("a").unwrap_err().to_string().contains("3 requests and streams"));
        assert!(limits.admit("b").is_ok());

        open.pop();
        assert!(limits.admit("a").is_ok());
    }
}
