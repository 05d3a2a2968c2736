//! What kind of sandbox a RuntimeClass makes, and what to tell someone whose policy names one that does not exist.

use k8s_openapi::api::node::v1::RuntimeClass;
use kube::ResourceExt;

use crate::Quantity;

/// A message has room for about this many classes, which is more than the twenty or so that kata-deploy makes.
const MAX_LISTED: usize = 30;

/// Nothing in a class says so. Any class but gVisor's counts if it is named after Kata or has a memory overhead.
pub fn is_virtual_machine(class: &RuntimeClass) -> bool {
    let handler = &class.handler;
    if handler.contains("runsc") || handler.contains("gvisor") {
        return false;
    }
    handler.contains("kata") || class.name_any().contains("kata") || memory_overhead(class).is_some()
}

pub fn memory_overhead(class: &RuntimeClass) -> Option<Quantity> {
    class.overhead.as_ref()?.pod_fixed.as_ref()?.get("memory")?.0.parse().ok()
}

/// The message lists the classes that exist. It recommends none, because they differ in what they isolate.
pub fn missing<'a>(class: &str, existing: impl IntoIterator<Item = &'a String>) -> String {
    let mut names: Vec<&str> = existing.into_iter().map(String::as_str).collect();
    names.sort_unstable_by_key(|name| (name.len(), *name));
    if names.len() > MAX_LISTED {
        names.splice(MAX_LISTED.., ["and more"]);
    }

    let field = "the policy's isolation.runtimeClassName (in the chart, defaultPolicy.spec.isolation.runtimeClassName)";
    let remedy = if names.is_empty() {
        format!("the cluster has none, so install Kata or gVisor, and name its class in {field}")
    } else {
        format!("set {field} to a Kata or gVisor class among those that do: {}", names.join(", "))
    };
    format!("the RuntimeClass {class:?} does not exist, and there is no fallback; {remedy}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_class_is_a_virtual_machine_by_its_names_or_its_overhead_unless_it_is_gvisor() {
        let table = [
            ("kata-qemu-runtime-rs", "kata-qemu-runtime-rs", Some("320Mi"), true),
            ("kata-vm-isolation", "vm", None, true),
            ("strong", "kata", None, true),
            ("strong", "firecracker", Some("130Mi"), true),
            ("gvisor", "gvisor", None, false),
            ("kata", "runsc", Some("320Mi"), false),
            ("other", "other", None, false),
        ];
        for (name, handler, memory, expected) in table {
            let overhead = memory.map(|memory| json!({"podFixed": {"memory": memory}}));
            let class = json!({"metadata": {"name": name}, "handler": handler, "overhead": overhead});
            assert_eq!(is_virtual_machine(&serde_json::from_value(class).unwrap()), expected, "{name}, {handler}");
        }
    }

    #[test]
    fn the_classes_that_exist_are_listed_with_the_value_to_set() {
        let said = missing("kata", &["kata-qemu-runtime-rs".into(), "gvisor".into()]);
        assert!(said.ends_with(": gvisor, kata-qemu-runtime-rs") && said.contains("defaultPolicy.spec."), "{said}");
        assert!(missing("kata", &[]).contains("the cluster has none"));
        assert!(missing("kata", &(0..99).map(|n| format!("class-{n}")).collect::<Vec<_>>()).ends_with("29, and more"));
    }
}
