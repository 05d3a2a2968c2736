//! Whether a policy's RuntimeClass exists, and whether the policy's limits suit it.

use k8s_openapi::api::node::v1::RuntimeClass;
use kube::ResourceExt;
use sandboxrun_api::plan::ResolvedLimits;
use sandboxrun_api::{Quantity, SandboxPolicy, runtime_class};

use crate::checklist::Check;

/// A Kata guest's kernel and agent come out of the memory limit.
const KATA_LEAST_MIB: u64 = 256;
/// Kata's runtime-rs gives a guest this much beyond the memory limit, which comes out of the class's overhead.
const KATA_GUEST_EXTRA_MIB: u64 = 32;
/// QEMU itself takes this much of the overhead, according to kata-deploy.
const HYPERVISOR_MIB: u64 = 160;

pub fn of<'a>(policy: &SandboxPolicy, classes: &'a [RuntimeClass]) -> Option<&'a RuntimeClass> {
    let name = policy.spec.isolation.runtime_class_name.as_ref()?;
    classes.iter().find(|class| class.name_any() == *name)
}

pub fn checks(policy: &SandboxPolicy, classes: &[RuntimeClass]) -> Vec<Check> {
    let name = format!("{}: RuntimeClass", policy.name_any());
    let Some(wanted) = &policy.spec.isolation.runtime_class_name else {
        let why = "none, so code shares the node's kernel; set isolation.runtimeClassName to end that";
        return vec![Check::note(&name, why)];
    };
    let Some(class) = of(policy, classes) else {
        let existing = classes.iter().filter_map(|class| class.metadata.name.as_ref());
        return vec![Check::fail(&name, runtime_class::missing(wanted, existing))];
    };

    let handler = &class.handler;
    if handler == "runc" || handler == "crun" {
        let remedy = "install Kata or gVisor on the nodes, and name its class in isolation.runtimeClassName";
        return vec![Check::fail(&name, format!("{wanted} uses {handler}, which has no kernel; {remedy}"))];
    }

    let mut checks = vec![Check::pass(&name, format!("{wanted}, with the handler {handler}"))];
    let overhead = class.overhead.iter().flat_map(|overhead| &overhead.pod_fixed).find_map(|fixed| fixed.get("memory"));
    let overhead_mib = overhead.and_then(|memory| memory.0.parse::<Quantity>().ok()).map(|memory| memory.units() >> 20);
    // A class with a memory overhead is taken for a virtual machine, whatever its name.
    if overhead_mib.is_some() || wanted.contains("kata") || handler.contains("kata") {
        checks.extend([least_memory(policy), scratch_room(policy, overhead_mib.unwrap_or(0))]);
    }
    checks
}

fn least_memory(policy: &SandboxPolicy) -> Check {
    let name = format!("{}: least memory", policy.name_any());
    match policy.spec.limits.min.memory.as_ref().filter(|least| least.units() >> 20 >= KATA_LEAST_MIB) {
        Some(least) => Check::pass(&name, least.to_string()),
        None => Check::note(
            &name,
            format!(
                "a run may ask for too little memory for a Kata guest to boot; set limits.min.memory to {KATA_LEAST_MIB}Mi"
            ),
        ),
    }
}

fn scratch_room(policy: &SandboxPolicy, overhead_mib: u64) -> Check {
    let name = format!("{}: room for scratch", policy.name_any());
    let scratch_mib = ResolvedLimits::highest(&policy.spec.limits).scratch_bytes.div_ceil(1 << 20);
    let taken_mib = KATA_GUEST_EXTRA_MIB + HYPERVISOR_MIB;
    let room_mib = overhead_mib.saturating_sub(taken_mib);
    if scratch_mib <= room_mib {
        return Check::pass(&name, format!("{scratch_mib}Mi fits in the overhead of {overhead_mib}Mi"));
    }

    Check::note(
        &name,
        format!(
            "under Kata, scratch counts against the class's overhead, and its {overhead_mib}Mi leaves about {room_mib}Mi \
             for a scratch of up to {scratch_mib}Mi, so a run that fills both memory and scratch is killed; lower \
             limits.max.scratchSize, or raise the overhead by {}Mi",
            scratch_mib + taken_mib - overhead_mib
        ),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::checklist::Verdict::{Note, Pass};

    #[test]
    fn katas_limits_are_noted_until_they_are_as_the_notes_say() {
        let checked = |overhead: &str, limits| {
            let class =
                json!({"metadata": {"name": "kata"}, "handler": "vm", "overhead": {"podFixed": {"memory": overhead}}});
            checks(&sandboxrun_fixtures::policy(&json!({"limits": limits})), &[serde_json::from_value(class).unwrap()])
        };
        let verdicts = |checks: &[Check]| checks.iter().map(|check| check.verdict).collect::<Vec<_>>();
        let usual = checked("320Mi", json!({"max": {"scratchSize": "1Gi"}}));
        assert_eq!(verdicts(&usual), [Pass, Note, Note]);
        assert!(usual[2].detail.ends_with("by 896Mi"), "{usual:?}");
        let mended = checked("1216Mi", json!({"min": {"memory": "256Mi"}, "max": {"scratchSize": "1Gi"}}));
        assert_eq!(verdicts(&mended), [Pass; 3]);
    }
}
