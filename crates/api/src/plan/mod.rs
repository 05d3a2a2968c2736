//! A run and its policy become one validated [`Plan`], or a denial with the cause and the remedy. No I/O.

pub mod content;
pub mod egress;
mod footprint;
mod limits;
pub mod packages;
mod pod_template;
mod rate;
mod re2;
pub mod script;
#[cfg(test)]
mod tests;

pub use footprint::{Footprint, raised_limits, with_limits, workspace_note};
pub use limits::{LimitError, ResolvedLimits};
pub use pod_template::{PodTemplate, PolicyRevision};
pub use rate::{Money, Rate};
use serde::{Deserialize, Serialize};

use crate::egress::Grant;
use crate::storage::Storage;
use crate::{Budget, Cause, CauseCode, NetworkMode, PolicySpec, RunSpec, SandboxPolicy, WorkspaceRef, WorkspaceRules};

const DEFAULT_CONCURRENT_RUNS: u32 = 50;
const DEFAULT_TTL_SECONDS: u32 = 600;

/// All that a run takes from its policy. It is stored with the pod's claim, so no later edit reaches a bound run,
/// and the next release must be able to read it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub shape: PodTemplate,
    pub ceilings: ResolvedLimits,
    pub mode: NetworkMode,
    pub grant: Option<Grant>,
    pub wheels: Vec<packages::Wheel>,
    /// The Secret with the login to the wheels' mirror.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mirror_secret: Option<String>,
    pub storage: Option<Storage>,
    pub rate: Option<Rate>,
    pub budget: Option<Budget>,
    pub max_concurrent: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<WorkspacePlan>,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub notebook: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkspacePlan {
    pub asked: WorkspaceRef,
    pub rules: WorkspaceRules,
}

impl Plan {
    /// Whether the run's changes are to be saved in a workspace.
    pub fn writes_workspace(&self) -> bool {
        self.workspace.as_ref().is_some_and(|workspace| !workspace.asked.read_only)
    }
}

