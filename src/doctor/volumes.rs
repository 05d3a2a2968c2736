//! Whether a policy's StorageClass suits workspaces, and whether a real volume of it passes the proof.

use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use sandboxrun_api::{RunSpec, SandboxPolicy, VolumeRules, WorkspaceRef, WorkspaceSpec};
use sandboxrun_client::{explain, new_name};

use super::trial::{self, TrialError, Trials};
use crate::checklist::Check;

/// If `doctor` is killed, its workspace is deleted after this long.
const PROBE_IDLE_SECONDS: u32 = 600;

fn rules(policy: &SandboxPolicy) -> Option<&VolumeRules> {
    policy.spec.workspaces.as_ref()?.volume.as_ref()
}

/// Gives `None` for a policy without volumes.
pub async fn class(kube_client: kube::Client, policy: &SandboxPolicy) -> Option<Check> {
    let name = format!("{}: StorageClass", policy.name_any());
    let wanted = &rules(policy)?.storage_class_name;

    let classes = Api::<StorageClass>::all(kube_client).list(&ListParams::default()).await;
    Some(match classes {
        Ok(classes) => judge(&name, wanted, &classes.items),
        Err(error) => Check::fail(&name, format!("not checked: {}", explain(error))),
    })
}

fn judge(name: &str, wanted: &str, classes: &[StorageClass]) -> Check {
    let Some(class) = classes.iter().find(|class| class.name_any() == wanted) else {
        let existing: Vec<_> = classes.iter().map(ResourceExt::name_any).collect();
        let remedy = format!("create it, or set workspaces.volume.storageClassName to one of {existing:?}");
        return Check::fail(name, format!("there is no StorageClass {wanted:?}; {remedy}"));
    };

    let mut findings = Vec::new();
    if let Some(policy) = class.reclaim_policy.as_ref().filter(|policy| *policy != "Delete") {
        findings.push(format!("{wanted} has reclaimPolicy: {policy}, so a workspace's files would outlive it"));
    }
    let binding = class.volume_binding_mode.as_deref().unwrap_or("Immediate");
    if binding != "WaitForFirstConsumer" {
        findings.push(format!(
            "{wanted} has volumeBindingMode: {binding}, so a volume may be made where no sandbox can run"
        ));
    }

    Check::of_findings(
        name,
        &findings,
        format!("{wanted}, from {}", class.provisioner),
        "a class cannot be edited, so make one with reclaimPolicy: Delete and volumeBindingMode: WaitForFirstConsumer",
    )
}

/// Makes a workspace, runs an empty program on its volume, and deletes it. Gives `None` for a policy without volumes.
pub async fn probe(trials: &Trials<'_>, policy: &SandboxPolicy) -> Option<Check> {
    let name = format!("{}: volume", policy.name_any());
    let class = &rules(policy)?.storage_class_name;
    let Some(runtime) = trial::runtimes_with_image(policy).next() else {
        return Some(Check::note(&name, "not tried: no runtime has an image of its own"));
    };

    let workspace = new_name("doctor");
    let spec = WorkspaceSpec {
        policy_name: Some(policy.name_any()),
        ttl_seconds_after_idle: Some(policy.spec.workspaces.as_ref()?.max_idle().min(PROBE_IDLE_SECONDS)),
        ..WorkspaceSpec::default()
    };
    if let Err(error) = trials.client.create_workspace(&workspace, spec).await {
        return Some(Check::fail(&name, format!("not tried, since no workspace could be made: {error:#}")));
    }

    let in_workspace = Some(WorkspaceRef { name: workspace.clone(), read_only: false });
    let tried = trials
        .run_spec(RunSpec { workspace: in_workspace, ..trial::empty_run(&policy.name_any(), &runtime.name) })
        .await;
    let deleted = trials.client.delete_workspace(&workspace).await;

    Some(match (tried, deleted) {
        (Err(error), _) => Check::fail(&name, format!("{error}; {}", remedy(&error, class))),
        (Ok(_), Err(error)) => Check::note(&name, format!("delete the SandboxWorkspace {workspace}: {error:#}")),
        (Ok(_), Ok(())) => Check::pass(&name, format!("a volume of {class} was proven bounded, empty and shared")),
    })
}

fn remedy(error: &TrialError, class: &str) -> String {
    match error {
        TrialError::Isolation(_) => format!(
            "{class} must give each claim an empty file system of the claim's size, such as ext4 on LVM or on a cloud \
             disk, and the RuntimeClass must share it with the node"
        ),
        _ => format!("see that the provisioner of {class} runs, and read the events of the sandbox pods' namespace"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::checklist::Verdict;

    #[test]
    fn a_class_passes_only_if_it_exists_deletes_its_volumes_and_waits_for_a_pod() {
        let late = "WaitForFirstConsumer";
        for (name, reclaim, binding, verdict, words) in [
            ("fast", json!("Delete"), json!(late), Verdict::Pass, "fast, from lvm"),
            ("fast", Value::Null, json!(late), Verdict::Pass, "fast, from lvm"),
            ("other", json!("Delete"), json!(late), Verdict::Fail, r#"one of ["other"]"#),
            ("fast", json!("Retain"), json!(late), Verdict::Fail, "has reclaimPolicy: Retain"),
            ("fast", json!("Delete"), Value::Null, Verdict::Fail, "has volumeBindingMode: Immediate"),
        ] {
            let class = json!({"metadata": {"name": name}, "provisioner": "lvm", "reclaimPolicy": reclaim, "volumeBindingMode": binding});
            let check = judge("", "fast", &[serde_json::from_value(class).unwrap()]);
            assert!(check.verdict == verdict && check.detail.contains(words), "{check:?}");
        }
    }
}
