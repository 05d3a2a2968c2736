//! A run's limits as plain numbers, from what it asked for and what its policy allows.

use serde::{Deserialize, Serialize};

use crate::{Limits, PolicyLimits, Quantity};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResolvedLimits {
    pub timeout_seconds: u64,
    pub cpu_millis: u64,
    pub memory_bytes: u64,
    pub processes: u64,
    pub scratch_bytes: u64,
    pub output_bytes: u64,
}

/// Limit: The seconds that a run in a workspace gets by default, unless its policy has a default or a lower maximum.
const WORKSPACE_TIMEOUT_SECONDS: u64 = 120;

/// A limit's value, and its spelling for messages.
type Spelled = (u64, String);

/// One field of [`Limits`].
struct Limit {
    name: &'static str,
    built_in: (u64, &'static str),
    read: fn(&Limits) -> Option<Spelled>,
}

const LIMITS: [Limit; 6] = [
    Limit { name: "timeoutSeconds", built_in: (30, "30"), read: |limits| limits.timeout_seconds.map(count) },
    Limit { name: "cpu", built_in: (1000, "1"), read: |limits| limits.cpu.as_ref().map(cores) },
    Limit { name: "memory", built_in: (1 << 30, "1Gi"), read: |limits| limits.memory.as_ref().map(size) },
    Limit { name: "processes", built_in: (256, "256"), read: |limits| limits.processes.map(count) },
    Limit {
        name: "scratchSize",
        built_in: (256 << 20, "256Mi"),
        read: |limits| limits.scratch_size.as_ref().map(size),
    },
    Limit { name: "outputSize", built_in: (64 << 10, "64Ki"), read: |limits| limits.output_size.as_ref().map(size) },
];

fn count(number: u32) -> Spelled {
    (number.into(), number.to_string())
}

fn cores(amount: &Quantity) -> Spelled {
    (amount.millis(), amount.to_string())
}

fn size(amount: &Quantity) -> Spelled {
    (amount.units(), amount.to_string())
}

impl Limit {
    fn default(&self, policy: &PolicyLimits) -> Spelled {
        let built_in = (self.built_in.0, self.built_in.1.to_owned());
        let built_in = self.min(policy).filter(|min| min.0 > built_in.0).unwrap_or(built_in);
        (self.read)(&policy.default)
            .unwrap_or_else(|| (self.read)(&policy.max).filter(|max| max.0 < built_in.0).unwrap_or(built_in))
    }

    fn min(&self, policy: &PolicyLimits) -> Option<Spelled> {
        (self.read)(&Limits { memory: policy.min.memory.clone(), ..Limits::default() })
    }

    fn max(&self, policy: &PolicyLimits) -> Spelled {
        (self.read)(&policy.max).unwrap_or_else(|| self.default(policy))
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum LimitError {
    #[error(
        "limits.{field} {asked} is above the {most} that policy {policy:?} allows; lower it, or use another policy"
    )]
    Above { field: &'static str, asked: String, most: String, policy: String },
    #[error("limits.{field} {asked} is below the {least} that policy {policy:?} needs; raise it, or leave it out")]
    Below { field: &'static str, asked: String, least: String, policy: String },
}

impl ResolvedLimits {
    /// [`ResolvedLimits::within`], with the error as text.
    pub fn of_run(asked: &Limits, policy: &PolicyLimits, policy_name: &str) -> Result<Self, String> {
        Self::within(asked, policy, policy_name).map_err(|error| error.to_string())
    }

    pub fn within(asked: &Limits, policy: &PolicyLimits, policy_name: &str) -> Result<Self, LimitError> {
        for limit in &LIMITS {
            let (field, max) = (limit.name, limit.max(policy));
            let Some((value, asked)) = (limit.read)(asked) else { continue };
            if value > max.0 {
                return Err(LimitError::Above { field, asked, most: max.1, policy: policy_name.into() });
            }
            if let Some((_, least)) = limit.min(policy).filter(|min| value < min.0) {
                return Err(LimitError::Below { field, asked, least, policy: policy_name.into() });
            }
        }
        Ok(Self::by(|limit| (limit.read)(asked).unwrap_or_else(|| limit.default(policy))))
    }

    pub fn defaults(policy: &PolicyLimits) -> Self {
        Self::by(|limit| limit.default(policy))
    }

    /// The timeout of a run in a workspace that names none. Builds and analyses take longer than single scripts do.
    pub fn workspace_timeout(policy: &PolicyLimits) -> u64 {
        let built_in = WORKSPACE_TIMEOUT_SECONDS.min(Self::highest(policy).timeout_seconds);
        policy.default.timeout_seconds.map_or(built_in, u64::from)
    }

    pub fn highest(policy: &PolicyLimits) -> Self {
        Self::by(|limit| limit.max(policy))
    }

    fn by(value: impl Fn(&Limit) -> Spelled) -> Self {
        let [timeout_seconds, cpu_millis, memory_bytes, processes, scratch_bytes, output_bytes] =
            LIMITS.each_ref().map(|limit| value(limit).0);
        Self { timeout_seconds, cpu_millis, memory_bytes, processes, scratch_bytes, output_bytes }
    }
}
