//! `SandboxPolicy`: what a platform team allows.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::egress::Egress;
use super::packages::Packages;
use super::storage::Storage;
use super::tools::ToolCalls;
use super::{
    Approval, Budget, Condition, Guardrail, Limits, NetworkMode, Prices, Quantity, Runtime, WorkspaceRules, is_default,
};

/// The runtimes, limits and rules of the runs that name this policy. An edit reaches only runs that have no pod yet;
/// suspend and revoked reach all.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sandboxrun.dev",
    version = "v1alpha1",
    kind = "SandboxPolicy",
    plural = "sandboxpolicies",
    shortname = "sbp",
    status = "PolicyStatus",
    doc = "Says what a SandboxRun may do, and how it is isolated.",
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "RuntimeClass", type_ = "string", json_path = ".spec.isolation.runtimeClassName"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct PolicySpec {
    /// How the code is kept apart from the node's kernel.
    pub isolation: Isolation,
    /// What a run may name as its runtime.
    #[schemars(length(min = 1, max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub runtimes: Vec<Runtime>,
    /// The default and the highest limits of a run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: PolicyLimits,
    /// The network modes that a run may ask for. None is always allowed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 3))]
    pub network_modes: Vec<NetworkMode>,
    /// Where sandbox pods go.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scheduling: Scheduling,
    /// How many runs may have or be getting a pod at once; the others are Queued. Default: 50.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10000))]
    pub max_concurrent_runs: Option<u32>,
    /// How many of those runs may be of one namespace, so that no namespace takes every slot. Default: no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10000))]
    pub max_concurrent_runs_per_namespace: Option<u32>,
    /// How long finished runs are kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ttl: Ttl,
    /// Ends the policy's runs as Revoked, denies new ones, and empties its pools.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend: bool,
    /// User names whose runs are ended as Revoked, and whose new ones are denied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(min = 1, max = 512)))]
    pub revoked: Vec<String>,
    /// Whether a run needs a person's consent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: Approval,
    /// What a run costs, in any one currency.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prices: Option<Prices>,
    /// Limits on concurrency, runs and cost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
    /// Patterns that deny a run whose code or command matches. They catch mistakes, but any attacker can avoid them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub guardrails: Vec<Guardrail>,
    /// What a run in mode Proxy may reach.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress: Option<Egress>,
    /// The packages that a run may ask for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packages: Option<Packages>,
    /// A bucket for files that are too large for a run object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Storage>,
    /// Allows workspaces, in which one run can leave files for a later one. It needs storage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspaces: Option<WorkspaceRules>,
    /// Allows runs whose code calls tools of its agent. A tool is a way out of the sandbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_calls: Option<ToolCalls>,
}

impl PolicySpec {
    pub fn runtime(&self, name: &str) -> Option<&Runtime> {
        self.runtimes.iter().find(|runtime| runtime.name == name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Isolation {
    /// A RuntimeClass that gives each pod a kernel of its own, such as Kata or gVisor. There is no fallback.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub runtime_class_name: Option<String>,
    /// Runs the code on the node's own kernel, in a user namespace. One kernel flaw then reaches the node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared_kernel: bool,
    /// Skips the proof that NetworkPolicy is enforced, leaving seccomp as the only layer. For mode None alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waive_network_proof: bool,
    /// How long a new pod's network may take to close before its run is IsolationFailed. Default: 30.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 600))]
    pub proof_timeout_seconds: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PolicyLimits {
    /// For a run that names none, and for warm pods. One that is left out is 30 s, 1 CPU, 1Gi of memory, 256
    /// processes, 256Mi of scratch or 64Ki of output, or the nearest value that min and max allow. A large workspace
    /// raises its runs' memory and scratch, up to max. In a workspace the timeout is 120 s, if max allows that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default: Limits,
    /// A run above one of these is Denied, never trimmed. One that is left out equals the default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max: Limits,
    /// A run below one of these is Denied, never raised.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min: MinLimits,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MinLimits {
    /// The least memory that a run may ask for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Scheduling {
    /// Labels that a node must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 16, "additionalProperties" = {"type": "string", "maxLength": 63}))]
    pub node_selector: BTreeMap<String, String>,
    /// Taints that sandbox pods tolerate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub tolerations: Vec<Toleration>,
}

/// As in a pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Toleration {
    /// The taint's key.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 317))]
    pub key: Option<String>,
    /// Equal or Exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 6), pattern("^(Equal|Exists)$"))]
    pub operator: Option<String>,
    /// The taint's value.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub value: Option<String>,
    /// NoSchedule, PreferNoSchedule or NoExecute.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16), pattern("^(NoSchedule|PreferNoSchedule|NoExecute)$"))]
    pub effect: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ttl {
    /// For a run that names none. Default: 600, or the maximum if that is lower.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 315_360_000))]
    pub default_seconds: Option<u32>,
    /// A run that asks for more, or to be kept, is Denied; one that is raised later is still deleted after this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 315_360_000))]
    pub max_seconds: Option<u32>,
}

/// Whether the policy can run code, and the state of its pools.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyStatus {
    /// The generation of the spec that this status is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready is True when nothing is known that would prevent a run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub conditions: Vec<Condition>,
    /// One entry for each pool of warm pods.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub pools: Vec<PoolStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolStatus {
    /// The runtime's name.
    #[schemars(length(max = 63))]
    pub runtime: String,
    /// The image, if these pods are for runs that bring their own.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub image: Option<String>,
    /// Whether these are the pods for mode Proxy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub proxy: bool,
    /// The pods' CPU, memory and scratch size.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 128))]
    pub size: String,
    /// How many pods the policy and the demand ask for.
    pub wanted: u32,
    /// How many are proven and waiting.
    pub ready: u32,
    /// Why the last pod could not be made ready.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 2048))]
    pub message: String,
}
