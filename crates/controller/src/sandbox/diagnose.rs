//! Reads from a pod why it is not running and whether waiting can help.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use sandboxrun_api::{CauseCode, text};

/// Limit: The bytes of a kubelet's or a container runtime's words that a message quotes.
const MAX_QUOTED: usize = 1024;
/// Kata reports this status for a container whose virtual machine has gone.
const MACHINE_LOST: i32 = 255;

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
        let detail = quote(status.message.as_deref().unwrap_or_default());
        return Some(PodEnd::Removed(format!("was ended by its node ({reason}: {detail})")));
    }

    let (container, exit) =
        exits().find(|(container, exit)| container.name == super::manifest::CONTAINER || exit.exit_code != 0)?;
    let reason = exit.reason.as_deref().unwrap_or("Error");
    // With StartError nothing ran, so the message is the container runtime's.
    let detail = match &exit.message {
        Some(message) if reason == "StartError" => format!(": {}", quote(message)),
        _ if exit.exit_code == MACHINE_LOST && has_runtime_class(pod) => {
            ", as when a node kills a virtual machine for its memory; if the node's log says so, raise the \
             RuntimeClass's overhead"
                .into()
        }
        _ => String::new(),
    };
    Some(PodEnd::Exited(format!(
        "lost its container {:?} ({reason}, status {}{detail})",
        container.name, exit.exit_code
    )))
}

fn has_runtime_class(pod: &Pod) -> bool {
    pod.spec.as_ref().is_some_and(|spec| spec.runtime_class_name.is_some())
}

/// Shortens what a node said, so that our advice fits beside it. Kata's errors end in backtraces, which are left out.
pub fn quote(said: &str) -> String {
    let cause = said.split("Stack backtrace:").next().unwrap_or_default();
    // An error that has passed through the guest's agent has its line ends escaped.
    let cause = cause.replace("\\n", " ");
    let words: Vec<&str> = cause.split_whitespace().collect();
    text::excerpt(&words.join(" "), MAX_QUOTED)
}

#[derive(Debug, PartialEq)]
pub enum Obstacle {
    /// An autoscaler, or another pod's end, may make room.
    Unschedulable(String, Shortage),
    /// The registry may come back.
    Pull(String),
    /// The kubelet cannot make the container. One that has just restarted says so too.
    ContainerConfig(String),
    /// The image cannot be had, and waiting cannot help.
    Image(String, CauseCode),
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
        let said = said.trim_end_matches('.');
        let why = format!("{problem}: {said}. Add a node, lower the run's limits, or mend the policy's scheduling");
        return Some(Obstacle::Unschedulable(why, Shortage { cpu, memory, pods }));
    }
    containers(pod).find_map(container_obstacle)
}

fn container_obstacle(container: &ContainerStatus) -> Option<Obstacle> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    let said = waiting.message.as_deref().unwrap_or_default();
    let detail = quote(said);
    let cannot_pull = |why: &str| format!("the image {:?} cannot be pulled, {why} ({detail})", container.image);
    let missing = || {
        let why = cannot_pull("because it is not found; check its name, and its tag or digest");
        Obstacle::Image(why, CauseCode::ImageNotFound)
    };

    // The kubelet passes a registry's answer on only as words. They quote the image, whose name could hold any word.
    let said: Vec<_> = said.split_whitespace().filter(|word| !word.contains('/')).collect();
    let said = said.join(" ").to_lowercase();
    let says = |any: &[&str]| any.iter().any(|words| said.contains(words));

    match waiting.reason.as_deref()? {
        "InvalidImageName" | "ErrImageNeverPull" => Some(missing()),
        "ErrImagePull" | "ImagePullBackOff" => Some(if says(&["no match for platform", "for architecture"]) {
            let why = cannot_pull("because it is for another architecture than the node's; build it for that");
            Obstacle::Image(why, CauseCode::ImageArchitecture)
        } else if says(&["denied", "unauthorized", "forbidden", "authorization failed"]) {
            let why = cannot_pull("because it is private; add a Secret for it to the chart's image.pullSecrets");
            Obstacle::Image(why, CauseCode::ImagePrivate)
        } else if says(&["not found", "manifest unknown"]) {
            missing()
        } else {
            Obstacle::Pull(cannot_pull(
                "because its registry fails or does not answer; check its name and the registry",
            ))
        }),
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

/// Whether the kubelet has seen the sandbox container exit, so that none of its processes is left.
pub fn has_stopped(pod: &Pod) -> bool {
    let sandbox = containers(pod).find(|container| container.name == super::manifest::CONTAINER);
    let exit = sandbox.and_then(|container| container.state.as_ref()?.terminated.as_ref());
    // The kubelet makes this one up for a container that it cannot find.
    exit.is_some_and(|exit| exit.reason.as_deref() != Some("ContainerStatusUnknown"))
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
    fn a_runtimes_error_keeps_its_cause_and_leaves_room_for_advice() {
        let how = |message: String| {
            let exit = json!({"terminated": {"exitCode": 128, "reason": "StartError", "message": message}});
            let Some(PodEnd::Exited(how)) = ended(Some(&pod(&exit))) else { panic!("the pod has not exited") };
            how
        };
        let frames = "   0: <unknown>\n".repeat(300);
        for line_end in ["\n", "\\n"] {
            let said = format!("create container\n\nCaused by:\n    EROFS\n\nStack backtrace:\n{frames}");
            assert!(how(said.replace('\n', line_end)).ends_with("128: create container Caused by: EROFS)"));
        }
        assert!(how("long ".repeat(2000)).len() < MAX_QUOTED + 100);
    }

    #[test]
    fn a_lost_virtual_machine_is_explained_only_under_a_runtime_class() {
        let mut lost = pod(&json!({"terminated": {"exitCode": 255, "reason": "Error"}}));
        let is_explained =
            |pod: &Pod| matches!(ended(Some(pod)), Some(PodEnd::Exited(how)) if how.contains("overhead"));
        assert!(!is_explained(&lost));
        lost.spec.get_or_insert_default().runtime_class_name = Some("kata".into());
        assert!(is_explained(&lost));
    }

    #[test]
    fn a_registry_that_says_no_is_permanent_and_one_that_is_down_is_not() {
        let pulling = |message| obstacle(&pod(&json!({"waiting": {"reason": "ErrImagePull", "message": message}})));
        for (said, expected) in [
            ("r.test/denied:9: not found", CauseCode::ImageNotFound),
            ("pull access denied, repository does not exist or may require authorization", CauseCode::ImagePrivate),
            ("no match for platform in manifest: not found", CauseCode::ImageArchitecture),
        ] {
            assert!(matches!(pulling(said), Some(Obstacle::Image(_, cause)) if cause == expected), "{said}");
        }
        assert!(matches!(pulling("i/o timeout"), Some(Obstacle::Pull(_))));
    }

    #[test]
    fn a_container_that_cannot_be_made_is_worth_another_pod() {
        let waiting = json!({"reason": "CreateContainerConfigError", "message": "services have not yet been read"});
        assert!(matches!(obstacle(&pod(&json!({"waiting": waiting}))), Some(Obstacle::ContainerConfig(_))));
    }
}
