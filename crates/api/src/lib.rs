//! The kinds of `sandboxrun.dev/v1alpha1`, their reasons and their rules, and the [`plan`] that they make.
//! This crate does no I/O.

pub mod cell;
#[cfg(test)]
mod compatibility;
pub mod crd;
pub mod egress;
pub mod folders;
mod governance;
pub mod image;
pub mod json;
pub mod labels;
mod name;
pub mod packages;
pub mod plan;
mod policy;
mod quantity;
mod reason;
mod rules;
mod run;
mod runtime;
pub mod runtime_class;
mod status;
pub mod storage;
pub mod text;
pub mod tools;
pub mod workspace;

pub use governance::{Approval, Budget, BudgetLimits, Guardrail, Prices};
pub use name::is_name;
pub use policy::{
    Isolation, MinLimits, PolicyLimits, PolicySpec, PolicyStatus, PoolStatus, SandboxPolicy, Scheduling, Toleration,
    Ttl,
};
pub use quantity::Quantity;
pub use reason::{CauseCode, Control, Hint, Phase, Reason, SaveFailure};
pub use run::{FromRun, InputFile, Limits, Network, NetworkMode, RunSpec, SandboxRun};
pub use runtime::Runtime;
pub use status::{Cause, CodeError, Condition, HintCode, Kernel, OutputFile, RunStatus, Sandbox, Usage};
pub use workspace::{
    RunWorkspace, SandboxWorkspace, VolumeRules, WorkspaceImage, WorkspaceRef, WorkspaceRules, WorkspaceSpec,
    WorkspaceStatus,
};

/// Limit: The text of a run's spec, as the API server stores it: `<`, `>`, `&` and control characters take six bytes.
pub const MAX_SPEC_BYTES: usize = 512 << 10;
/// Limit: The input files of a run, and the output files that its status lists.
pub const MAX_FILES: usize = 64;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
