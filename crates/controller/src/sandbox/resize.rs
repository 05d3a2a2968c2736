//! Raises a warm pod's CPU and memory in place. It is never lowered, so a slow kubelet cannot give a run more than its limits.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, ResourceRequirements};
use kube::Api;
use kube::api::{Patch, PatchParams};
use sandboxrun_api::Quantity;
use sandboxrun_api::plan::PodTemplate;
use serde_json::json;
use tokio::time::timeout;

use super::{Launcher, Sandbox, StartError, ended, manifest};

/// Limit: How long a warm pod may take to be resized, before its run starts a new one.
const RESIZE_TIMEOUT: Duration = Duration::from_secs(3);

/// Whether resizing makes a pod of the first template one of the second. Only a shared kernel is known to honour it.
pub fn can_resize(from: &PodTemplate, to: &PodTemplate) -> bool {
    from.isolation.runtime_class_name.is_none()
        && from.cpu_millis <= to.cpu_millis
        && from.memory_bytes <= to.memory_bytes
        // The kubelet makes scratch no larger than the memory that the pod starts with.
        && from.scratch_bytes <= from.memory_bytes
        && to.is_same_pod(&PodTemplate { cpu_millis: to.cpu_millis, memory_bytes: to.memory_bytes, ..from.clone() })
}

impl Launcher {
    /// Succeeds once the pod's status shows that the container has the new limits.
    pub async fn resize(&self, sandbox: &mut Sandbox, template: &PodTemplate) -> Result<(), StartError> {
        let resources = manifest::resources(template, &self.config);
        let patch = json!({"spec": {"containers": [{"name": manifest::CONTAINER, "resources": resources}]}});
        let api = Api::<Pod>::namespaced(self.client.clone(), &self.config.sandbox_namespace);
        let resized = api.patch_resize(&sandbox.pod.name, &PatchParams::default(), &Patch::Strategic(patch)).await?;
        sandbox.pod.update(resized);

        let has_them = |pod: &Pod| has_limits(pod, &resources);
        let mut changes = sandbox.pod.changes();
        let settled =
            changes.wait_for(|view| ended(view.as_deref()).is_some() || view.as_deref().is_some_and(has_them));
        if timeout(RESIZE_TIMEOUT, settled).await.is_err() || !sandbox.is_alive() {
            return Err(StartError::Lost(format!("node {} did not resize a warm pod", sandbox.node)));
        }

        // The claim compares the pod with this manifest, which must now have the new limits too.
        sandbox.asked.spec.get_or_insert_default().containers[0].resources = Some(resources);
        Ok(())
    }
}

fn has_limits(pod: &Pod, asked: &ResourceRequirements) -> bool {
    let amount =
        |resources: &ResourceRequirements, name: &str| Quantity::parse_millis(&resources.limits.as_ref()?.get(name)?.0);
    let reported =
        pod.status.as_ref().and_then(|status| status.container_statuses.as_ref()?.first()?.resources.as_ref());
    reported
        .is_some_and(|reported| ["cpu", "memory"].into_iter().all(|name| amount(reported, name) == amount(asked, name)))
}

#[cfg(test)]
mod tests {
    use sandboxrun_api::plan::plan;
    use sandboxrun_fixtures::{policy, run};

    use super::*;

    #[test]
    fn only_cpu_and_memory_are_raised_and_only_on_a_shared_kernel() {
        let template = |rules| PodTemplate {
            cpu_millis: 500,
            memory_bytes: 256 << 20,
            scratch_bytes: 64 << 20,
            ..plan(&run(&json!({})), &policy(&rules)).unwrap().template
        };
        let shared = template(json!({"isolation": {"sharedKernel": true}}));
        let separate = template(json!({}));
        let resizes = |from: &PodTemplate, change: fn(&mut PodTemplate)| {
            let mut to = from.clone();
            change(&mut to);
            can_resize(from, &to)
        };
        assert!(resizes(&shared, |to| to.memory_bytes += 1) && resizes(&shared, |to| to.cpu_millis += 1));
        assert!(!resizes(&shared, |to| to.memory_bytes -= 1) && !resizes(&shared, |to| to.cpu_millis -= 1));
        assert!(!resizes(&shared, |to| to.scratch_bytes += 1) && !resizes(&shared, |to| to.proxy = true));
        assert!(!resizes(&separate, |to| to.memory_bytes += 1));
        assert!(!resizes(&PodTemplate { scratch_bytes: 512 << 20, ..shared }, |to| to.memory_bytes *= 4));
    }
}
