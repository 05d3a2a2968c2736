//! Limits how often the API server is asked about unknown tokens, since anyone can send a false one.

use std::num::NonZeroU32;

use crate::problem::Problem;
use crate::rate::{self, RateLimiter};

/// Limit: The unknown tokens a second that a replica of the service asks the API server about, of each kind.
const LOOKUPS_PER_SECOND: u32 = 50;

pub struct LookupLimit(RateLimiter);

impl LookupLimit {
    pub fn new() -> Self {
        Self(rate::limiter(NonZeroU32::new(LOOKUPS_PER_SECOND).expect("it is not zero")))
    }

    pub fn check(&self) -> Result<(), Problem> {
        self.0.check().map_err(|_| Problem::too_many("too many unknown tokens are being tried; try again"))
    }
}
