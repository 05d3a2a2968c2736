//! The pod that the controller asks for, and the interpreter that starts in it. Of a run, only its image
//! and its limits reach either.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{
    Affinity, Capabilities, Container, LocalObjectReference, NodeAffinity, NodeSelector, NodeSelectorRequirement,
    NodeSelectorTerm, Pod, PodDNSConfig, PodSecurityContext, PodSpec, PreferredSchedulingTerm, ResourceRequirements,
    SeccompProfile, SecurityContext, Toleration,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as KubeQuantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use sandboxrun_api::plan::PodTemplate;
use sandboxrun_api::{NetworkMode, Quantity, labels};
use sandboxrun_protocol::{Launch, SUPERVISOR_PATH};

use super::guest;
use super::mounts::{self, NewVolume};
use crate::config::Config;

pub const CONTAINER: &str = "sandbox";
/// The chart's ConfigMap that owns every sandbox pod. EKS enforces NetworkPolicy only on pods that have an owner.
pub const OWNER: &str = "sandbox-owner";
/// The cluster autoscaler keeps a node for a pod whose owner it does not know, unless this is "true".
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
pub(super) const USER: i64 = 65532;
/// The names of pods whose image a run brought begin with this.
const OWN_IMAGE: &str = "sandbox-own";
/// Without these variables, libraries size their thread pools by the node's cores.
const THREAD_COUNTS: [&str; 5] =
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS", "PYTHON_CPU_COUNT"];

/// EKS keys its policy state on a pod's name less its last segment, so each network profile has its own prefix.
pub fn name(template: &PodTemplate, is_agent: bool) -> String {
    let kind = if template.is_own_image { OWN_IMAGE } else { "sandbox" };
    let kind = if is_agent { "volume" } else { kind };
    format!("{kind}{}-{:016x}", if template.proxy { "-proxied" } else { "" }, rand::random::<u64>())
}

/// Where the pod has the supervisor. A link in a hostile image can lead a mount to one place and a command to another,
/// and so put the image's own program in the supervisor's place. It cannot have a link with the pod's random name.
pub fn supervisor_folder(pod: &str) -> String {
    if pod.starts_with(OWN_IMAGE) { format!("/.{pod}") } else { SUPERVISOR_PATH.trim_end_matches("/supervisor").into() }
}

/// What the controller knows of the place where the pod will run.
pub struct Placement<'a> {
    pub is_virtual_machine: bool,
    /// The pod prefers any other node to these.
    pub avoided: &'a [String],
    /// The pod is the agent of this volume.
    pub new_volume: Option<&'a NewVolume>,
}

pub fn manifest(
    name: &str,
    template: &PodTemplate,
    lifetime: Duration,
    owner_uid: &str,
    placement: &Placement<'_>,
    config: &Config,
) -> Pod {
    let class = template.isolation.runtime_class_name.clone();
    let mut spec = PodSpec {
        restart_policy: Some("Never".into()),
        service_account_name: Some("sandbox".into()),
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        // Cluster DNS is a way out.
        dns_policy: Some("None".into()),
        dns_config: Some(PodDNSConfig { nameservers: Some(vec!["127.0.0.1".into()]), ..Default::default() }),
        active_deadline_seconds: Some(lifetime.as_secs().try_into().unwrap_or(i64::MAX).min(i32::MAX.into())),
        termination_grace_period_seconds: Some(1),
        node_selector: Some(template.scheduling.node_selector.clone()),
        tolerations: Some(template.scheduling.tolerations.iter().cloned().map(toleration).collect()),
        affinity: match &template.volume {
            Some(volume) => Some(only_on(&volume.node)),
            None => (!placement.avoided.is_empty()).then(|| away_from(placement.avoided)),
        },
        image_pull_secrets: Some(
            config.image_pull_secret.iter().map(|name| LocalObjectReference { name: name.clone() }).collect(),
        ),
        security_context: Some(PodSecurityContext {
            run_as_non_root: Some(true),
            seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
            ..Default::default()
        }),
        // gVisor rejects a user namespace, and a kernel of the pod's own makes it needless.
        host_users: class.is_none().then_some(false),
        runtime_class_name: class,
        containers: vec![sandbox(name, template, config)],
        ..Default::default()
    };
    mounts::add_scratch(&mut spec, template, config);

    let folder = supervisor_folder(name);
    if placement.is_virtual_machine {
        // The init container sizes the machine. Nor could an image volume serve, since the termination log would lie
        // directly inside it.
        mounts::copy_supervisor(&mut spec, &folder, template, guest::memory_bytes(template), config);
    } else if !template.runtime.has_supervisor {
        let has_image_volumes = match &spec.runtime_class_name {
            Some(class) => config.image_volume_class.contains(class),
            None => config.image_volumes,
        };
        if has_image_volumes {
            mounts::mount_supervisor(&mut spec, &folder, config);
        } else {
            mounts::copy_supervisor(&mut spec, &folder, template, template.memory_bytes, config);
        }
    }

    let mut pod = Pod { metadata: metadata(name, template, owner_uid), spec: Some(spec), status: None };
    if let Some(volume) = placement.new_volume {
        mounts::make_agent(&mut pod, volume);
    }
    pod
}

