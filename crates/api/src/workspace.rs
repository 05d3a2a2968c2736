//! `SandboxWorkspace`: files that last between runs, and what runs and policies say about them.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::folders::MAX_FOLDERS;
use super::{Quantity, is_default};

const SNAPSHOT: &str = r"^sha256:[0-9a-f]{64}$";
/// Limit: The writes that wait for one workspace, and those whose outcome its status keeps.
pub const MAX_WRITES: usize = 64;
/// Limit: The restores from backups across which a folder's record of pulls still counts.
pub const MAX_RESTORES: usize = 16;
/// Limit: The highest `maxFiles` that a policy may set.
pub const MAX_ENTRIES: u32 = 1_000_000;
/// Clients do not record a read this soon after another use, so the controller keeps a workspace this much longer.
pub const USE_PRECISION: Duration = Duration::from_secs(2);

/// The policy, the image and the first snapshot, which cannot change.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sandboxrun.dev",
    version = "v1alpha1",
    kind = "SandboxWorkspace",
    namespaced,
    shortname = "sbw",
    status = "WorkspaceStatus",
    doc = "Keeps /work, /tmp and $HOME between the runs that name it. Each run still gets a pod of its own.",
    printcolumn(name = "Policy", type_ = "string", json_path = ".spec.policyName"),
    printcolumn(name = "Files", type_ = "integer", json_path = ".status.files"),
    printcolumn(name = "Bytes", type_ = "integer", json_path = ".status.size"),
    printcolumn(name = "Last run", type_ = "string", json_path = ".status.lastRun"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = 1)
)]
#[serde(rename_all = "camelCase")]
pub struct WorkspaceSpec {
    /// The SandboxPolicy of its runs, which must have workspaces and storage. The creator needs the verb `use` on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253), extend("default" = "default"))]
    pub policy_name: Option<String>,
    /// The snapshot to start as. It must be of this namespace and policy, and still be kept. Default: no files.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 71), pattern(SNAPSHOT))]
    pub from: Option<String>,
    /// The image of all its runs, which one of the policy's runtimes must allow. The workspace keeps the digest that this
    /// means when it is made. A workspace that starts from a snapshot has that snapshot's image and folders.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 400), pattern(r"^[!-~]+$"))]
    pub image: Option<String>,
    /// Folders of that image, such as /testbed, that start as a copy of the image's and then last as /work does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_FOLDERS), inner(length(max = 255), pattern(r"^(/\.*[-A-Za-z0-9_+@][-A-Za-z0-9._+@]*)+$")))]
    pub folders: Vec<String>,
    /// The workspace is deleted once no run, write, read or fork has used it for this long. Default and maximum: the
    /// policy's maxIdleSeconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 315_360_000))]
    pub ttl_seconds_after_idle: Option<u32>,
    /// Changes that clients have put in the bucket. The controller applies each once, in turn with the runs, and then
    /// takes it off this list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_WRITES), extend("default" = []))]
    pub writes: Vec<Write>,
}

impl WorkspaceSpec {
    pub fn policy(&self) -> &str {
        self.policy_name.as_deref().unwrap_or("default")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Write {
    /// The change, by its hash.
    #[schemars(length(max = 71), pattern(SNAPSHOT))]
    pub staged: String,
    /// The Kubernetes user name of whoever adds the entry; any other is refused.
    #[schemars(length(min = 1, max = 512))]
    pub requester: String,
}

/// What the workspace holds now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkspaceStatus {
    /// The current snapshot. Missing until the workspace is made or restored.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 71))]
    pub snapshot: Option<String>,
    /// Why the workspace cannot be made or restored yet, and the remedy. The controller keeps trying.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 2048))]
    pub message: String,
    /// The image of its runs, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<WorkspaceImage>,
    /// Its files and links.
    #[serde(default)]
    pub files: u64,
    /// The bytes of its files.
    #[serde(default)]
    pub size: u64,
    /// The files as they were pushed, without what runs and other writes changed. A diff and a pull start from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 71))]
    pub baseline: Option<String>,
    /// The snapshot that the last approved run left. An approver is shown all that differs from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 71))]
    pub approved: Option<String>,
    /// The last run whose files were saved.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub last_run: Option<String>,
    /// That run's UID.
    #[serde(rename = "lastRunUID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub last_run_uid: Option<String>,
    /// What that run changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_change: Option<RunWorkspace>,
    /// When a run or a write last used it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_used_at: Option<Time>,
    /// The outcomes of the latest entries of spec.writes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_WRITES))]
    pub writes: Vec<WriteOutcome>,
    /// The last write that was queued when a controller crashed, and how often it has been tried since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<WriteAttempts>,
    /// The path on the API server that leads to the HTTP service, through which clients with a kubeconfig move files.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 255))]
    pub service_path: Option<String>,
    /// The installation that may delete what is stored for the workspace: the UID of this cluster's CRD of workspaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub installation: Option<String>,
    /// For a restored workspace, the UID that it had when it was first made.
    #[serde(rename = "firstUID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub first_uid: Option<String>,
    /// The workspaces that this one was restored from, the latest first. A pull uses them to recognise a stale backup.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_RESTORES))]
    pub restored_from: Vec<HistoryPoint>,
}

/// A workspace's image, as it was when the workspace was made. The workspace's snapshots hold a copy of this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkspaceImage {
    /// The image with its digest. An image that was put on the nodes without a registry has only its tag.
    #[schemars(length(max = 512))]
    pub reference: String,
    /// The image as the node reported it. If the reference has no digest, a pod that reports another gets no run.
    #[serde(rename = "imageID")]
    #[schemars(length(max = 1024))]
    pub image_id: String,
    /// Where the code starts: the image's WORKDIR, or /work.
    #[schemars(length(max = 1024))]
    pub working_dir: String,
    /// The image's folders that the workspace keeps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_FOLDERS), inner(length(max = 255)))]
    pub folders: Vec<String>,
}

