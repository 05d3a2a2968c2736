//! Asks the API server for a pod, and checks what it made of the request.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::Api;
use kube::api::PostParams;
use sandboxrun_api::runtime_class;
use tokio::time::Instant;

use crate::sandbox::manifest::Placement;
use crate::sandbox::{Launcher, PodGuard, PodRequest, Purpose, QuotaRefusal, StartError, admitted, manifest};

/// A pod whose owner has gone meanwhile is deleted by Kubernetes, like all the others.
const OWNER_TRUSTED_FOR: Duration = Duration::from_secs(2);

impl Launcher {
    /// Returns the new pod, and the manifest that was sent for it.
    pub(super) async fn create(&self, request: &PodRequest<'_>) -> Result<(PodGuard, Pod), StartError> {
        let namespace = &self.config.sandbox_namespace;
        let owner = self.owner_uid().await?;
        let mut pod = self.pods.guard(manifest::name(request.template, request.new_volume.is_some()), None);

        // A run goes where the scheduler says, so that a faulty node is reported and not only passed over.
        let avoided = if request.purpose == Purpose::Run { Vec::new() } else { self.nodes.avoided() };
        let placement = Placement {
            is_virtual_machine: self.is_virtual_machine(request.template),
            avoided: &avoided,
            new_volume: request.new_volume,
        };
        let asked = manifest::manifest(&pod.name, request.template, request.lifetime, &owner, &placement, &self.config);

        let created = Api::namespaced(self.client.clone(), namespace).create(&PostParams::default(), &asked).await;
        let created = created.map_err(|error| self.refusal(error, request))?;

        // The guard gets the UID before the comparison, so that it deletes a pod that fails it.
        pod.uid.clone_from(&created.metadata.uid);
        admitted::compare(&asked, &created).map_err(StartError::isolation_failed)?;
        pod.update(created);
        Ok((pod, asked))
    }

    async fn owner_uid(&self) -> Result<String, StartError> {
        if let Some((uid, _)) = self.owner.lock().clone().filter(|(_, read_at)| read_at.elapsed() < OWNER_TRUSTED_FOR) {
            return Ok(uid);
        }
        let namespace = &self.config.sandbox_namespace;
        let owner =
            Api::<ConfigMap>::namespaced(self.client.clone(), namespace).get_metadata_opt(manifest::OWNER).await?;
        let uid = owner.and_then(|owner| owner.metadata.uid).ok_or_else(|| {
            StartError::start_failed(format!(
                "the ConfigMap {namespace}/{} is missing; upgrade the chart to restore it",
                manifest::OWNER
            ))
        })?;
        *self.owner.lock() = Some((uid.clone(), Instant::now()));
        Ok(uid)
    }

    fn refusal(&self, error: kube::Error, request: &PodRequest<'_>) -> StartError {
        let kube::Error::Api(status) = &error else { return error.into() };
        let message = &status.message;

        if let Some(quota) = QuotaRefusal::parse(message) {
            if quota.is_above_whole_quota() {
                return StartError::start_failed(format!(
                    "the pod is larger than the sandbox namespace's whole quota; lower the run's limits, or raise the \
                     chart's sandbox.quota ({quota})"
                ));
            }
            return StartError::Quota(quota);
        }

        if let Some(class) = &request.template.isolation.runtime_class_name
            && message.contains("RuntimeClass")
            && message.contains("not found")
        {
            let state = self.state.current();
            let others = state.runtime_classes.keys().filter(|other| *other != class);
            return StartError::isolation_failed(runtime_class::missing(class, others));
        }

        // A new quota refuses all pods until its controller has counted once, and a restarted API server until it has
        // read the roles.
        let may_pass = message.contains("status unknown for quota") || message.contains("cannot create resource");
        if matches!(status.code, 400 | 403 | 422) && !may_pass {
            return StartError::start_failed(format!(
                "the API server refuses the pod; mend the policy, or what it names: {message}"
            ));
        }
        error.into()
    }
}
