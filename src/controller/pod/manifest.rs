//! The pod that the controller asks for. Nothing in it comes from a run.

use std::time::Duration;

use sandboxrun_protocol::SUPERVISOR_PATH;
use serde_json::{Value, json};

use crate::api::{Amount, labels};
use crate::controller::Config;
use crate::plan::Shape;

pub const CONTAINER: &str = "sandbox";
/// The chart's ConfigMap that owns every sandbox pod. EKS enforces NetworkPolicy only on pods that have an owner.
pub const OWNER: &str = "sandbox-owner";
/// The cluster autoscaler keeps a node for a pod whose owner it does not know, unless this is "true".
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const USER: u32 = 65532;
/// The init container's user. It owns the termination log's folder, so the code's user cannot open that up.
const INSTALLER: u32 = 65533;
const LOG_FOLDER: &str = "/sandboxrun/closed";
const SCRATCH: [(&str, &str); 4] = [("work", "/work"), ("tmp", "/tmp"), ("home", "/home/sandbox"), ("shm", "/dev/shm")];

/// EKS keys its policy state on a pod's name less its last segment, so each network profile has its own prefix.
pub fn name(shape: &Shape) -> String {
    format!("{}-{:016x}", if shape.proxy { "sandbox-proxied" } else { "sandbox" }, rand::random::<u64>())
}

/// The pod prefers any node to those in `avoided`.
pub fn manifest(
    name: &str,
    shape: &Shape,
    lifetime: Duration,
    owner_uid: &str,
    avoided: &[String],
    config: &Config,
) -> Value {
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata(name, shape, owner_uid),
        "spec": {
            "restartPolicy": "Never",
            "serviceAccountName": "sandbox",
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            // Cluster DNS is a way out.
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": ["127.0.0.1"]},
            "activeDeadlineSeconds": lifetime.as_secs(),
            "terminationGracePeriodSeconds": 1,
            "nodeSelector": shape.scheduling.node_selector,
            "tolerations": shape.scheduling.tolerations,
            "imagePullSecrets": config.image_pull_secret.iter().map(|name| json!({"name": name})).collect::<Value>(),
            "securityContext": {
                "runAsNonRoot": true,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [sandbox(shape, config)],
            "volumes": [{"name": "scratch", "emptyDir": {"medium": "Memory", "sizeLimit": shape.scratch_bytes.to_string()}}],
        },
    });
    let spec = &mut pod["spec"];
    match &shape.isolation.runtime_class_name {
        Some(class) => spec["runtimeClassName"] = json!(class),
        // gVisor rejects a user namespace, and a kernel of the pod's own makes it needless.
        None => spec["hostUsers"] = json!(false),
    }
    if !avoided.is_empty() {
        let other = |node| json!({"key": "metadata.name", "operator": "NotIn", "values": [node]});
        let term = json!({"weight": 100, "preference": {"matchFields": avoided.iter().map(other).collect::<Value>()}});
        spec["affinity"] = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}});
    }
    if !shape.runtime.has_supervisor {
        copy_supervisor(spec, shape, config);
    }
    pod
}

