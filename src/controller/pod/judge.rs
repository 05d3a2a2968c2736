//! Turns what the supervisor found inside a pod into the controls that hold, or the one that does not.

use sandboxrun_protocol::Facts;

use crate::api::Control;
use crate::plan::Shape;

/// `node_boot_id` is needed only for a shape with a RuntimeClass.
pub fn judge(facts: &Facts, shape: &Shape, node_boot_id: &str) -> Result<Vec<Control>, String> {
    let kernel = match &shape.isolation.runtime_class_name {
        Some(class) => (
            Control::SeparateKernel,
            !facts.boot_id.is_empty() && !node_boot_id.is_empty() && facts.boot_id != node_boot_id,
            format!(
                "RuntimeClass {class:?} gave the pod no kernel of its own: its boot id does not differ from the node's; \
                 point the class's handler at Kata or gVisor"
            ),
        ),
        None => (
            Control::UserNamespace,
            facts.user_namespace,
            "the pod has no user namespace; a shared kernel needs Linux 6.3 and containerd 2.0 or CRI-O 1.25"
                .to_owned(),
        ),
    };
    let ignored = |what: &str| format!("{what}, against its security context; check the node's container runtime");
    let required = [
        (Control::NoCredentials, facts.credentials.is_empty(), credentials(facts)),
        (Control::NonRoot, facts.non_root, ignored("the pod has user or group 0")),
        (Control::NoCapabilities, facts.no_capabilities, ignored("the pod has capabilities")),
        (Control::NoNewPrivileges, facts.no_new_privileges, ignored("the pod can gain privileges")),
        (Control::ReadOnlyRoot, facts.read_only_root, ignored("the pod's root is writable")),
        (
            Control::Seccomp,
            facts.seccomp,
            "the seccomp allow-list does not hold; the pod's kernel needs seccomp filters".to_owned(),
        ),
        kernel,
    ];
    let mut controls = Vec::new();
    for (control, holds, cause) in required {
        if !holds {
            return Err(std::iter::once(&cause).chain(&facts.problems).cloned().collect::<Vec<_>>().join("; "));
        }
        controls.push(control);
    }
    controls.extend(facts.landlock.then_some(Control::Landlock));
    // The kernel rounds a tmpfs up to whole pages, which may be of 64 KiB.
    let bounded = facts.scratch_bytes.is_some_and(|bytes| bytes <= shape.scratch_bytes.next_multiple_of(64 << 10));
    controls.extend(bounded.then_some(Control::ScratchSize));
    Ok(controls)
}

/// The admitted pod has no volume but the controller's, so whatever is mounted there is the container runtime's doing.
fn credentials(facts: &Facts) -> String {
    if facts.mounted_credentials.is_empty() {
        return format!("the pod holds credentials at {}; remove them from the image", facts.credentials.join(", "));
    }
    format!(
        "the node's container runtime mounts credentials at {}, as CRI-O does with a subscription on OpenShift and RHEL; \
         turn that off on the sandbox nodes, for CRI-O with an empty /etc/containers/mounts.conf",
        facts.mounted_credentials.join(", ")
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::tests::{policy, run};

    fn judged(shared: bool, change: impl Fn(&mut Facts)) -> Result<Vec<Control>, String> {
        let rules = if shared { json!({"isolation": {"sharedKernel": true}}) } else { json!({}) };
        let shape = crate::plan::plan(&run(&json!({})), &policy(&rules)).unwrap().shape;
        let mut facts = Facts {
            boot_id: "guest".into(),
            non_root: true,
            no_capabilities: true,
            no_new_privileges: true,
            read_only_root: true,
            user_namespace: true,
            seccomp: true,
            landlock: true,
            scratch_bytes: Some(shape.scratch_bytes),
            ..Facts::default()
        };
        change(&mut facts);
        judge(&facts, &shape, "node")
    }

    #[test]
    fn any_required_control_that_is_missing_refuses_the_pod() {
        type Change = fn(&mut Facts);
        let table: [(bool, Change, &str); 9] = [
            (false, |facts| facts.boot_id = "node".into(), "no kernel of its own"),
            (false, |facts| facts.boot_id.clear(), "no kernel of its own"),
            (true, |facts| facts.user_namespace = false, "no user namespace"),
            (true, |facts| facts.credentials.push("/token".into()), "credentials at /token"),
            (true, |facts| facts.non_root = false, "user or group 0"),
            (true, |facts| facts.no_capabilities = false, "has capabilities"),
            (true, |facts| facts.no_new_privileges = false, "gain privileges"),
            (true, |facts| facts.read_only_root = false, "root is writable"),
            (true, |facts| facts.seccomp = false, "seccomp"),
        ];
        for (shared, change, cause) in table {
            assert!(judged(shared, |_| {}).is_ok());
            assert!(judged(shared, change).unwrap_err().contains(cause), "{cause}");
        }
    }

    #[test]
    fn mounted_credentials_are_blamed_on_the_runtime_and_others_on_the_image() {
        let path = || vec!["/run/secrets".to_owned()];
        let mounted =
            judged(true, |facts| (facts.credentials, facts.mounted_credentials) = (path(), path())).unwrap_err();
        assert!(mounted.contains("mounts.conf") && !mounted.contains("image"), "{mounted}");
        assert!(judged(true, |facts| facts.credentials = path()).unwrap_err().ends_with("from the image"));
    }

    #[test]
    fn landlock_and_the_scratch_size_may_be_missing_and_then_are_not_listed() {
        let all = judged(false, |_| {}).unwrap();
        let fewer = judged(false, |facts| (facts.landlock, facts.scratch_bytes) = (false, Some(u64::MAX))).unwrap();
        assert_eq!(all, [fewer, vec![Control::Landlock, Control::ScratchSize]].concat());
    }
}
