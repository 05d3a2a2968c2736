//! Brings one run to a step of its life, and keeps it there for as long as a fault needs.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use sandboxrun_api::{Reason, labels};
use sandboxrun_e2e::{PODS, Task, TestNamespace, Undo, created, eventually, kubectl, merged};
use serde_json::{Value, json};

use super::executions::Executions;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Created,
    /// The pod exists, and is not proven yet.
    Starting,
    /// The pod is claimed, and the run is not bound to it.
    Claimed,
    /// The run is bound, and the code has not started.
    Bound,
    /// Half of the output is written.
    Running,
    /// The code has ended, and its workspace does not name the new snapshot.
    Stored,
    /// The code has ended, and the status does not say so.
    Exited,
    /// The status is final, and the pod may still exist.
    Finished,
}

/// The gaps between the controller's writes last milliseconds. This admission policy widens one by refusing the write
/// that the object's annotation `barred` names.
pub fn barrier() -> Undo {
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "barrier"}, "spec": spec});
    let rules = json!([{"apiGroups": ["sandboxrun.dev"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["sandboxruns/status", "sandboxworkspaces/status"]}]);
    let barred =
        "object.metadata.?annotations.?barred.orValue('') != (has(object.status.phase) ? object.status.phase : 'all')";
    let items = [
        object(
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": rules}, "validations": [{"expression": barred}]}),
        ),
        object("ValidatingAdmissionPolicyBinding", json!({"policyName": "barrier", "validationActions": ["Deny"]})),
    ];
    created(&json!({"apiVersion": "v1", "kind": "List", "items": items}))
}

/// A run that is alone in its policy, so that the policy's pods are its own or its volume's.
pub struct Stage<'a> {
    pub ns: &'a TestNamespace,
    pub executions: &'a Executions,
    pub policy: &'a str,
    pub name: &'a str,
    pub workspace: Option<&'a str>,
}

fn is_claimed(pod: &Pod) -> bool {
    pod.annotations().contains_key(labels::CLAIM)
}

impl Stage<'_> {
    /// Brings the run to that step. The caller passes the result to `release`.
    pub async fn reach(&self, step: Step) -> Option<Undo> {
        let Self { ns, executions, policy, name, workspace } = *self;
        self.until_no_run_has_a_pod().await;
        executions.paused.send_replace(name.to_owned());
        let mut spec = executions.spec(policy, name);
        if let Some(workspace) = workspace {
            let code = format!("echo $1 >copy; {}", spec["code"].as_str().unwrap());
            spec = merged(spec, &json!({"workspace": {"name": workspace}, "code": code}));
        }
        let run = json!({
            "apiVersion": "sandboxrun.dev/v1alpha1", "kind": "SandboxRun", "spec": spec,
            "metadata": {"name": name, "annotations": {"barred": "Running"}},
        });
        ns.runs.create(&kube::api::PostParams::default(), &serde_json::from_value(run).unwrap()).await.unwrap();

        if step >= Step::Starting {
            self.pod().await;
        }
        if step >= Step::Claimed {
            eventually("the pod is claimed", async || self.pod().await.annotations().get(labels::CLAIM).cloned()).await;
        }
        let held = if step == Step::Bound { Some(Task::of(&self.pod().await).await.freeze()) } else { None };
        if step >= Step::Bound {
            self.bar("Succeeded").await;
            ns.reaches(name, Reason::Running).await;
        }
        if step >= Step::Running {
            eventually("the code runs", async || executions.pods_that_ran(name).pop()).await;
        }
        if step == Step::Stored {
            self.bar_workspace("all");
        }
        if step >= Step::Stored {
            executions.paused.send_replace(String::new());
            let wrote = format!("-n {PODS} exec {} -- cat /work/out", self.pod().await.name_any());
            eventually("the code has ended", async || kubectl(&wrote, "").stdout.contains(name).then_some(())).await;
        }
        if step == Step::Finished {
            self.bar("").await;
            ns.finished(name).await;
        }
        held
    }

    pub async fn release(&self, held: Option<Undo>) {
        drop(held);
        self.bar_workspace("");
        self.bar("").await;
        self.executions.paused.send_replace(String::new());
    }

    pub async fn pod(&self) -> Pod {
        let claimed_or_any = async || self.ns.pods_of(self.policy).await.into_iter().max_by_key(is_claimed);
        eventually("the run has a pod", claimed_or_any).await
    }

    /// Waits until the workspace's volume has an agent that runs.
    pub async fn agent(&self) -> Pod {
        let is_live_agent = |pod: &Pod| {
            pod.labels().get(labels::ROLE).is_some_and(|role| role == labels::ROLE_VOLUME)
                && pod.metadata.deletion_timestamp.is_none()
                && pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running"))
        };
        eventually("the volume has an agent", async || {
            self.ns.pods_of(self.policy).await.into_iter().find(is_live_agent)
        })
        .await
    }

    /// A volume's agent and the pods that wait with it mounted may stay.
    pub async fn until_no_run_has_a_pod(&self) {
        let only_waits = |pod: &Pod| {
            let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
            !is_claimed(pod) && volumes.any(|it| it.persistent_volume_claim.is_some() || it.ephemeral.is_some())
        };
        eventually("no run has a pod", async || {
            self.ns.pods_of(self.policy).await.iter().all(only_waits).then_some(())
        })
        .await;
    }

    fn bar_workspace(&self, what: &str) {
        if let Some(name) = self.workspace {
            kubectl(&format!("-n {} annotate --overwrite sbw {name} barred={what}", self.ns.namespace), "").ok();
        }
    }

    async fn bar(&self, phase: &str) {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {"barred": phase}}}));
        eventually("the barrier is moved", async || {
            match self.ns.runs.patch(self.name, &PatchParams::default(), &patch).await {
                Err(kube::Error::Api(status)) if status.is_not_found() => Some(()),
                answer => answer.ok().map(drop),
            }
        })
        .await;
    }
}