/// Kata cannot mount a file directly inside a read-only mount, so the termination log's folder is a mount of its own.
/// Kata also keeps a whole volume in the guest and a subPath on the node, so each volume is mounted in one way only.
fn copy_supervisor(spec: &mut Value, shape: &Shape, config: &Config) {
    let arguments = ["install", "/mnt/supervisor", "/mnt/log"];
    let mut copier = container("supervisor", &config.supervisor_image, &arguments, shape, config);
    copier["securityContext"]["runAsUser"] = json!(INSTALLER);
    copier["volumeMounts"] = json!([
        {"name": "supervisor", "mountPath": "/mnt/supervisor"},
        {"name": "scratch", "subPath": "log", "mountPath": "/mnt/log"},
    ]);
    spec["initContainers"] = json!([copier]);
    push(&mut spec["volumes"], json!({"name": "supervisor", "emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}}));
    let mounts = &mut spec["containers"][0]["volumeMounts"];
    push(mounts, json!({"name": "supervisor", "mountPath": "/sandboxrun", "readOnly": true}));
    push(mounts, json!({"name": "scratch", "subPath": "log/closed", "mountPath": LOG_FOLDER}));
}

fn metadata(name: &str, shape: &Shape, owner_uid: &str) -> Value {
    json!({
        "name": name,
        "labels": {
            labels::ROLE: labels::ROLE_SANDBOX,
            labels::NETWORK: if shape.proxy { labels::NETWORK_PROXY } else { labels::NETWORK_CLOSED },
            "sidecar.istio.io/inject": "false",
            "istio.io/dataplane-mode": "none",
            "azure.workload.identity/use": "false",
        },
        "annotations": {
            labels::POLICY: shape.origin.name,
            SAFE_TO_EVICT: "true",
            "kubernetes.azure.com/no-http-proxy-vars": "true",
            "linkerd.io/inject": "disabled",
            "vault.hashicorp.com/agent-inject": "false",
            "sidecar.opentelemetry.io/inject": "false",
            "eks.amazonaws.com/skip-containers": "sandbox,supervisor",
        },
        // `kubectl drain` refuses a pod that has no controller.
        "ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": OWNER, "uid": owner_uid, "controller": true}],
    })
}

fn sandbox(shape: &Shape, config: &Config) -> Value {
    let mut sandbox = container(CONTAINER, &shape.runtime.image, &["serve"], shape, config);
    sandbox["workingDir"] = json!("/work");
    // The file is node disk that no quota counts, and its text shows in the pod's status. The user cannot enter this folder.
    sandbox["terminationMessagePath"] = json!(format!("{LOG_FOLDER}/log"));
    sandbox["volumeMounts"] =
        SCRATCH.iter().map(|(part, path)| json!({"name": "scratch", "subPath": part, "mountPath": path})).collect();
    sandbox
}

fn container(name: &str, image: &str, args: &[&str], shape: &Shape, config: &Config) -> Value {
    let cpu = config.cpu_request.as_ref().map_or(u64::MAX, Amount::millis).min(shape.cpu_millis);
    let memory = config.memory_request.as_ref().map_or(u64::MAX, Amount::units).min(shape.memory_bytes);
    json!({
        "name": name,
        "image": image,
        "imagePullPolicy": config.image_pull_policy,
        "command": [SUPERVISOR_PATH],
        "args": args,
        "resources": {
            "requests": {"cpu": format!("{cpu}m"), "memory": memory.to_string()},
            "limits": {"cpu": format!("{}m", shape.cpu_millis), "memory": shape.memory_bytes.to_string()},
        },
        "securityContext": {
            // Not for the whole pod, or its pause process would count against the code's process limit.
            "runAsUser": USER,
            "runAsGroup": USER,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
    })
}

fn push(list: &mut Value, item: Value) {
    list.as_array_mut().expect("the manifest has this list").push(item);
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use clap::{Args, FromArgMatches};
    use k8s_openapi::api::core::v1::{Pod, PodSpec};

    use super::*;
    use crate::plan::tests::{policy, run};

    fn spec(has_supervisor: bool) -> PodSpec {
        let mut shape = crate::plan::plan(&run(&json!({})), &policy(&json!({}))).unwrap().shape;
        shape.runtime.has_supervisor = has_supervisor;
        let flags = ["controller", "--identity=test", "--supervisor-image=operator"];
        let matches = Config::augment_args(clap::Command::new("controller")).get_matches_from(flags);
        let pod = manifest("pod", &shape, Duration::ZERO, "uid", &[], &Config::from_arg_matches(&matches).unwrap());
        serde_json::from_value::<Pod>(pod).unwrap().spec.unwrap()
    }

    #[test]
    fn the_termination_log_is_never_directly_inside_a_read_only_mount_which_kata_cannot_start() {
        for spec in [spec(true), spec(false)] {
            let sandbox = &spec.containers[0];
            let log = Path::new(sandbox.termination_message_path.as_ref().unwrap());
            let around = sandbox.volume_mounts.iter().flatten().filter(|mount| log.starts_with(&mount.mount_path));
            let nearest = around.max_by_key(|mount| mount.mount_path.len());
            assert!(nearest.is_none_or(|mount| mount.read_only != Some(true)), "{nearest:?}");
        }
    }

    #[test]
    fn the_logs_folder_is_another_users_and_no_volume_is_mounted_both_whole_and_in_part() {
        let spec = spec(false);
        let containers = [&spec.init_containers.as_ref().unwrap()[0], &spec.containers[0]];
        let [installer, code] = containers.map(|container| container.security_context.as_ref().unwrap().run_as_user);
        assert_ne!(installer, code);
        for mount in containers.iter().flat_map(|container| &container.volume_mounts).flatten() {
            assert_eq!(mount.sub_path.is_some(), mount.name == "scratch", "{mount:?}");
        }
    }
}
