//! Asks the API server for a pod, and checks what it made of the request.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::PostParams;
use serde_json::{Value, json};

use super::{NoPod, Order};
use crate::api::runtime_class;
use crate::controller::Cluster;
use crate::controller::pod::{Held, admitted, diagnose, manifest};

/// The pod, and the manifest that it was asked for with.
pub async fn create(cluster: &'static Cluster, order: &Order<'_>) -> Result<(Held, Value), NoPod> {
    let config = &cluster.config;
    let owners = Api::<ConfigMap>::namespaced(cluster.client.clone(), &config.sandbox_namespace);
    let owner =
        owners.get_metadata_opt(manifest::OWNER).await?.and_then(|owner| owner.metadata.uid).ok_or_else(|| {
            NoPod::start(format!(
                "the ConfigMap {}/{} is missing; upgrade the chart to restore it",
                config.sandbox_namespace,
                manifest::OWNER
            ))
        })?;
    let mut pod = Held::new(cluster, manifest::name(order.shape), None);
    // A run goes where the scheduler says, so that a faulty node is reported and not only passed over.
    let avoided = if order.for_run { Vec::new() } else { cluster.nodes.avoided() };
    let asked = manifest::manifest(&pod.name, order.shape, order.lifetime, &owner, &avoided, config);
    let request = serde_json::from_value(asked.clone()).expect("the manifest is a pod");
    cluster.lease.exit_unless_held();
    let created = cluster
        .pod_api
        .create(&PostParams::default(), &request)
        .await
        .map_err(|error| refusal(cluster, error, order))?;
    pod.uid.clone_from(&created.metadata.uid);
    admitted::compare(&asked, &json!(created)).map_err(NoPod::isolation)?;
    pod.update(created);
    Ok((pod, asked))
}

fn refusal(cluster: &Cluster, error: kube::Error, order: &Order<'_>) -> NoPod {
    let kube::Error::Api(status) = &error else { return error.into() };
    let said = &status.message;
    if let Some(at) = said.find("exceeded quota") {
        let said = &said[at..];
        if diagnose::above_whole_quota(said) {
            return NoPod::start(format!(
                "the pod is larger than the sandbox namespace's whole quota; lower the run's limits, or raise the chart's sandbox.quota ({said})"
            ));
        }
        return NoPod::Quota(said.to_owned());
    }
    if let Some(class) = &order.shape.isolation.runtime_class_name
        && said.contains("RuntimeClass")
        && said.contains("not found")
    {
        return NoPod::isolation(runtime_class::missing(
            class,
            cluster.world.borrow().runtime_classes.iter().filter(|other| *other != class),
        ));
    }
    // A new quota refuses all pods until its controller has counted once.
    if matches!(status.code, 400 | 403 | 422) && !said.contains("status unknown for quota") {
        return NoPod::start(format!("the API server refuses the pod; mend the policy, or what it names: {said}"));
    }
    error.into()
}
