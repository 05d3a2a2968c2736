//! The parts of a policy that govern runs: approval, prices, budgets and guardrails.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Quantity, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    /// Runs wait as AwaitingApproval until spec.approvedBy is set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub required: bool,
    /// A run that is not approved this long after its creation is Denied. Default: 3600.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 604_800))]
    pub expires_after_seconds: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Prices {
    /// For each run that gets a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_run: Option<Quantity>,
    /// For one core of limits.cpu, for an hour of the run's wall time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_cpu_hour: Option<Quantity>,
    /// For one GiB of limits.memory, for an hour of the run's wall time.
    #[serde(rename = "perGiBHour", skip_serializing_if = "Option::is_none")]
    pub per_gib_hour: Option<Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Budget {
    /// How long a run counts against maxRuns and maxCost after it ends. Default: 3600.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 2_678_400))]
    pub window_seconds: Option<u32>,
    /// For each spec.requester.
    #[serde(default, skip_serializing_if = "is_default")]
    pub per_requester: BudgetLimits,
    /// For all of the policy's runs together.
    #[serde(default, skip_serializing_if = "is_default")]
    pub total: BudgetLimits,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BudgetLimits {
    /// Runs at once. More are Queued.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10000))]
    pub max_concurrent: Option<u32>,
    /// Runs in the window. More are Denied.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1_000_000_000))]
    pub max_runs: Option<u32>,
    /// Cost in the window. A run is Denied unless the cost of its whole timeout still fits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_cost: Option<Quantity>,
}

/// One deny pattern.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Guardrail {
    /// A regular expression in RE2 syntax, searched for in the code, and in the command and args joined by spaces.
    #[schemars(length(min = 1, max = 256))]
    pub pattern: String,
    /// What the denial tells the run's author.
    #[schemars(length(min = 1, max = 512))]
    pub message: String,
}
