//! Whether a policy's RuntimeClass exists, and whether the policy's limits suit it.

use k8s_openapi::api::node::v1::RuntimeClass;
use kube::ResourceExt;
use sandboxrun_api::{SandboxPolicy, runtime_class};

use crate::checklist::Check;

/// kata-deploy gives no hypervisor a smaller overhead than this.
const LEAST_OVERHEAD_MIB: u64 = 120;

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
    if runtime_class::is_virtual_machine(class) {
        checks.push(overhead(policy, class));
    }
    checks
}

/// The controller makes room in each pod for the guest and for scratch. Only the class can know the hypervisor's size.
fn overhead(policy: &SandboxPolicy, class: &RuntimeClass) -> Check {
    let name = format!("{}: overhead", policy.name_any());
    let overhead_mib = runtime_class::memory_overhead(class).map_or(0, |memory| memory.units() >> 20);
    if overhead_mib >= LEAST_OVERHEAD_MIB {
        return Check::pass(&name, format!("{overhead_mib}Mi for the hypervisor"));
    }

    Check::note(
        &name,
        format!(
            "the class has {overhead_mib}Mi for the hypervisor, so the node may kill a run that fills both memory and \
             scratch; set its overhead.podFixed.memory, which kata-deploy makes 320Mi for QEMU"
        ),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::checklist::Verdict::{Note, Pass};

    #[test]
    fn a_virtual_machine_is_noted_only_if_its_class_has_no_room_for_the_hypervisor() {
        let verdicts = |handler: &str, overhead| {
            let class = json!({"metadata": {"name": "kata"}, "handler": handler, "overhead": {"podFixed": overhead}});
            let checks = checks(&sandboxrun_fixtures::policy(&json!({})), &[serde_json::from_value(class).unwrap()]);
            checks.iter().map(|check| check.verdict).collect::<Vec<_>>()
        };
        assert_eq!(verdicts("vm", json!({"memory": "320Mi"})), [Pass, Pass]);
        assert_eq!(verdicts("vm", json!({})), [Pass, Note]);
        assert_eq!(verdicts("runsc", json!({})), [Pass]);
    }
}
