//! Rate limiters.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::Quota;

/// Whoever has been idle may make this many seconds' requests at once.
const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(5).unwrap();
/// A limiter that has not been used for this long is the same as a new one.
pub const REFILL_TIME: Duration = Duration::from_secs(BURST_SECONDS.get() as u64);

pub type RateLimiter = governor::DefaultDirectRateLimiter;

pub fn limiter(per_second: NonZeroU32) -> RateLimiter {
    RateLimiter::direct(Quota::per_second(per_second).allow_burst(per_second.saturating_mul(BURST_SECONDS)))
}