/// A point in the history of a workspace's files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HistoryPoint {
    /// The workspace's UID.
    #[schemars(length(max = 64))]
    pub uid: String,
    /// The sequence number of its snapshot at that point. The number grows with each change.
    pub sequence: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WriteOutcome {
    /// The change, by its hash.
    #[schemars(length(max = 71))]
    pub staged: String,
    /// The snapshot that it made. Missing if it was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 71))]
    pub snapshot: Option<String>,
    /// Why it was refused, and the remedy.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 512))]
    pub message: String,
    /// What the writer should know of a change that was applied, such as that no run can hold the workspace now.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub note: Option<String>,
    /// A hash of the request's Idempotency-Key and route, by which a repeated request is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub key: Option<String>,
    /// A hash of the content that came with that key.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub content: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WriteAttempts {
    /// The change, by its hash.
    #[schemars(length(max = 71))]
    pub staged: String,
    /// The controllers that have begun to apply it.
    pub count: u32,
}

/// The workspace that a run asks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkspaceRef {
    /// A SandboxWorkspace of the run's namespace and policy.
    #[schemars(length(min = 1, max = 253), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
    /// Drops the run's changes. Such runs wait for no other; the rest go one at a time, in order of creation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
}

/// What a run did to its workspace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunWorkspace {
    /// The snapshot that the run starts from. For a run that awaits approval, the only one that it may start from.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 71))]
    pub before: Option<String>,
    /// The snapshot that the run left. It equals before if nothing was changed or saved.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 71))]
    pub after: Option<String>,
    /// How many files and links are new.
    #[serde(default)]
    pub added: u64,
    /// How many have other content, another mode or another time.
    #[serde(default)]
    pub changed: u64,
    /// How many are gone.
    #[serde(default)]
    pub removed: u64,
    /// Why the run's changes were not saved, in one word. The condition FilesTransferred has the message.
    #[serde(rename = "notSaved", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub not_saved: Option<String>,
    /// What takes the most, if the files were past the policy's limits and so were not saved. The code chose these paths.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub largest: Vec<LargePath>,
    /// Orders the runs that wait for one workspace, also for the next leader.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LargePath {
    /// A file or a folder.
    #[schemars(length(max = 255))]
    pub path: String,
    /// The bytes in it.
    pub size: u64,
    /// The files, links and folders in it.
    pub entries: u64,
}

/// A policy's rules for workspaces. Their snapshots go to the policy's storage, whatever its expiresAfterSeconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkspaceRules {
    /// The bytes of a workspace's files. Without a volume, a run's default scratchSize and memory grow to hold them.
    /// Default: 1Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_size: Option<Quantity>,
    /// A workspace's files, links and folders together. Default: 50000.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_ENTRIES))]
    pub max_files: Option<u32>,
    /// The longest that a workspace is kept unused. Default: 604800.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 315_360_000))]
    pub max_idle_seconds: Option<u32>,
    /// How long a replaced snapshot can still be forked, and a deleted workspace be restored. Default: 3600.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 10, max = 315_360_000))]
    pub history_seconds: Option<u32>,
    /// How many never-used pods may wait with a workspace in memory, for the workspaces that ran last. Default: 4.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1000))]
    pub loaded_pods: Option<u32>,
    /// Keeps each workspace that is in use on a volume, so that a step moves only what it changes. Without it, each run
    /// gets the files in its memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<VolumeRules>,
}

/// A volume is a cache of a workspace's snapshot, and may be lost at any time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeRules {
    /// A StorageClass whose volumes have a file system of their own, are made for their first pod, and are deleted
    /// with their claim.
    #[schemars(length(min = 1, max = 253))]
    pub storage_class_name: String,
    /// A volume is deleted once no run has used it for this long. Default: 900.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 604_800))]
    pub idle_seconds: Option<u32>,
    /// How many volumes the policy has at once. The longest idle one gives way, or else a run waits. Default: 20.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10000))]
    pub max_volumes: Option<u32>,
}

impl VolumeRules {
    pub fn idle(&self) -> Duration {
        Duration::from_secs(self.idle_seconds.unwrap_or(900).into())
    }

    pub fn most_volumes(&self) -> usize {
        self.max_volumes.unwrap_or(20) as usize
    }
}

impl WorkspaceRules {
    pub fn max_bytes(&self) -> u64 {
        self.max_size.as_ref().map_or(1 << 30, Quantity::units)
    }

    pub fn max_entries(&self) -> u64 {
        self.max_files.unwrap_or(50_000).into()
    }

    /// Returns the size to claim for a volume. ext4 has one inode for each 16 KiB, and keeps some space for itself.
    pub fn volume_bytes(&self) -> u64 {
        let for_files = self.max_bytes().saturating_add(self.max_bytes() / 4);
        let for_inodes = self.max_entries() * (16 << 10);
        for_files.saturating_add(for_inodes + (64 << 20)) & !((1 << 20) - 1)
    }

    pub fn max_idle(&self) -> u32 {
        self.max_idle_seconds.unwrap_or(604_800)
    }

    pub fn history(&self) -> Duration {
        Duration::from_secs(self.history_seconds.unwrap_or(3600).into())
    }

    pub fn most_loaded(&self) -> usize {
        self.loaded_pods.unwrap_or(4) as usize
    }
}
