//! What to tell someone whose policy names a RuntimeClass that does not exist.

/// A message has room for about this many classes, which is more than the twenty or so that kata-deploy makes.
const MAX_LISTED: usize = 30;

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
    use super::*;

    #[test]
    fn the_classes_that_exist_are_listed_with_the_value_to_set() {
        let said = missing("kata", &["kata-qemu-runtime-rs".into(), "gvisor".into()]);
        assert!(said.ends_with(": gvisor, kata-qemu-runtime-rs") && said.contains("defaultPolicy.spec."), "{said}");
        assert!(missing("kata", &[]).contains("the cluster has none"));
        assert!(missing("kata", &(0..99).map(|n| format!("class-{n}")).collect::<Vec<_>>()).ends_with("29, and more"));
    }
}
