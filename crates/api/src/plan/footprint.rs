//! What a workspace takes in a pod, and the limits that a run therefore gets.

use super::denial::Denial;
use super::limits::ResolvedLimits;
use crate::{Limits, PolicySpec, Quantity, RunSpec};

const MIB: u64 = 1 << 20;
/// Scratch is a tmpfs, which rounds each file up to whole pages.
const PAGE: u64 = 4096;
/// Each file takes this much memory outside scratch, for the kernel's inode and name and the supervisor's entry.
const OVERHEAD_PER_FILE: u64 = 2048;
/// The supervisor and the smallest program need this much memory beside the files.
const MIN_PROGRAM_MEMORY: u64 = 16 * MIB;
/// The script and the supervisor's own files are in scratch too. Without room for them, no run could delete a file.
const OWN_FILES: u64 = MIB;

/// The files of a workspace, as its status counts them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub size: u64,
    pub files: u64,
}

/// A limit that is too low to load a workspace.
#[derive(Debug, PartialEq)]
struct Shortfall {
    field: &'static str,
    needed: u64,
    given: u64,
}

impl Footprint {
    /// Returns the most that the files can take in scratch.
    fn scratch(self) -> u64 {
        self.size.saturating_add(self.files.saturating_mul(PAGE))
    }

    /// Returns the memory limit that the files need. A ninth is added, because under gVisor the supervisor ends the
    /// code at nine tenths of the limit.
    fn memory(self) -> u64 {
        let resident = self.scratch().saturating_add(self.files.saturating_mul(OVERHEAD_PER_FILE));
        resident.saturating_add(resident / 9).saturating_add(MIN_PROGRAM_MEMORY)
    }

    fn shortfall(self, limits: &ResolvedLimits) -> Option<Shortfall> {
        // The reserve is at most an eighth of the workspace, so that a tiny workspace still fits in the smallest scratch.
        let needed = self.scratch().saturating_add(OWN_FILES.min(self.scratch() / 8));
        let scratch = Shortfall { field: "scratchSize", needed, given: limits.scratch_bytes };
        let memory = Shortfall { field: "memory", needed: self.memory(), given: limits.memory_bytes };
        [scratch, memory].into_iter().find(|limit| limit.needed > limit.given)
    }

    fn describe(self, Shortfall { field, needed, .. }: &Shortfall) -> String {
        let Self { size, files } = self;
        format!("the workspace's {files} files of {size} bytes need a limits.{field} of {}Mi", needed.div_ceil(MIB))
    }
}

/// If no run of the policy could load a workspace of this size, returns the cause and the remedy.
pub fn workspace_note(policy: &PolicySpec, size: u64, files: u64) -> Option<String> {
    if uses_volumes(policy) {
        return None;
    }
    let footprint = Footprint { size, files };
    let shortfall = footprint.shortfall(&ResolvedLimits::highest(&policy.limits))?;
    Some(format!(
        "{}, but the policy allows at most {}, so no run can use it; delete files from it, or raise the policy's \
         limits.max.{}",
        footprint.describe(&shortfall),
        quantity(shortfall.given),
        shortfall.field
    ))
}

/// Returns the scratch size and the memory that a run needs above the policy's defaults to hold its workspace. A limit
/// that the run sets itself is never raised.
///
/// Scratch doubles until the files take at most half of it, and memory grows by as much, up to the policy's maximum.
/// Doubling leaves few distinct pod sizes. So a small workspace can use a warm pod, and a growing one can usually use
/// the pod that was loaded for it.
pub fn raised_limits(run: &RunSpec, policy: &PolicySpec, footprint: Footprint) -> Result<Limits, Denial> {
    let asked = ResolvedLimits::within(&run.limits, &policy.limits, run.policy())?;
    if uses_volumes(policy) {
        return Ok(Limits::default());
    }
    if let Some(note) = workspace_note(policy, footprint.size, footprint.files) {
        return Err(Denial::WorkspaceTooLarge(note));
    }

    let defaults = ResolvedLimits::defaults(&policy.limits);
    let highest = ResolvedLimits::highest(&policy.limits);

    // The kubelet makes scratch no larger than the pod's memory.
    let first_step = defaults.scratch_bytes.min(defaults.memory_bytes).max(MIB);
    let steps = footprint.scratch().saturating_mul(2).div_ceil(first_step);
    let room = first_step.saturating_mul(steps.checked_next_power_of_two().unwrap_or(u64::MAX));

    let mut given = asked;
    if run.limits.scratch_size.is_none() {
        given.scratch_bytes = room.min(highest.scratch_bytes).max(asked.scratch_bytes);
    }
    if run.limits.memory.is_none() {
        let growth = room.min(given.scratch_bytes).saturating_sub(first_step);
        let wanted = asked.memory_bytes.saturating_add(growth).max(footprint.memory().next_multiple_of(MIB));
        given.memory_bytes = wanted.min(highest.memory_bytes);
    }

    if let Some(shortfall) = footprint.shortfall(&given) {
        let why = format!("{}, but the run sets {}", footprint.describe(&shortfall), quantity(shortfall.given));
        return Err(Denial::WorkspaceTooLarge(format!("{why}; raise it, or leave it out")));
    }

    let if_raised = |given: u64, asked: u64| (given > asked).then(|| quantity(given));
    Ok(Limits {
        scratch_size: if_raised(given.scratch_bytes, asked.scratch_bytes),
        memory: if_raised(given.memory_bytes, asked.memory_bytes),
        ..Limits::default()
    })
}

/// A workspace on a volume takes none of a run's scratch or memory.
fn uses_volumes(policy: &PolicySpec) -> bool {
    policy.workspaces.as_ref().is_some_and(|rules| rules.volume.is_some())
}