/// Why a policy does not allow a run. The text becomes the run's message.
#[derive(Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Denial {
    #[error("policy {policy:?} has no runtime {runtime:?}; set spec.runtime to one of: {}", offered.join(", "))]
    Runtime { policy: String, runtime: String, offered: Vec<String> },
    #[error(
        "policy {policy:?} must know who asks; add the line `requester: <your user name>` to the spec, with the name \
         that `kubectl auth whoami` prints"
    )]
    NoRequester { policy: String },
    #[error(
        "policy {policy:?} keeps a finished run for at most {most} s, but ttlSecondsAfterFinished is {asked}; set it \
         between 0 and {most}"
    )]
    Ttl { policy: String, asked: i64, most: u32 },
    #[error(
        "policy {policy:?} does not allow network.mode {mode:?}; use None, or a policy that lists it in networkModes"
    )]
    NetworkMode { policy: String, mode: NetworkMode },
    #[error(
        "the file {path:?} is to come from a bucket, but policy {policy:?} has no storage; give its text or base64"
    )]
    NoStorage { policy: String, path: String },
    #[error("policy {policy:?} does not allow workspaces; add `workspaces: {{}}` to it, or use another policy")]
    NoWorkspaces { policy: String },
    #[error(
        "policy {policy:?} has no storage, which workspaces need; name a bucket in its storage, or set the chart's \
         store.enabled"
    )]
    NoWorkspaceStorage { policy: String },
    #[error("{0}")]
    WorkspaceTooLarge(String),
    #[error("runtime {runtime:?} is not Python, so it cannot run a notebook cell; leave notebook out")]
    NotPython { runtime: String },
    #[error(transparent)]
    Limit(#[from] LimitError),
    #[error(transparent)]
    Egress(#[from] egress::GrantError),
    #[error(transparent)]
    Package(#[from] packages::PackageError),
}

impl Denial {
    /// For `status.cause`.
    pub fn cause(&self) -> Option<Cause> {
        match self {
            Self::WorkspaceTooLarge(_) => Some(CauseCode::WorkspaceTooLarge.into()),
            Self::Limit(LimitError::Above { field, most, .. }) => Some(Cause {
                field: Some((*field).into()),
                max: Some(most.clone()),
                ..CauseCode::LimitAboveMaximum.into()
            }),
            _ => None,
        }
    }
}

/// Needs none of the run's payload; [`content::vet`] looks at that.
pub fn plan(run: &RunSpec, policy: &SandboxPolicy) -> Result<Plan, Denial> {
    let (name, rules) = (run.policy(), &policy.spec);
    let runtime = rules.runtime(&run.runtime).ok_or_else(|| Denial::Runtime {
        policy: name.into(),
        runtime: run.runtime.clone(),
        offered: rules.runtimes.iter().map(|runtime| runtime.name.clone()).collect(),
    })?;
    check_requester(run, rules)?;
    check_ttl(run, rules)?;
    let mode = run.network.mode;
    if mode != NetworkMode::None && !rules.network_modes.contains(&mode) {
        return Err(Denial::NetworkMode { policy: name.into(), mode });
    }
    if rules.storage.is_none()
        && let Some(file) = run.files.iter().find(|file| file.sha256.is_some() && file.from_run.is_none())
    {
        return Err(Denial::NoStorage { policy: name.into(), path: file.path.clone() });
    }
    if run.notebook && !runtime.is_python() {
        return Err(Denial::NotPython { runtime: run.runtime.clone() });
    }
    let workspace = |asked| workspaces(name, rules).map(|(rules, _)| WorkspacePlan { asked, rules: rules.clone() });
    let mut ceilings = ResolvedLimits::within(&run.limits, &rules.limits, name)?;
    if run.workspace.is_some() && run.limits.timeout_seconds.is_none() {
        ceilings.timeout_seconds = ResolvedLimits::workspace_timeout(&rules.limits);
    }
    let proxy = mode == NetworkMode::Proxy;
    Ok(Plan {
        shape: PodTemplate::new(policy, runtime, &ceilings, proxy),
        mode,
        grant: proxy.then(|| egress::grant(rules, &run.network)).transpose()?,
        wheels: packages::resolve(rules, runtime, &run.packages)?,
        mirror_secret: rules.packages.as_ref().and_then(|packages| packages.secret_name.clone()),
        storage: rules.storage.clone(),
        rate: rules.prices.as_ref().map(|prices| Rate::new(prices, &ceilings)),
        budget: rules.budget.clone(),
        max_concurrent: rules.max_concurrent_runs.unwrap_or(DEFAULT_CONCURRENT_RUNS),
        workspace: run.workspace.clone().map(workspace).transpose()?,
        notebook: run.notebook,
        ceilings,
    })
}

/// The rules and the bucket of the workspaces of the policy `name`.
pub fn workspaces<'a>(name: &str, policy: &'a PolicySpec) -> Result<(&'a WorkspaceRules, &'a Storage), Denial> {
    let storage = policy.storage.as_ref().ok_or_else(|| Denial::NoWorkspaceStorage { policy: name.into() })?;
    Ok((policy.workspaces.as_ref().ok_or_else(|| Denial::NoWorkspaces { policy: name.into() })?, storage))
}

fn check_requester(run: &RunSpec, rules: &PolicySpec) -> Result<(), Denial> {
    let per_requester =
        rules.budget.as_ref().is_some_and(|budget| budget.per_requester != crate::BudgetLimits::default());
    if run.requester.is_none() && (per_requester || rules.approval.required || !rules.revoked.is_empty()) {
        return Err(Denial::NoRequester { policy: run.policy().into() });
    }
    Ok(())
}

fn check_ttl(run: &RunSpec, rules: &PolicySpec) -> Result<(), Denial> {
    match (run.ttl_seconds_after_finished, rules.ttl.max_seconds) {
        (Some(asked), Some(most)) if !u32::try_from(asked).is_ok_and(|asked| asked <= most) => {
            Err(Denial::Ttl { policy: run.policy().into(), asked: asked.into(), most })
        }
        _ => Ok(()),
    }
}

/// How long a finished run is kept; `None` is for ever. The run's TTL can be raised after it was planned, so the
/// maximum is applied here too.
pub fn ttl_seconds(run: &RunSpec, rules: Option<&PolicySpec>) -> Option<u32> {
    granted_ttl(run.ttl_seconds_after_finished, rules)
}

/// The same, from a run's `ttlSecondsAfterFinished` alone.
pub fn granted_ttl(asked: Option<i32>, rules: Option<&PolicySpec>) -> Option<u32> {
    let ttl = rules.map(|rules| rules.ttl.clone()).unwrap_or_default();
    let asked = match asked {
        Some(seconds) => u32::try_from(seconds).ok(),
        None => Some(ttl.default_seconds.unwrap_or(DEFAULT_TTL_SECONDS)),
    };
    asked.into_iter().chain(ttl.max_seconds).min()
}
