//! What a policy offers, as an agent needs to know it before it writes code.

use sandboxrun_api::image::ImageRef;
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
    /// Missing unless code may call its agent's tools.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_calls: Option<ToolCallsSummary>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "OfferedToolCalls")]
pub struct ToolCallsSummary {
    /// How many calls one run may make.
    pub max_calls: u32,
    /// The only tools that a run may name. Missing if it may name any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub names: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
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
    /// The images that a run or a workspace may bring. An entry is a repository, or ends in / and allows all below it.
    #[serde(default)]
    pub allowed_images: Vec<String>,
    /// Whether it has no image of its own, and so runs only in the image of a run or a workspace.
    #[serde(default)]
    pub needs_image: bool,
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
            tool_calls: policy
                .tool_calls
                .as_ref()
                .map(|rules| ToolCallsSummary { max_calls: rules.most_calls(), names: rules.names.clone() }),
        }
    }

    /// Chooses the runtime of a run that has an image and names no runtime. It is the first that allows the image, and
    /// one that `is_preferred` if any such does.
    ///
    /// If none allows the image, it still gives one, so that the controller denies the run and records the attempt.
    pub fn runtime_for(
        &self,
        image: &ImageRef,
        is_preferred: impl Fn(&RuntimeSummary) -> bool,
    ) -> Option<&RuntimeSummary> {
        let allowing = || self.runtimes.iter().filter(|runtime| runtime.allows(image));
        let allowing_others = self.runtimes.iter().find(|runtime| !runtime.allowed_images.is_empty());

        let best = allowing().find(|runtime| is_preferred(runtime)).or(allowing().next());
        best.or(allowing_others).or(self.runtimes.first())
    }
}

impl RuntimeSummary {
    pub fn allows(&self, image: &ImageRef) -> bool {
        self.allowed_images.iter().any(|entry| image.is_allowed_by(entry))
    }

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
            allowed_images: runtime.allowed_images.clone(),
            needs_image: runtime.image.is_empty(),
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

#[cfg(test)]
mod tests {
    use sandboxrun_api::SandboxPolicy;
    use serde_json::json;

    use super::*;

    fn summary() -> PolicySummary {
        let runtimes = json!([
            {"name": "python", "image": "python", "command": ["python"], "extension": "py"},
            {"name": "task", "allowedImages": ["example.com/evals/"], "command": ["bash"], "extension": "sh"},
            {"name": "cell", "allowedImages": ["example.com/evals/a"], "command": ["python"], "extension": "py"},
        ]);
        PolicySummary::of(
            &sandboxrun_fixtures::policy::<SandboxPolicy>(&json!({"runtimes": runtimes, "toolCalls": {}})).spec,
        )
    }

    #[test]
    fn an_image_gets_a_runtime_that_allows_it_and_one_that_none_allows_is_left_to_the_controller() {
        for (image, wants_python, expected) in [
            ("example.com/evals/a:1", false, "task"),
            ("example.com/evals/a:1", true, "cell"),
            ("example.com/evals/b:1", true, "task"),
            ("example.com/other:1", true, "task"),
        ] {
            let summary = summary();
            let chosen = summary.runtime_for(&image.parse().unwrap(), |runtime| wants_python && runtime.python);
            assert_eq!(chosen.unwrap().name, expected, "{image}");
        }
    }

    #[test]
    fn the_summary_says_which_runtimes_need_an_image_and_how_many_calls_are_allowed() {
        let summary = json!(summary());
        assert_eq!(summary["toolCalls"], json!({"maxCalls": 1000}));
        assert_eq!(summary["runtimes"][0]["needsImage"], false);
        assert_eq!(summary["runtimes"][1]["needsImage"], true);
        assert_eq!(summary["runtimes"][1]["allowedImages"], json!(["example.com/evals/"]));
    }
}