/// Returns the run as if it had asked for the `raised` limits, so that its plan, price and pod follow from them.
pub fn with_limits(run: &RunSpec, raised: &Limits) -> RunSpec {
    let mut run = run.clone();
    run.limits.scratch_size = run.limits.scratch_size.or_else(|| raised.scratch_size.clone());
    run.limits.memory = run.limits.memory.or_else(|| raised.memory.clone());
    run
}

/// A quantity has at most twelve digits, so a size that needs more in bytes is rounded down to whole MiB.
fn quantity(bytes: u64) -> Quantity {
    const MAX_NUMBER: u64 = 999_999_999_999;
    let text = if bytes.is_multiple_of(MIB) || bytes > MAX_NUMBER {
        format!("{}Mi", (bytes / MIB).min(MAX_NUMBER))
    } else {
        bytes.to_string()
    };
    text.parse().expect("twelve digits are a quantity")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sandboxrun_fixtures::{policy, run};
    use serde_json::{Value, json};

    use super::*;
    use crate::plan::{Plan, PodTemplate, plan};
    use crate::{SandboxPolicy, WorkspaceRules};

    fn roomy() -> SandboxPolicy {
        let limits = json!({"max": {"memory": "2Gi", "scratchSize": "1536Mi"}});
        policy(&json!({"limits": limits, "prices": {"perGiBHour": "120"}}))
    }

    fn planned(limits: &Value, policy: &SandboxPolicy, size: u64, files: u64) -> Result<Plan, Denial> {
        let run = run(&json!({"limits": limits}));
        plan(&with_limits(&run, &raised_limits(&run, &policy.spec, Footprint { size, files })?), policy)
    }

    #[test]
    fn scratch_and_memory_follow_the_workspace_in_steps_up_to_the_maximum() {
        let table = [
            (0, 0, [256, 1024]),
            (120 * MIB, 1000, [256, 1024]),
            (130 * MIB, 1, [512, 1280]),
            (250 * MIB, 1, [512, 1280]),
            (50_000, 50_000, [512, 1280]),
            (400 * MIB, 1, [1024, 1792]),
            (900_000_000, 1, [1536, 2048]),
        ];
        for (size, files, expected) in table {
            let PodTemplate { scratch_bytes, memory_bytes, .. } =
                planned(&json!({}), &roomy(), size, files).unwrap().template;
            assert_eq!([scratch_bytes / MIB, memory_bytes / MIB], expected, "{files} files of {size} bytes");
        }
    }

    #[test]
    fn the_price_follows_the_raised_memory() {
        let most = |size| planned(&json!({}), &roomy(), size, 1).unwrap().rate.unwrap().most().to_string();
        assert_eq!([most(0), most(900_000_000)], ["1", "2"]);
    }

    #[test]
    fn a_limit_that_the_run_sets_stays_and_the_other_follows() {
        let resolved = |limits| planned(&limits, &roomy(), 400 * MIB, 1).unwrap().limits;
        let own_scratch = resolved(json!({"scratchSize": "512Mi"}));
        let own_memory = resolved(json!({"memory": "600Mi"}));

        assert_eq!([own_scratch.scratch_bytes, own_scratch.memory_bytes], [512 * MIB, 1280 * MIB]);
        assert_eq!([own_memory.scratch_bytes, own_memory.memory_bytes], [1024 * MIB, 600 * MIB]);
    }

    #[test]
    fn a_limit_that_is_too_low_is_refused_with_both_values() {
        let table = [
            (json!({"scratchSize": "256Mi"}), 900_000_000, 1, "limits.scratchSize of 860Mi, but the run sets 256Mi"),
            (json!({"scratchSize": "64Mi"}), 40_000, 40_000, "limits.scratchSize of 158Mi, but the run sets 64Mi"),
            (json!({"memory": "512Mi"}), 900_000_000, 1, "limits.memory of 970Mi, but the run sets 512Mi"),
            (json!({}), 2047 * MIB, 1, "limits.scratchSize of 2049Mi, but the policy allows at most 1536Mi"),
        ];
        for (limits, size, files, cause) in table {
            let denial = planned(&limits, &roomy(), size, files).unwrap_err().to_string();
            assert!(denial.contains(cause), "{denial}");
        }
    }

    #[test]
    fn the_charts_default_policy_can_run_the_fullest_workspace_that_it_allows() {
        let values = include_str!("../../../../charts/sandboxrun/values.yaml");
        let values: Value = serde_saphyr::from_str(values).unwrap();
        let policy = policy(&json!({"limits": values["defaultPolicy"]["spec"]["limits"]}));
        let rules = WorkspaceRules::default();
        let full = Footprint { size: rules.max_bytes(), files: rules.max_entries() };
        let resolved = planned(&json!({}), &policy, full.size, full.files).unwrap().limits;
        assert!(resolved.scratch_bytes >= full.scratch() + 256 * MIB, "{resolved:?}");
        assert!(resolved.memory_bytes >= full.memory() + 512 * MIB, "{resolved:?}");
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn a_run_without_limits_is_refused_exactly_when_the_push_said_so(
            size in 0..3000 * MIB,
            files in 0..100_000_u64,
            scratch in 1..2000_u64,
            memory in 32..2000_u64,
            more in 0..3000_u64,
        ) {
            let limits = |more: u64| json!({"scratchSize": format!("{}Mi", scratch + more), "memory": format!("{}Mi", memory + more)});
            let policy: SandboxPolicy = policy(&json!({"limits": {"default": limits(0), "max": limits(more)}}));
            let refusal = planned(&json!({}), &policy, size, files).err().map(|denial| denial.to_string());
            prop_assert_eq!(refusal, workspace_note(&policy.spec, size, files));
        }
    }
}
