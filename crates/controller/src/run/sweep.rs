//! Removes the sandbox pods that no task owns: an earlier leader's, and those whose deletion failed.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::Preconditions;
use kube::{Client, ResourceExt};
use sandboxrun_api::{Reason, labels};

use super::object::Run;
use crate::audit;
use crate::sandbox::{Claim, Pods};

pub struct Sweeper {
    pub pods: Arc<Pods>,
    pub client: Client,
}

impl Sweeper {
    pub async fn sweep(self) {
        let mut unguarded_before = HashSet::new();
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let unguarded = self.pods.unguarded(labels::ROLE_SANDBOX);
            // A pod must be found twice in a row, so that the watch has had time to show a deletion, and a run's task to take its pod.
            for pod in unguarded.iter().filter(|pod| unguarded_before.contains(&pod.metadata.uid)) {
                if let Err(error) = self.remove_if_orphan(pod).await {
                    tracing::warn!(pod = pod.name_any(), %error, "cannot tell whether a pod is an orphan");
                }
            }
            unguarded_before = unguarded.iter().map(|pod| pod.metadata.uid.clone()).collect();
        }
    }

    async fn remove_if_orphan(&self, pod: &Pod) -> kube::Result<()> {
        let claim = Claim::read(pod);
        if let Some(Claim { run: subject, plan, .. }) = &claim {
            match Run::read(&self.client, &subject.namespace, &subject.name, &subject.uid).await? {
                Some(run) if run.is_running_in(pod.metadata.uid.as_deref()) => return Ok(()),
                // A status that cannot be read may well name this pod, which then holds the only copy of the result.
                Some(run) if run.malformed.is_some() && run.is_bound() => return Ok(()),
                Some(_) => {}
                None => audit::end_unseen(subject, &plan.template.policy, Reason::Cancelled),
            }
        }
        // The resourceVersion spares a pod that another leader has claimed since the watch showed it.
        let unchanged = Preconditions { uid: pod.uid(), resource_version: pod.resource_version() };
        self.pods.delete(&pod.name_any(), unchanged, claim.is_some()).await;
        Ok(())
    }
}
