//! What a policy offers, as an agent needs to know it before it writes code.

use sandboxrun_api::plan::ResolvedLimits;
use sandboxrun_api::{NetworkMode, PolicySpec, WorkspaceRules};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Offer")]
pub struct PolicySummary {
    pub runtimes: Vec<OfferedRuntime>,
    /// What a run gets if it names no limit.
    pub default_limits: LimitsSummary,
    /// The most that a run may ask for.
    pub max_limits: LimitsSummary,
    /// The least memory that a run may ask for.
    #[serde(skip_serializing_if = "String::is_empty", default)]
    pub min_memory: String,
    pub network_modes: Vec<NetworkMode>,
    /// The hosts that a run in network mode Proxy may reach.
    pub allowed_hosts: Vec<String>,
    /// Whether files that are too large for a run object can go through a bucket.
    pub large_files: bool,
    /// Whether each run waits for a person's consent.
    pub needs_approval: bool,
    /// Whether files and variables can last between runs, in a workspace.
    #[serde(default)]
    pub workspaces: bool,
    /// How long a run in a workspace may take if it names no timeout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace_timeout_seconds: Option<u64>,
    /// The longest that a workspace is kept unused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_idle_seconds: Option<u32>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OfferedRuntime {
    pub name: String,
    pub extension: String,
    /// Whether it can run a notebook cell.
    #[serde(default)]
    pub python: bool,
    /// Libraries that are always there.
    pub installed: Vec<String>,
    /// Packages that a run gets by naming them.
    pub packages: Vec<OfferedPackage>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OfferedPackage {
    pub name: String,
    pub version: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "OfferedLimits")]
pub struct LimitsSummary {
    pub timeout_seconds: u64,
    pub cpu: String,
    pub memory: String,
    pub processes: u64,
    pub scratch_size: String,
    pub output_size: String,
}

impl PolicySummary {
    pub fn of(policy: &PolicySpec) -> Self {
        let runtimes = policy.runtimes.iter().map(|runtime| {
            let catalogue = policy.packages.iter().flat_map(|packages| &packages.catalogue);
            OfferedRuntime {
                name: runtime.name.clone(),
                extension: runtime.extension.clone(),
                python: runtime.is_python(),
                installed: runtime.installed.clone(),
                packages: catalogue
                    .filter(|entry| entry.is_for(runtime))
                    .map(|entry| OfferedPackage { name: entry.name.clone(), version: entry.version.clone() })
                    .collect(),
            }
        });
        let listed =
            [NetworkMode::Loopback, NetworkMode::Proxy].into_iter().filter(|mode| policy.network_modes.contains(mode));
        Self {
            runtimes: runtimes.collect(),
            default_limits: ResolvedLimits::defaults(&policy.limits).into(),
            max_limits: ResolvedLimits::highest(&policy.limits).into(),
            min_memory: policy.limits.min.memory.as_ref().map(ToString::to_string).unwrap_or_default(),
            network_modes: std::iter::once(NetworkMode::None).chain(listed).collect(),
            allowed_hosts: allowed_hosts(policy),
            large_files: policy.storage.is_some(),
            needs_approval: policy.approval.required,
            workspaces: policy.workspaces.is_some() && policy.storage.is_some(),
            workspace_timeout_seconds: policy
                .workspaces
                .as_ref()
                .map(|_| ResolvedLimits::workspace_timeout(&policy.limits)),
            max_idle_seconds: policy.workspaces.as_ref().map(WorkspaceRules::max_idle),
        }
    }
}

fn allowed_hosts(policy: &PolicySpec) -> Vec<String> {
    let Some(egress) = policy.egress.as_ref().filter(|_| policy.network_modes.contains(&NetworkMode::Proxy)) else {
        return Vec::new();
    };
    let rules = egress.allow.iter().flat_map(|rule| match &rule.ports[..] {
        [] => vec![rule.host.clone()],
        ports => ports.iter().map(|port| format!("{}:{port}", rule.host)).collect(),
    });
    rules.chain(egress.routes.iter().map(|route| format!("http://{}{}", route.host, route.path_prefix))).collect()
}

impl From<ResolvedLimits> for LimitsSummary {
    fn from(ceilings: ResolvedLimits) -> Self {
        let cpu = ceilings.cpu_millis;
        Self {
            timeout_seconds: ceilings.timeout_seconds,
            cpu: if cpu.is_multiple_of(1000) { (cpu / 1000).to_string() } else { format!("{cpu}m") },
            memory: quantity(ceilings.memory_bytes),
            processes: ceilings.processes,
            scratch_size: quantity(ceilings.scratch_bytes),
            output_size: quantity(ceilings.output_bytes),
        }
    }
}

/// The size as a run would write it.
fn quantity(bytes: u64) -> String {
    let unit = [(30, "Gi"), (20, "Mi"), (10, "Ki")].into_iter().find(|(shift, _)| bytes.trailing_zeros() >= *shift);
    unit.map_or_else(|| bytes.to_string(), |(shift, suffix)| format!("{}{suffix}", bytes >> shift))
}
