//! A run and its policy become one validated [`Plan`], or a denial with the cause and the remedy.

pub mod content;
mod denial;
mod egress;
mod footprint;
mod image;
mod limits;
pub mod packages;
mod pod_template;
mod rate;
mod re2;
pub mod script;
#[cfg(test)]
mod tests;

pub use denial::Denial;
pub use footprint::{Footprint, raised_limits, with_limits, workspace_note};
pub use image::runtime_for;
pub use limits::ResolvedLimits;
pub use pod_template::{PodTemplate, PolicyRevision, SharedVolume};
pub use rate::{Money, Rate};
use serde::{Deserialize, Serialize};

use crate::egress::Egress;
use crate::storage::Storage;
use crate::{
    Budget, NetworkMode, PolicySpec, RunSpec, Runtime, SandboxPolicy, WorkspaceImage, WorkspaceRef, WorkspaceRules,
    is_default,
};

const DEFAULT_CONCURRENT_RUNS: u32 = 50;
const DEFAULT_TTL_SECONDS: u32 = 600;

/// All that a run takes from its policy. It is stored with the pod's claim, so no later edit reaches a bound run,
/// and the next release must be able to read it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    #[serde(rename = "shape")]
    pub template: PodTemplate,
    #[serde(rename = "ceilings")]
    pub limits: ResolvedLimits,
    pub mode: NetworkMode,
    #[serde(rename = "grant")]
    pub egress: Option<Egress>,
    pub wheels: Vec<packages::Wheel>,
    /// This Secret has the login for the wheels' mirror.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mirror_secret: Option<String>,
    pub storage: Option<Storage>,
    pub rate: Option<Rate>,
    pub budget: Option<Budget>,
    pub max_concurrent: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<WorkspacePlan>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub notebook: bool,
    /// How many calls the code may make to the run's tools.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_calls: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkspacePlan {
    pub asked: WorkspaceRef,
    pub rules: WorkspaceRules,
}

impl Plan {
    /// Returns whether the run's changes are to be saved in a workspace.
    pub fn writes_workspace(&self) -> bool {
        self.workspace.as_ref().is_some_and(|workspace| !workspace.asked.read_only)
    }
}

/// Checks a run against its policy. It does not read the code or the files, which [`content::vet`] checks.
///
/// The plan of a run that has a workspace is final only once [`plan_in_workspace`] has made it again.
pub fn plan(run: &RunSpec, policy: &SandboxPolicy) -> Result<Plan, Denial> {
    plan_with(run, policy, None, run.workspace.is_none())
}

/// Plans a run whose workspace has been read, and has this image or none.
pub fn plan_in_workspace(
    run: &RunSpec,
    policy: &SandboxPolicy,
    image: Option<&WorkspaceImage>,
) -> Result<Plan, Denial> {
    plan_with(run, policy, image, true)
}

fn plan_with(
    run: &RunSpec,
    policy: &SandboxPolicy,
    workspace_image: Option<&WorkspaceImage>,
    is_final: bool,
) -> Result<Plan, Denial> {
    let spec = &policy.spec;
    let runtime = find_runtime(run, spec)?;
    let own_image = image::own_image(run, runtime, spec, workspace_image)?;
    if is_final && workspace_image.is_none() {
        image::check_without_workspace_image(run, runtime, spec, own_image.as_ref())?;
    }
    let max_calls = check_tools(run, spec)?;
    check_requester(run, spec)?;
    check_ttl(run, spec)?;
    check_network_mode(run, spec)?;
    check_stored_files(run, spec)?;
    if run.notebook && !runtime.is_python() {
        return Err(Denial::NotPython { runtime: run.runtime.clone() });
    }

    let mut limits = ResolvedLimits::within(&run.limits, &spec.limits, run.policy())?;
    if run.workspace.is_some() && run.limits.timeout_seconds.is_none() {
        limits.timeout_seconds = ResolvedLimits::workspace_timeout(&spec.limits);
    }

    let uses_proxy = run.network.mode == NetworkMode::Proxy;
    let egress = if uses_proxy { Some(egress::resolve(spec, &run.network)?) } else { None };
    let wheels = packages::resolve(spec, runtime, &run.packages)?;
    let workspace = plan_workspace(run, spec)?;

    let mut template = PodTemplate::new(policy, runtime, &limits, uses_proxy);
    if let Some(image) = &own_image {
        template = template.with_own_image(image);
    }
    template.kept_image = workspace_image.cloned();

    Ok(Plan {
        template,
        limits,
        mode: run.network.mode,
        egress,
        wheels,
        mirror_secret: spec.packages.as_ref().and_then(|packages| packages.secret_name.clone()),
        storage: spec.storage.clone(),
        rate: spec.prices.as_ref().map(|prices| Rate::new(prices, &limits)),
        budget: spec.budget.clone(),
        max_concurrent: spec.max_concurrent_runs.unwrap_or(DEFAULT_CONCURRENT_RUNS),
        workspace,
        notebook: run.notebook,
        max_calls,
    })
}

