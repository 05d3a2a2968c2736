//! What a run costs: the policy's prices, applied to the resources that the run reserves.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::limits::ResolvedLimits;
use crate::{Prices, Quantity};

/// An amount of money, in billionths of the policy's currency.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Money(pub u64);

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("{}.{:09}", self.0 / 1_000_000_000, self.0 % 1_000_000_000);
        f.write_str(text.trim_end_matches('0').trim_end_matches('.'))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    per_run: Money,
    per_hour: Money,
    timeout: Duration,
}

impl Rate {
    pub fn new(prices: &Prices, limits: &ResolvedLimits) -> Self {
        let nanos = |price: &Option<Quantity>| price.as_ref().map_or(0, Quantity::nanos);
        let cpu = prorate(nanos(&prices.per_cpu_hour), limits.cpu_millis.into(), 1000);
        let memory = prorate(nanos(&prices.per_gib_hour), limits.memory_bytes.into(), 1 << 30);
        Self {
            per_run: Money(nanos(&prices.per_run)),
            per_hour: Money(cpu.saturating_add(memory)),
            timeout: Duration::from_secs(limits.timeout_seconds),
        }
    }

    /// Time beyond the timeout is free, so the cost is never above the [`Rate::most`] that the run reserved.
    pub fn cost(&self, wall: Duration) -> Money {
        let charged_millis = wall.min(self.timeout).as_millis();
        let for_time = prorate(self.per_hour.0, charged_millis, 3_600_000);
        Money(self.per_run.0.saturating_add(for_time))
    }

    pub fn most(&self) -> Money {
        self.cost(self.timeout)
    }
}

/// Returns the cost of `used` at `price` for each `unit`, rounded up.
fn prorate(price: u64, used: u128, unit: u128) -> u64 {
    u64::try_from(u128::from(price).saturating_mul(used).div_ceil(unit)).unwrap_or(u64::MAX)
}
