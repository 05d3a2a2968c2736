//! What a policy offers, as an agent needs to know it before it writes code.

use sandboxrun_api::plan::ResolvedLimits;
use sandboxrun_api::{NetworkMode, PolicySpec, Runtime, WorkspaceRules};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Offer")]
pub struct PolicySummary {
    pub runtimes: Vec<RuntimeSummary>,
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
#[schemars(rename = "OfferedRuntime")]
pub struct RuntimeSummary {
    pub name: String,
    pub extension: String,
    /// Whether it can run a notebook cell.
    #[serde(default)]
    pub python: bool,
    /// Libraries that are always there.
    pub installed: Vec<String>,
    /// Packages that a run gets by naming them.
    pub packages: Vec<PackageSummary>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "OfferedPackage")]
pub struct PackageSummary {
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
        let mut network_modes = vec![NetworkMode::None];
        for mode in [NetworkMode::Loopback, NetworkMode::Proxy] {
            if policy.network_modes.contains(&mode) {
                network_modes.push(mode);
            }
        }

        let workspace_rules = policy.workspaces.as_ref();
        Self {
            runtimes: policy.runtimes.iter().map(|runtime| RuntimeSummary::of(runtime, policy)).collect(),
            default_limits: ResolvedLimits::defaults(&policy.limits).into(),
            max_limits: ResolvedLimits::highest(&policy.limits).into(),
            min_memory: policy.limits.min.memory.as_ref().map(ToString::to_string).unwrap_or_default(),
            network_modes,
            allowed_hosts: allowed_hosts(policy),
            large_files: policy.storage.is_some(),
            needs_approval: policy.approval.required,
            workspaces: workspace_rules.is_some() && policy.storage.is_some(),
            workspace_timeout_seconds: workspace_rules.map(|_| ResolvedLimits::workspace_timeout(&policy.limits)),
            max_idle_seconds: workspace_rules.map(WorkspaceRules::max_idle),
        }
    }
}

impl RuntimeSummary {
    fn of(runtime: &Runtime, policy: &PolicySpec) -> Self {
        let catalogue = policy.packages.iter().flat_map(|packages| &packages.catalogue);
        let packages = catalogue
            .filter(|entry| entry.is_for(runtime))
            .map(|entry| PackageSummary { name: entry.name.clone(), version: entry.version.clone() });

        Self {
            name: runtime.name.clone(),
            extension: runtime.extension.clone(),
            python: runtime.is_python(),
            installed: runtime.installed.clone(),
            packages: packages.collect(),
        }
    }
}

fn allowed_hosts(policy: &PolicySpec) -> Vec<String> {
    let Some(egress) = &policy.egress else { return Vec::new() };
    if !policy.network_modes.contains(&NetworkMode::Proxy) {
        return Vec::new();
    }

    let mut hosts = Vec::new();
    for rule in &egress.allow {
        if rule.ports.is_empty() {
            hosts.push(rule.host.clone());
        }
        for port in &rule.ports {
            hosts.push(format!("{}:{port}", rule.host));
        }
    }
    for route in &egress.routes {
        hosts.push(format!("http://{}{}", route.host, route.path_prefix));
    }
    hosts
}

impl From<ResolvedLimits> for LimitsSummary {
    fn from(limits: ResolvedLimits) -> Self {
        let cpu = limits.cpu_millis;
        Self {
            timeout_seconds: limits.timeout_seconds,
            cpu: if cpu.is_multiple_of(1000) { (cpu / 1000).to_string() } else { format!("{cpu}m") },
            memory: quantity(limits.memory_bytes),
            processes: limits.processes,
            scratch_size: quantity(limits.scratch_bytes),
            output_size: quantity(limits.output_bytes),
        }
    }
}

/// Gives the size as a run's spec would have it.
fn quantity(bytes: u64) -> String {
    for (shift, suffix) in [(30, "Gi"), (20, "Mi"), (10, "Ki")] {
        if bytes.trailing_zeros() >= shift {
            return format!("{}{suffix}", bytes >> shift);
        }
    }
    bytes.to_string()
}
