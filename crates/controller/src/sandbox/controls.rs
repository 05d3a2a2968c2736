//! Turns what the supervisor found inside a pod into the controls that hold, or the one that does not.

use sandboxrun_api::Control;
use sandboxrun_api::plan::PodTemplate;
use sandboxrun_protocol::Facts;

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error(
        "RuntimeClass {0:?} gave the pod no kernel of its own: its boot id does not differ from the node's; point the \
         class's handler at Kata or gVisor"
    )]
    SharedKernel(String),
    #[error("the pod has no user namespace; a shared kernel needs Linux 6.3 and containerd 2.0 or CRI-O 1.25")]
    NoUserNamespace,
    #[error("the pod holds credentials at {}; remove them from the image", .0.join(", "))]
    CredentialsInImage(Vec<String>),
    /// The admitted pod has no volume but the controller's, so whatever is mounted there is the container runtime's doing.
    #[error(
        "the node's container runtime mounts credentials at {}, as CRI-O does with a subscription on OpenShift and RHEL; \
         turn that off on the sandbox nodes, for CRI-O with an empty /etc/containers/mounts.conf",
        .0.join(", ")
    )]
    CredentialsMounted(Vec<String>),
    #[error("{0}, against its security context; check the node's container runtime")]
    SecurityContext(&'static str),
    #[error("the seccomp allow-list does not hold; the pod's kernel needs seccomp filters")]
    Seccomp,
    #[error("the image has a link in place of {}, or of a folder above; make that a folder", .0.join(", "))]
    LinkedFolders(Vec<String>),
    #[error(
        "the image has a VOLUME at {}, or a link from scratch to there, so the code could write without a limit; build it \
         without",
        .0.join(", ")
    )]
    OtherMounts(Vec<String>),
    #[error("the pod has user or group 0; take user 65532 out of the group root in the image's /etc/group")]
    RootGroupInImage,
}

impl ControlError {
    pub fn is_in_image(&self) -> bool {
        matches!(
            self,
            Self::CredentialsInImage(_) | Self::LinkedFolders(_) | Self::OtherMounts(_) | Self::RootGroupInImage
        )
    }
}

/// `node_boot_id` is needed only for a template with a RuntimeClass.
pub fn check_controls(facts: &Facts, template: &PodTemplate, node_boot_id: &str) -> Result<Vec<Control>, ControlError> {
    // Whoever writes a policy is trusted with its images, but a run's own image is hostile.
    if template.is_own_image && !facts.linked_folders.is_empty() {
        return Err(ControlError::LinkedFolders(facts.linked_folders.clone()));
    }
    if template.is_own_image && !facts.other_mounts.is_empty() {
        return Err(ControlError::OtherMounts(facts.other_mounts.clone()));
    }
    if template.is_own_image && !facts.non_root {
        return Err(ControlError::RootGroupInImage);
    }
    if !facts.credentials.is_empty() {
        return Err(if facts.mounted_credentials.is_empty() {
            ControlError::CredentialsInImage(facts.credentials.clone())
        } else {
            ControlError::CredentialsMounted(facts.mounted_credentials.clone())
        });
    }
    let mut controls = vec![Control::NoCredentials];

    let security_context = [
        (Control::NonRoot, facts.non_root, "the pod has user or group 0"),
        (Control::NoCapabilities, facts.no_capabilities, "the pod has capabilities"),
        (Control::NoNewPrivileges, facts.no_new_privileges, "the pod can gain privileges"),
        (Control::ReadOnlyRoot, facts.read_only_root, "the pod's root is writable"),
    ];
    for (control, holds, problem) in security_context {
        if !holds {
            return Err(ControlError::SecurityContext(problem));
        }
        controls.push(control);
    }

    if !facts.seccomp {
        return Err(ControlError::Seccomp);
    }
    controls.push(Control::Seccomp);
    controls.push(check_kernel(facts, template, node_boot_id)?);

    // A run can go ahead without the last two.
    if facts.landlock {
        controls.push(Control::Landlock);
    }
    // The kernel rounds a tmpfs up to whole pages, which may be of 64 KiB.
    let max_scratch_bytes = template.scratch_bytes.next_multiple_of(64 << 10);
    if facts.scratch_bytes.is_some_and(|bytes| bytes <= max_scratch_bytes) {
        controls.push(Control::ScratchSize);
    }
    Ok(controls)
}

fn check_kernel(facts: &Facts, template: &PodTemplate, node_boot_id: &str) -> Result<Control, ControlError> {
    let Some(class) = &template.isolation.runtime_class_name else {
        return if facts.user_namespace { Ok(Control::UserNamespace) } else { Err(ControlError::NoUserNamespace) };
    };

    let are_both_known = !facts.boot_id.is_empty() && !node_boot_id.is_empty();
    if are_both_known && facts.boot_id != node_boot_id {
        Ok(Control::SeparateKernel)
    } else {
        Err(ControlError::SharedKernel(class.clone()))
    }
}

#[cfg(test)]
mod tests {
    use sandboxrun_fixtures::{policy, run};
    use serde_json::json;

    use super::*;

    fn checked(shared: bool, change: impl Fn(&mut Facts)) -> Result<Vec<Control>, ControlError> {
        let rules = if shared { json!({"isolation": {"sharedKernel": true}}) } else { json!({}) };
        let template = sandboxrun_api::plan::plan(&run(&json!({})), &policy(&rules)).unwrap().template;
        let mut facts = Facts {
            boot_id: "guest".into(),
            non_root: true,
            no_capabilities: true,
            no_new_privileges: true,
            read_only_root: true,
            user_namespace: true,
            seccomp: true,
            landlock: true,
            scratch_bytes: Some(template.scratch_bytes),
            ..Facts::default()
        };
        change(&mut facts);
        check_controls(&facts, &template, "node")
    }

    #[test]
    fn any_required_control_that_is_missing_refuses_the_pod() {
        type Edit = fn(&mut Facts);
        let table: [(bool, Edit, &str); 9] = [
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
            assert!(checked(shared, |_| {}).is_ok());
            assert!(checked(shared, change).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }

    #[test]
    fn mounted_credentials_are_blamed_on_the_runtime_and_others_on_the_image() {
        let path = || vec!["/run/secrets".to_owned()];
        let mounted = checked(true, |facts| {
            facts.credentials = path();
            facts.mounted_credentials = path();
        })
        .unwrap_err()
        .to_string();
        assert!(mounted.contains("mounts.conf") && !mounted.contains("image"), "{mounted}");
        assert!(checked(true, |facts| facts.credentials = path()).unwrap_err().to_string().ends_with("from the image"));
    }

    #[test]
    fn landlock_and_the_scratch_size_may_be_missing_and_then_are_not_listed() {
        let all = checked(false, |_| {}).unwrap();
        let fewer = checked(false, |facts| {
            facts.landlock = false;
            facts.scratch_bytes = Some(u64::MAX);
        })
        .unwrap();
        assert_eq!(all, [fewer, vec![Control::Landlock, Control::ScratchSize]].concat());
    }
}