fn find_runtime<'a>(run: &RunSpec, policy: &'a PolicySpec) -> Result<&'a Runtime, Denial> {
    policy.runtime(&run.runtime).ok_or_else(|| Denial::Runtime {
        policy: run.policy().into(),
        runtime: run.runtime.clone(),
        offered: policy.runtimes.iter().map(|runtime| runtime.name.clone()).collect(),
    })
}

fn check_requester(run: &RunSpec, policy: &PolicySpec) -> Result<(), Denial> {
    let limits_requesters = policy.budget.as_ref().is_some_and(|budget| !is_default(&budget.per_requester));
    let needs_requester = limits_requesters || policy.approval.required || !policy.revoked.is_empty();
    // Admission lets only the requester reply to a call.
    if (needs_requester || !run.tools.is_empty()) && run.requester.is_none() {
        return Err(Denial::NoRequester { policy: run.policy().into() });
    }
    Ok(())
}

/// Returns how many calls the run may make.
fn check_tools(run: &RunSpec, policy: &PolicySpec) -> Result<u32, Denial> {
    if run.tools.is_empty() {
        return Ok(0);
    }
    let rules = policy.tool_calls.as_ref().ok_or_else(|| Denial::NoToolCalls { policy: run.policy().into() })?;

    if let Some(names) = &rules.names
        && let Some(tool) = run.tools.iter().find(|tool| !names.contains(&tool.name))
    {
        return Err(Denial::Tool { policy: run.policy().into(), tool: tool.name.clone() });
    }
    Ok(rules.most_calls())
}

fn check_ttl(run: &RunSpec, policy: &PolicySpec) -> Result<(), Denial> {
    let Some(asked) = run.ttl_seconds_after_finished.map(i64::from) else { return Ok(()) };
    let Some(max) = policy.ttl.max_seconds else { return Ok(()) };

    let is_for_ever = asked < 0;
    if is_for_ever || asked > i64::from(max) {
        return Err(Denial::Ttl { policy: run.policy().into(), asked, max });
    }
    Ok(())
}

fn check_network_mode(run: &RunSpec, policy: &PolicySpec) -> Result<(), Denial> {
    let mode = run.network.mode;
    if mode != NetworkMode::None && !policy.network_modes.contains(&mode) {
        return Err(Denial::NetworkMode { policy: run.policy().into(), mode });
    }
    Ok(())
}

fn check_stored_files(run: &RunSpec, policy: &PolicySpec) -> Result<(), Denial> {
    let from_bucket = run.files.iter().find(|file| file.sha256.is_some() && file.from_run.is_none());
    if let Some(file) = from_bucket
        && policy.storage.is_none()
    {
        return Err(Denial::NoStorage { policy: run.policy().into(), path: file.path.clone() });
    }
    Ok(())
}

fn plan_workspace(run: &RunSpec, policy: &PolicySpec) -> Result<Option<WorkspacePlan>, Denial> {
    let Some(asked) = &run.workspace else { return Ok(None) };
    let (rules, _) = workspaces(run.policy(), policy)?;
    Ok(Some(WorkspacePlan { asked: asked.clone(), rules: rules.clone() }))
}

/// Returns the rules and the bucket for the workspaces of the policy `name`, if it allows workspaces.
pub fn workspaces<'a>(name: &str, policy: &'a PolicySpec) -> Result<(&'a WorkspaceRules, &'a Storage), Denial> {
    let storage = policy.storage.as_ref().ok_or_else(|| Denial::NoWorkspaceStorage { policy: name.into() })?;
    let rules = policy.workspaces.as_ref().ok_or_else(|| Denial::NoWorkspaces { policy: name.into() })?;
    Ok((rules, storage))
}

/// Returns how long a finished run is kept, or `None` if it is kept for ever. `asked` is its `ttlSecondsAfterFinished`.
/// That field can be raised after the run was planned, so the policy's maximum is applied here too.
pub fn ttl_seconds(asked: Option<i32>, policy: Option<&PolicySpec>) -> Option<u32> {
    let ttl = policy.map(|policy| policy.ttl.clone()).unwrap_or_default();
    let seconds = match asked {
        Some(..0) => return ttl.max_seconds,
        Some(seconds) => seconds.unsigned_abs(),
        None => ttl.default_seconds.unwrap_or(DEFAULT_TTL_SECONDS),
    };
    Some(seconds.min(ttl.max_seconds.unwrap_or(u32::MAX)))
}