/// How a runtime's interpreter starts for a run that adds nothing. A warm pod is prepared with exactly this.
pub fn interpreter(template: &PodTemplate, mode: NetworkMode) -> Launch {
    let threads = template.cpu_millis.div_ceil(1000).to_string();
    let mut env: BTreeMap<_, _> = THREAD_COUNTS.iter().map(|name| ((*name).to_owned(), threads.clone())).collect();
    env.extend(template.runtime.env.clone());
    Launch {
        command: template.runtime.command.clone(),
        env,
        python: template.runtime.is_python(),
        preload: template.runtime.preload.clone(),
        ipv4: mode != NetworkMode::None,
        exec_from_scratch: template.runtime.exec_from_scratch,
        working_dir: template.kept_working_dir(),
    }
}

fn metadata(name: &str, template: &PodTemplate, owner_uid: &str) -> ObjectMeta {
    let map =
        |pairs: &[(&str, &str)]| Some(pairs.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect());
    ObjectMeta {
        name: Some(name.into()),
        labels: map(&[
            (labels::ROLE, labels::ROLE_SANDBOX),
            (labels::NETWORK, if template.proxy { labels::NETWORK_PROXY } else { labels::NETWORK_CLOSED }),
            ("sidecar.istio.io/inject", "false"),
            ("istio.io/dataplane-mode", "none"),
            ("azure.workload.identity/use", "false"),
        ]),
        annotations: map(&[
            (labels::POLICY, &template.policy.name),
            (SAFE_TO_EVICT, "true"),
            ("kubernetes.azure.com/no-http-proxy-vars", "true"),
            ("linkerd.io/inject", "disabled"),
            ("vault.hashicorp.com/agent-inject", "false"),
            ("sidecar.opentelemetry.io/inject", "false"),
            ("eks.amazonaws.com/skip-containers", "sandbox,supervisor,folders"),
        ]),
        owner_references: Some(vec![OwnerReference {
            api_version: "v1".into(),
            kind: "ConfigMap".into(),
            name: OWNER.into(),
            uid: owner_uid.into(),
            // `kubectl drain` refuses a pod that has no controller.
            controller: Some(true),
            block_owner_deletion: None,
        }]),
        ..Default::default()
    }
}

fn sandbox(pod: &str, template: &PodTemplate, config: &Config) -> Container {
    let mut args = vec!["serve".to_owned()];
    if template.volume.is_some() {
        args.push("--on-volume".into());
    }
    if template.runtime.image_environment {
        args.push("--image-environment".into());
    }
    args.extend(template.kept_working_dir().map(|folder| format!("--working-dir={folder}")));
    args.extend_from_slice(template.kept_folders());
    // The kubelet would put a variable's value in place of `$(NAME)`.
    let args = args.iter().map(|arg| arg.replace('$', "$$")).collect();

    // The supervisor learns the image's WORKDIR by starting in it. That of a kept image is known already, and the
    // container runtime would create it as root if it lay in a kept folder.
    let has_images_folder = template.runtime.image_environment && template.kept_image.is_none();
    let folder = supervisor_folder(pod);
    Container {
        name: CONTAINER.into(),
        image: Some(template.runtime.image.clone()),
        command: Some(vec![format!("{folder}/supervisor")]),
        args: Some(args),
        working_dir: (!has_images_folder).then(|| "/".into()),
        // The file is node disk that no quota counts, and its text shows in the pod's status. The user cannot enter this folder.
        termination_message_path: Some(format!("{folder}/closed/log")),
        resources: Some(resources(template, config)),
        ..restricted(USER, config)
    }
}

pub fn resources(template: &PodTemplate, config: &Config) -> ResourceRequirements {
    let amounts = |cpu_millis: u64, memory_bytes: u64| {
        let cpu = KubeQuantity(format!("{cpu_millis}m"));
        let memory = KubeQuantity(memory_bytes.to_string());
        Some([("cpu".into(), cpu), ("memory".into(), memory)].into())
    };

    let cpu = config.cpu_request.as_ref().map_or(u64::MAX, Quantity::millis).min(template.cpu_millis);
    let memory = config.memory_request.as_ref().map_or(u64::MAX, Quantity::units).min(template.memory_bytes);
    ResourceRequirements {
        requests: amounts(cpu, memory),
        limits: amounts(template.cpu_millis, template.memory_bytes),
        claims: None,
    }
}

/// What all containers have in common.
pub(super) fn restricted(user: i64, config: &Config) -> Container {
    Container {
        image_pull_policy: Some(config.image_pull_policy.clone()),
        command: Some(vec![SUPERVISOR_PATH.into()]),
        security_context: Some(SecurityContext {
            // The user is not set for the whole pod, or its pause process would count against the code's process limit.
            run_as_user: Some(user),
            run_as_group: Some(USER),
            allow_privilege_escalation: Some(false),
            read_only_root_filesystem: Some(true),
            capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add: None }),
            ..Default::default()
        }),
        ..Default::default()
    }
}

