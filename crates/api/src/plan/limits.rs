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

/// A limit's value as a number, and as the text that a message quotes.
struct LimitValue {
    number: u64,
    text: String,
}

/// One field of [`Limits`].
struct LimitField {
    name: &'static str,
    /// A run gets this value if neither it nor its policy names one.
    built_in: fn() -> LimitValue,
    read: fn(&Limits) -> Option<LimitValue>,
}

const LIMITS: [LimitField; 6] = [
    LimitField { name: "timeoutSeconds", built_in: || count(30), read: |limits| limits.timeout_seconds.map(count) },
    LimitField { name: "cpu", built_in: || cores(&quantity("1")), read: |limits| limits.cpu.as_ref().map(cores) },
    LimitField { name: "memory", built_in: || size(&quantity("1Gi")), read: |limits| limits.memory.as_ref().map(size) },
    LimitField { name: "processes", built_in: || count(256), read: |limits| limits.processes.map(count) },
    LimitField {
        name: "scratchSize",
        built_in: || size(&quantity("256Mi")),
        read: |limits| limits.scratch_size.as_ref().map(size),
    },
    LimitField {
        name: "outputSize",
        built_in: || size(&quantity("64Ki")),
        read: |limits| limits.output_size.as_ref().map(size),
    },
];

fn quantity(text: &str) -> Quantity {
    text.parse().expect("a built-in limit is a quantity")
}

fn count(number: u32) -> LimitValue {
    LimitValue { number: number.into(), text: number.to_string() }
}

fn cores(quantity: &Quantity) -> LimitValue {
    LimitValue { number: quantity.millis(), text: quantity.to_string() }
}

fn size(quantity: &Quantity) -> LimitValue {
    LimitValue { number: quantity.units(), text: quantity.to_string() }
}

impl LimitField {
    /// Returns the policy's default, or else the value nearest to the built-in one that the policy allows.
    fn default(&self, policy: &PolicyLimits) -> LimitValue {
        if let Some(default) = (self.read)(&policy.default) {
            return default;
        }

        let mut default = (self.built_in)();
        if let Some(min) = self.min(policy)
            && min.number > default.number
        {
            default = min;
        }
        if let Some(max) = (self.read)(&policy.max)
            && max.number < default.number
        {
            default = max;
        }
        default
    }

    fn min(&self, policy: &PolicyLimits) -> Option<LimitValue> {
        (self.read)(&Limits { memory: policy.min.memory.clone(), ..Limits::default() })
    }

    fn max(&self, policy: &PolicyLimits) -> LimitValue {
        (self.read)(&policy.max).unwrap_or_else(|| self.default(policy))
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum LimitError {
    #[error("limits.{field} {asked} is above the {max} that policy {policy:?} allows; lower it, or use another policy")]
    Above { field: &'static str, asked: String, max: String, policy: String },
    #[error("limits.{field} {asked} is below the {min} that policy {policy:?} needs; raise it, or leave it out")]
    Below { field: &'static str, asked: String, min: String, policy: String },
}

impl ResolvedLimits {
    /// Returns the limits that a run `asked` for, with the policy's defaults for the rest, if the policy allows them.
    pub fn within(asked: &Limits, policy: &PolicyLimits, policy_name: &str) -> Result<Self, LimitError> {
        for limit in &LIMITS {
            let Some(value) = (limit.read)(asked) else { continue };
            let field = limit.name;

            let max = limit.max(policy);
            if value.number > max.number {
                return Err(LimitError::Above { field, asked: value.text, max: max.text, policy: policy_name.into() });
            }
            if let Some(min) = limit.min(policy)
                && value.number < min.number
            {
                return Err(LimitError::Below { field, asked: value.text, min: min.text, policy: policy_name.into() });
            }
        }

        Ok(Self::from_fn(|limit| (limit.read)(asked).unwrap_or_else(|| limit.default(policy))))
    }

    pub fn defaults(policy: &PolicyLimits) -> Self {
        Self::from_fn(|limit| limit.default(policy))
    }

    /// Returns the default timeout in a workspace. It is longer, because builds take longer than single scripts do.
    pub fn workspace_timeout(policy: &PolicyLimits) -> u64 {
        let built_in = WORKSPACE_TIMEOUT_SECONDS.min(Self::highest(policy).timeout_seconds);
        policy.default.timeout_seconds.map_or(built_in, u64::from)
    }

    pub fn highest(policy: &PolicyLimits) -> Self {
        Self::from_fn(|limit| limit.max(policy))
    }

    fn from_fn(value: impl Fn(&LimitField) -> LimitValue) -> Self {
        let [timeout_seconds, cpu_millis, memory_bytes, processes, scratch_bytes, output_bytes] =
            LIMITS.each_ref().map(|limit| value(limit).number);
        Self { timeout_seconds, cpu_millis, memory_bytes, processes, scratch_bytes, output_bytes }
    }
}
