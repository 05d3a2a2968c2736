//! What a pod mounts: scratch, a volume and the supervisor, with the init containers that fill them.
//!
//! Kata keeps a whole `emptyDir` in the guest and a subPath on the node, so each is mounted in one way only.

use k8s_openapi::api::core::v1::{
    Container, EmptyDirVolumeSource, EphemeralVolumeSource, ImageVolumeSource, PersistentVolumeClaimSpec,
    PersistentVolumeClaimTemplate, PersistentVolumeClaimVolumeSource, Pod, PodSpec, Volume, VolumeMount,
    VolumeResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as KubeQuantity;
use kube::ResourceExt;
use sandboxrun_api::labels;
use sandboxrun_api::plan::PodTemplate;
use sandboxrun_protocol::volume;

use super::manifest::{USER, resources, restricted};
use crate::config::Config;

/// The init container's user. It owns the termination log's folder, so the code's user cannot open that up.
const INSTALLER: i64 = 65533;
/// These folders of scratch are on the volume, if the pod has one.
const LASTING: [(&str, &str); 3] = [("work", "/work"), ("tmp", "/tmp"), ("home", "/home/sandbox")];
const FILES: &str = "files";

/// The volume that is made for an agent's pod.
pub struct NewVolume {
    pub class: String,
    pub bytes: u64,
    /// The value of the agent's annotation [`labels::VOLUME_FOR`].
    pub made_for: String,
}

/// Kubernetes names the claim of an ephemeral volume after its pod.
pub fn claim_name(agent: &str) -> String {
    format!("{agent}-{FILES}")
}

pub(super) fn add_scratch(spec: &mut PodSpec, template: &PodTemplate, config: &Config) {
    spec.volumes.get_or_insert_default().push(in_memory("scratch", template.scratch_bytes.to_string()));
    let kept = template.kept_folders();
    let mut mounts = Vec::new();

    if let Some(shared) = &template.volume {
        let claim = PersistentVolumeClaimVolumeSource { claim_name: claim_name(&shared.agent), read_only: None };
        let files = Volume { name: FILES.into(), persistent_volume_claim: Some(claim), ..Default::default() };
        spec.volumes.get_or_insert_default().push(files);

        let paths = LASTING.iter().map(|(_, path)| *path).chain(kept.iter().map(String::as_str));
        mounts.extend(paths.map(|path| mount(FILES, Some(&format!("{}{path}", volume::ROOT)), path)));
        mounts.push(mount("scratch", Some("own"), volume::OWN_FOLDER));
    } else {
        mounts.extend(LASTING.iter().map(|(part, path)| mount("scratch", Some(part), path)));
        mounts.extend(kept.iter().enumerate().map(|(at, path)| mount("scratch", Some(&format!("kept/{at}")), path)));
        if !kept.is_empty() {
            make_kept_folders(spec, template, config);
        }
    }

    mounts.push(mount("scratch", Some("shm"), "/dev/shm"));
    spec.containers[0].volume_mounts = Some(mounts);
}

/// The kubelet would make them as root, and git refuses a repository whose folder is another user's.
fn make_kept_folders(spec: &mut PodSpec, template: &PodTemplate, config: &Config) {
    let folders = (0..template.kept_folders().len()).map(|at| format!("/mnt/kept/{at}"));
    spec.init_containers.get_or_insert_default().push(Container {
        name: "folders".into(),
        image: Some(config.supervisor_image.clone()),
        args: Some(std::iter::once("make-folders".to_owned()).chain(folders).collect()),
        volume_mounts: Some(vec![mount("scratch", Some("kept"), "/mnt/kept")]),
        resources: Some(resources(template, config)),
        ..restricted(USER, config)
    });
}

/// The volume is ephemeral, so Kubernetes deletes its claim with the agent, whatever has become of the controller.
pub(super) fn make_agent(pod: &mut Pod, new: &NewVolume) {
    pod.labels_mut().insert(labels::ROLE.into(), labels::ROLE_VOLUME.into());
    pod.annotations_mut().insert(labels::VOLUME_FOR.into(), new.made_for.clone());

    let spec = pod.spec.get_or_insert_default();
    // The policy's maxVolumes bounds the agents. With a deadline, they would take the quota's room from the runs.
    spec.active_deadline_seconds = None;

    // The kubelet changes the group of every file at each mount for a pod with fsGroup, so only the agent has one.
    let security = spec.security_context.get_or_insert_default();
    security.fs_group = Some(USER);
    security.fs_group_change_policy = Some("OnRootMismatch".into());

    let size = [("storage".into(), KubeQuantity(format!("{}Mi", new.bytes >> 20)))].into();
    let claim = PersistentVolumeClaimSpec {
        access_modes: Some(vec!["ReadWriteOnce".into()]),
        storage_class_name: Some(new.class.clone()),
        resources: Some(VolumeResourceRequirements { requests: Some(size), limits: None }),
        ..Default::default()
    };
    let template = PersistentVolumeClaimTemplate { metadata: None, spec: claim };
    let ephemeral = Some(EphemeralVolumeSource { volume_claim_template: Some(template) });
    spec.volumes.get_or_insert_default().push(Volume { name: FILES.into(), ephemeral, ..Default::default() });

    let agent = &mut spec.containers[0];
    agent.volume_mounts.get_or_insert_default().push(mount(FILES, None, volume::MOUNT));
    // An agent is idle for most of its life, and most of its limit is for the kernel's caches, which can be dropped.
    if let Some(requests) = agent.resources.as_mut().and_then(|resources| resources.requests.as_mut()) {
        requests.insert("cpu".into(), KubeQuantity("50m".into()));
        requests.insert("memory".into(), KubeQuantity("128Mi".into()));
    }
}

/// Mounts the operator's image, which has the supervisor and the termination log's folder at its root.
pub(super) fn mount_supervisor(spec: &mut PodSpec, folder: &str, config: &Config) {
    let image = ImageVolumeSource {
        reference: Some(config.supervisor_image.clone()),
        pull_policy: Some(config.image_pull_policy.clone()),
    };
    spec.volumes.get_or_insert_default().push(Volume {
        name: "supervisor".into(),
        image: Some(image),
        ..Default::default()
    });
    let folder = VolumeMount { read_only: Some(true), ..mount("supervisor", None, folder) };
    spec.containers[0].volume_mounts.get_or_insert_default().push(folder);
}

/// Kata cannot mount a file directly inside a read-only mount, so the termination log's folder is a mount of its own.
pub(super) fn copy_supervisor(
    spec: &mut PodSpec,
    folder: &str,
    template: &PodTemplate,
    memory_bytes: u64,
    config: &Config,
) {
    spec.init_containers.get_or_insert_default().push(Container {
        name: "supervisor".into(),
        image: Some(config.supervisor_image.clone()),
        args: Some(["install", "/mnt/supervisor", "/mnt/log"].map(String::from).into()),
        volume_mounts: Some(vec![
            mount("supervisor", None, "/mnt/supervisor"),
            mount("scratch", Some("log"), "/mnt/log"),
        ]),
        resources: Some(resources(&PodTemplate { memory_bytes, ..template.clone() }, config)),
        ..restricted(INSTALLER, config)
    });
    spec.volumes.get_or_insert_default().push(in_memory("supervisor", "16Mi".into()));
    spec.containers[0].volume_mounts.get_or_insert_default().extend([
        VolumeMount { read_only: Some(true), ..mount("supervisor", None, folder) },
        mount("scratch", Some("log/closed"), &format!("{folder}/closed")),
    ]);
}

fn in_memory(name: &str, size: String) -> Volume {
    let source = EmptyDirVolumeSource { medium: Some("Memory".into()), size_limit: Some(KubeQuantity(size)) };
    Volume { name: name.into(), empty_dir: Some(source), ..Default::default() }
}

fn mount(volume: &str, sub_path: Option<&str>, path: &str) -> VolumeMount {
    VolumeMount {
        name: volume.into(),
        sub_path: sub_path.map(String::from),
        mount_path: path.into(),
        ..Default::default()
    }
}
