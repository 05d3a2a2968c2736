//! Reads from a pod why it is not running and whether waiting can help.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};

#[derive(Debug, PartialEq)]
pub enum PodEnd {
    OutOfMemory,
    /// The pod was deleted, was evicted or passed its deadline, so another may do better.
    Removed(String),
    /// One of its containers exited.
    Exited(String),
}

/// `None` stands for a pod that is gone. No container's termination message is quoted, because the code might have
/// written it.
pub fn ended(pod: Option<&Pod>) -> Option<PodEnd> {
    let Some(pod) = pod else { return Some(PodEnd::Removed("was deleted".into())) };
    let exits =
        || containers(pod).filter_map(|container| Some((container, container.state.as_ref()?.terminated.as_ref()?)));
    if exits().any(|(_, exit)| exit.reason.as_deref() == Some("OOMKilled")) {
        return Some(PodEnd::OutOfMemory);
    }
    if pod.metadata.deletion_timestamp.is_some() {
        return Some(PodEnd::Removed("was deleted".into()));
    }
    if let Some(status) = &pod.status
        && status.phase.as_deref() == Some("Failed")
        && let Some(reason) = &status.reason
    {
        let detail = status.message.as_deref().unwrap_or_default();
        return Some(PodEnd::Removed(format!("was ended by its node ({reason}: {detail})")));
    }

    let (container, exit) =
        exits().find(|(container, exit)| container.name == super::manifest::CONTAINER || exit.exit_code != 0)?;
    let reason = exit.reason.as_deref().unwrap_or("Error");
    // With StartError nothing ran, so the message is the container runtime's.
    let detail = match &exit.message {
        Some(message) if reason == "StartError" => format!(": {message}"),
        _ => String::new(),
    };
    Some(PodEnd::Exited(format!(
        "lost its container {:?} ({reason}, status {}{detail})",
        container.name, exit.exit_code
    )))
}

#[derive(Debug, PartialEq)]
pub enum Obstacle {
    /// An autoscaler, or another pod's end, may make room.
    Unschedulable(String, Shortage),
    /// The registry may come back.
    Pull(String),
    /// The kubelet cannot make the container. One that has just restarted says so too.
    ContainerConfig(String),
    /// Waiting cannot help.
    Permanent(String),
}

/// What the scheduler found too little of, on some node that could otherwise take the pod.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shortage {
    pub cpu: bool,
    pub memory: bool,
    pub pods: bool,
}

pub fn obstacle(pod: &Pod) -> Option<Obstacle> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    if let Some(condition) = conditions.find(|condition| condition.reason.as_deref() == Some("Unschedulable")) {
        let said = condition.message.as_deref().unwrap_or_default();
        let [cpu, memory, pods] =
            ["Insufficient cpu", "Insufficient memory", "Too many pods"].map(|words| said.contains(words));
        let problem = if cpu || memory || pods { "no node fits the pod" } else { "no node can take the pod" };
        let why = format!("{problem}: {said} Add a node, lower the run's limits, or mend the policy's scheduling");
        return Some(Obstacle::Unschedulable(why, Shortage { cpu, memory, pods }));
    }
    containers(pod).find_map(container_obstacle)
}

fn container_obstacle(container: &ContainerStatus) -> Option<Obstacle> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    let detail = waiting.message.as_deref().unwrap_or_default();
    let cannot_pull = format!(
        "the image {:?} cannot be pulled; check its name in the policy and the chart's imagePullSecrets ({detail})",
        container.image
    );

    // The kubelet passes a registry's answer on only as words.
    let refusals = ["not found", "manifest unknown", "denied", "unauthorized", "forbidden"];
    let is_refused = refusals.iter().any(|words| detail.to_lowercase().contains(words));

    match waiting.reason.as_deref()? {
        "InvalidImageName" | "ErrImageNeverPull" => Some(Obstacle::Permanent(cannot_pull)),
        "ErrImagePull" | "ImagePullBackOff" if is_refused => Some(Obstacle::Permanent(cannot_pull)),
        "ErrImagePull" | "ImagePullBackOff" => Some(Obstacle::Pull(cannot_pull)),
        "CreateContainerConfigError" => Some(Obstacle::ContainerConfig(format!(
            "the container cannot be made; check the runtime's image ({detail})"
        ))),
        _ => None,
    }
}

/// The digest of the sandbox container's image, which the status has once the container runs.
pub fn image_id(pod: &Pod) -> Option<&str> {
    let container = containers(pod).find(|container| container.name == super::manifest::CONTAINER)?;
    Some(container.image_id.as_str()).filter(|id| !id.is_empty())
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| status.init_container_statuses.iter().chain(&status.container_statuses))
        .flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(state: &Value) -> Pod {
        let container =
            json!({"name": "sandbox", "image": "i", "imageID": "", "ready": false, "restartCount": 0, "state": state});
        serde_json::from_value(json!({"metadata": {}, "status": {"containerStatuses": [container]}})).unwrap()
    }

    #[test]
    fn only_the_reason_oom_killed_means_out_of_memory() {
        let end = |reason| {
            ended(Some(&pod(&json!({"terminated": {"exitCode": 137, "reason": reason, "message": "forged"}}))))
        };
        assert_eq!(end("OOMKilled"), Some(PodEnd::OutOfMemory));
        assert_eq!(end("Error"), Some(PodEnd::Exited("lost its container \"sandbox\" (Error, status 137)".into())));
        assert_eq!(ended(Some(&pod(&json!({"running": {}})))), None);
    }

    #[test]
    fn a_registry_that_says_no_is_permanent_and_one_that_is_down_is_not() {
        let pulling = |message| obstacle(&pod(&json!({"waiting": {"reason": "ErrImagePull", "message": message}})));
        assert!(matches!(pulling("python:9: not found"), Some(Obstacle::Permanent(_))));
        assert!(matches!(pulling("i/o timeout"), Some(Obstacle::Pull(_))));
    }

    #[test]
    fn a_container_that_cannot_be_made_is_worth_another_pod() {
        let waiting = json!({"reason": "CreateContainerConfigError", "message": "services have not yet been read"});
        assert!(matches!(obstacle(&pod(&json!({"waiting": waiting}))), Some(Obstacle::ContainerConfig(_))));
    }
}