fn toleration(sandboxrun_api::Toleration { key, operator, value, effect }: sandboxrun_api::Toleration) -> Toleration {
    Toleration { key, operator, value, effect, toleration_seconds: None }
}

fn only_on(node: &str) -> Affinity {
    let named =
        NodeSelectorRequirement { key: "metadata.name".into(), operator: "In".into(), values: Some(vec![node.into()]) };
    let term = NodeSelectorTerm { match_fields: Some(vec![named]), match_expressions: None };
    let node_affinity = NodeAffinity {
        required_during_scheduling_ignored_during_execution: Some(NodeSelector { node_selector_terms: vec![term] }),
        preferred_during_scheduling_ignored_during_execution: None,
    };
    Affinity { node_affinity: Some(node_affinity), ..Default::default() }
}

fn away_from(nodes: &[String]) -> Affinity {
    let other_than = |node: &String| NodeSelectorRequirement {
        key: "metadata.name".into(),
        operator: "NotIn".into(),
        values: Some(vec![node.clone()]),
    };
    let preference =
        NodeSelectorTerm { match_fields: Some(nodes.iter().map(other_than).collect()), match_expressions: None };
    let node_affinity = NodeAffinity {
        preferred_during_scheduling_ignored_during_execution: Some(vec![PreferredSchedulingTerm {
            weight: 100,
            preference,
        }]),
        required_during_scheduling_ignored_during_execution: None,
    };
    Affinity { node_affinity: Some(node_affinity), ..Default::default() }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use clap::{Args, FromArgMatches};
    use sandboxrun_fixtures::{policy, run};
    use serde_json::json;

    use super::*;

    fn spec(has_supervisor: bool, class: Option<&str>, flags: &[&str]) -> PodSpec {
        let mut template = sandboxrun_api::plan::plan(&run(&json!({})), &policy(&json!({}))).unwrap().template;
        template.runtime.has_supervisor = has_supervisor;
        template.isolation.runtime_class_name = class.map(String::from);
        let flags = [&["controller", "--identity=test", "--supervisor-image=operator"], flags].concat();
        let matches = Config::augment_args(clap::Command::new("controller")).get_matches_from(flags);
        let config = Config::from_arg_matches(&matches).unwrap();
        let placement = Placement { is_virtual_machine: class == Some("kata"), avoided: &[], new_volume: None };
        manifest("pod", &template, Duration::ZERO, "uid", &placement, &config).spec.unwrap()
    }

    #[test]
    fn the_termination_log_is_never_directly_inside_a_read_only_mount_which_kata_cannot_start() {
        let flags = ["--image-volumes", "--image-volume-class=kata"];
        for spec in [true, false].map(|has_supervisor| spec(has_supervisor, Some("kata"), &flags)) {
            let sandbox = &spec.containers[0];
            let log = Path::new(sandbox.termination_message_path.as_ref().unwrap());
            let around = sandbox.volume_mounts.iter().flatten().filter(|mount| log.starts_with(&mount.mount_path));
            let nearest = around.max_by_key(|mount| mount.mount_path.len());
            assert!(nearest.is_none_or(|mount| mount.read_only != Some(true)), "{nearest:?}");
        }
    }

    #[test]
    fn only_a_virtual_machine_is_larger_than_the_runs_limit_and_its_code_keeps_that_limit() {
        let mebibytes = |container: &Container| {
            let ResourceRequirements { limits, requests, .. } = container.resources.clone().unwrap();
            assert_eq!(limits, requests);
            limits.unwrap()["memory"].0.parse::<u64>().unwrap() >> 20
        };
        let sizes = |spec: PodSpec| [&spec.init_containers.unwrap()[0], &spec.containers[0]].map(mebibytes);

        assert_eq!(sizes(spec(true, Some("kata"), &[])), [1578, 1024]);
        assert_eq!(sizes(spec(false, Some("gvisor"), &[])), [1024, 1024]);
        assert_eq!(sizes(spec(false, None, &[])), [1024, 1024]);
    }

    #[test]
    fn an_image_volume_is_used_only_where_it_was_asked_for() {
        let is_mounted = |flags: &[&str]| {
            [None, Some("gvisor"), Some("kata")].map(|class| spec(false, class, flags).init_containers.is_none())
        };
        assert_eq!(is_mounted(&[]), [false; 3]);
        assert_eq!(is_mounted(&["--image-volumes"]), [true, false, false]);
        assert_eq!(is_mounted(&["--image-volume-class=gvisor"]), [false, true, false]);
    }

    #[test]
    fn the_logs_folder_is_another_users_and_no_volume_is_mounted_both_whole_and_in_part() {
        let spec = spec(false, Some("kata"), &[]);
        let containers = [&spec.init_containers.as_ref().unwrap()[0], &spec.containers[0]];
        let [installer, code] = containers.map(|container| container.security_context.as_ref().unwrap().run_as_user);
        assert_ne!(installer, code);
        for mount in containers.iter().flat_map(|container| &container.volume_mounts).flatten() {
            assert_eq!(mount.sub_path.is_some(), mount.name == "scratch", "{mount:?}");
        }
    }
}
