//! `SandboxRun`: what an agent asks for.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::tools::{MAX_TOOLS, MAX_WAITING_CALLS, Reply, Tool};
use super::{MAX_FILES, MAX_SPEC_BYTES, Quantity, RunStatus, WorkspaceRef, is_default};

/// The code, its inputs and its limits. Only cancel, approvedBy, replies and ttlSecondsAfterFinished can change. All text
/// together may take 512 KiB as stored, where <, >, & and control characters take six bytes each.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sandboxrun.dev",
    version = "v1alpha1",
    kind = "SandboxRun",
    namespaced,
    shortname = "sbr",
    status = "RunStatus",
    doc = "Runs code once, in a pod that nothing else ever used, and holds the result in its status.",
    selectable = ".status.phase",
    selectable = ".spec.policyName",
    selectable = ".spec.requester",
    printcolumn(name = "Runtime", type_ = "string", json_path = ".spec.runtime"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"),
    printcolumn(name = "Exit", type_ = "integer", json_path = ".status.exitCode"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Policy", type_ = "string", json_path = ".spec.policyName", priority = 1),
    printcolumn(name = "Requester", type_ = "string", json_path = ".spec.requester", priority = 1),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = 1)
)]
#[serde(rename_all = "camelCase")]
pub struct RunSpec {
    /// The name of one of the policy's runtimes, such as python.
    #[schemars(length(min = 1, max = 63))]
    pub runtime: String,
    /// An image to run in, in place of the runtime's. The runtime's allowedImages must allow it. A run in a workspace
    /// that has an image gets that one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 400), pattern(r"^[!-~]+$"))]
    pub image: Option<String>,
    /// The script. A byte order mark and CRLF line ends are removed before it runs. Give exactly one of code,
    /// codeBase64 and command.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_SPEC_BYTES))]
    pub code: Option<String>,
    /// The script in base64, for one that is not UTF-8 or that holds DEL or C1 characters.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_SPEC_BYTES))]
    pub code_base64: Option<String>,
    /// A program of the runtime's image and its arguments, run without a shell.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256), inner(length(max = 32768)))]
    pub command: Option<Vec<String>>,
    /// The SandboxPolicy to run under. The creator needs the verb `use` on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253), extend("default" = "default"))]
    pub policy_name: Option<String>,
    /// Arguments for the script or command.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 32768)))]
    pub args: Vec<String>,
    /// Standard input. Without it the code reads end of file.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_SPEC_BYTES))]
    pub stdin: Option<String>,
    /// Standard input in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_SPEC_BYTES))]
    pub stdin_base64: Option<String>,
    /// Environment variables, as literals. Whoever can read the run can read them, so they are no place for secrets.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64, "additionalProperties" = {"type": "string", "maxLength": 32768}))]
    pub env: BTreeMap<String, String>,
    /// Files to place in /work, or in the WORKDIR of the image if the workspace keeps that. Outputs come from there too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_FILES))]
    pub files: Vec<InputFile>,
    /// The workspace whose files the run starts with and, unless it is read-only, leaves changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<WorkspaceRef>,
    /// Runs Python code as a notebook cell, which fills status.displays. In a workspace, its variables last.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notebook: bool,
    /// Globs for the files under /work to return. Default: every new or changed file, hidden ones and caches aside;
    /// in a workspace, only the pictures and small files among them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), inner(length(min = 1, max = 255)))]
    pub outputs: Option<Vec<String>>,
    /// Entries of the policy's package catalogue to install before the code starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(min = 1, max = 128)))]
    pub packages: Vec<String>,
    /// The run's limits. One that is left out is the policy's default, or more memory and scratch for a large
    /// workspace. One above the policy's maximum is denied.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: Limits,
    /// What network the code gets. By default, none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub network: Network,
    /// The agent's tools that the code may call. The policy needs toolCalls, and the run a requester.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_TOOLS), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub tools: Vec<Tool>,
    /// The answers to status.calls, which only the run's creator may write. Keep each until its call has left that list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_WAITING_CALLS))]
    pub replies: Vec<Reply>,
    /// A JSON Schema, as JSON text, that /work/result.json must meet; the file then becomes status.result. It may
    /// refer only to itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32768))]
    pub result_schema: Option<String>,
    /// How long the run may wait for its pod, counted from its creation or its approval. Default: 300.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 86400))]
    pub start_deadline_seconds: Option<u32>,
    /// How long the finished run is kept. -1 keeps it, as a run that Git manages needs, unless the policy sets a
    /// maximum. Default: the policy's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = -1, max = 315_360_000))]
    pub ttl_seconds_after_finished: Option<i32>,
    /// Ends the run as Cancelled. It cannot be unset.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cancel: bool,
    /// The creator's Kubernetes user name; any other is refused. Needed with tools, and under a policy with approval, a
    /// budget for each requester, or a revoked list.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub requester: Option<String>,
    /// Set once, after creation, to their own user name, by someone other than the requester who has the verb
    /// `approve` on the policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub approved_by: Option<String>,
}

impl SandboxRun {
    pub fn is_finished(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.phase.is_finished())
    }
}

impl RunSpec {
    pub fn policy(&self) -> &str {
        self.policy_name.as_deref().unwrap_or("default")
    }
}

/// One input file. Its content is text, base64, or a sha256 that names it in the policy's bucket or in another run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InputFile {
    /// Where the file goes, relative to /work.
    #[schemars(length(min = 1, max = 255))]
    pub path: String,
    /// The content as text, written unchanged.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_SPEC_BYTES))]
    pub text: Option<String>,
    /// The content in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_SPEC_BYTES))]
    pub base64: Option<String>,
    /// The SHA-256 of content that is stored elsewhere: with fromRun, in that run; without, in the policy's bucket.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(r"^[0-9a-f]{64}$"))]
    pub sha256: Option<String>,
    /// Takes the content from an output of a finished run in this namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_run: Option<FromRun>,
    /// Sets the file's execute bits. Only a runtime with execFromScratch may execute it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub executable: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FromRun {
    /// The run's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The path in that run's status.files. Default: this file's own path.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub path: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    /// How long the code may run. Unless the policy has a default, that is 30, or in a workspace 120, up to its maximum.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 86400))]
    pub timeout_seconds: Option<u32>,
    /// CPU cores, such as 1 or 500m. At least 10m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Quantity>,
    /// Memory, which scratch files count against too, except under Kata. At least 32Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
    /// Processes and threads at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 32768))]
    pub processes: Option<u32>,
    /// The room in /work, /tmp, $HOME and /dev/shm together, or in /dev/shm if the workspace is on a volume. At least 1Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scratch_size: Option<Quantity>,
    /// How much is kept of each of stdout and stderr. At most 512Ki.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_size: Option<Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Network {
    /// None: no IP sockets. Loopback: IPv4 within the pod. Proxy: the egress proxy too. The policy must list the mode.
    #[serde(default)]
    pub mode: NetworkMode,
    /// In mode Proxy, narrows the policy's allow-list to these hosts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(min = 1, max = 261)))]
    pub allow: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NetworkMode {
    #[default]
    None,
    Loopback,
    Proxy,
}
