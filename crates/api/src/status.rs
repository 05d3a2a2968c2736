//! The status of a `SandboxRun`: the result.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cell::{Display, MAX_DISPLAYS, Variables};
use super::egress::EgressSummary;
use super::tools::{Call, MAX_WAITING_CALLS};
use super::{CauseCode, Limits, MAX_FILES, Phase, Reason, RunWorkspace};

/// What became of the run. A finished status never changes. All that the code wrote is untrusted data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunStatus {
    /// Pending, Running, Succeeded or Failed.
    #[serde(default)]
    pub phase: Phase,
    /// Why the run is in that phase, in one word. Later releases may add reasons.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 64))]
    pub reason: String,
    /// The cause and the remedy. Never the code's words.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 2048))]
    pub message: String,
    /// What led to the reason, for a program to branch on. Most reasons need none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Box<Cause>>,
    /// The code's exit status, if it exited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The number of the signal that ended the code, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<i32>,
    /// Standard output, with every unsafe character replaced by U+FFFD. While the run goes on, its latest part.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub stdout: String,
    /// The exact bytes of standard output, when they differ from stdout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdout_base64: Option<String>,
    /// Standard error, cleaned like stdout.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub stderr: String,
    /// The exact bytes of standard error, when they differ from stderr.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stderr_base64: Option<String>,
    /// How many bytes the code has written to standard output, kept or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdout_bytes: Option<u64>,
    /// How many bytes the code has written to standard error, kept or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stderr_bytes: Option<u64>,
    /// Which of stdout, stderr, files, displays, error and egress are incomplete. A cut stream keeps its start and its end, with the line
    /// `[... N bytes left out ...]` between them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(max = 16)))]
    pub truncated: Vec<String>,
    /// The output files, and those that were skipped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_FILES))]
    pub files: Vec<OutputFile>,
    /// The value in /work/result.json, if the run has a resultSchema and the value meets it.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "crate::json::present_value")]
    #[schemars(schema_with = "any_json")]
    pub result: Option<serde_json::Value>,
    /// What a notebook cell showed, in order: each display(), and its last expression's value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_DISPLAYS))]
    pub displays: Vec<Display>,
    /// The variables that a notebook cell left in its workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variables: Option<Variables>,
    /// The run's snapshots of its workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<RunWorkspace>,
    /// The memory and scratchSize that the run gets in place of the policy's defaults, because its workspace is large.
    /// For a run that awaits approval, they are fixed with its snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Box<Limits>>,
    /// The uncaught Python exception that ended the code, or what is wrong with its result.json.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<CodeError>,
    /// Fixed sentences about the sandbox's restrictions that the code seems to have met.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(max = 512)))]
    pub hints: Vec<String>,
    /// The code of each hint, in the same order, so that a client can word it in its own terms.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub hint_codes: Vec<HintCode>,
    /// What the code asked of the egress proxy, denials included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress: Option<EgressSummary>,
    /// The code's calls to spec.tools that wait for an entry in spec.replies, or have just got one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_WAITING_CALLS))]
    pub calls: Vec<Call>,
    /// The id of the latest call, which is the number of calls so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_call: Option<u32>,
    /// The one pod that the run is bound to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<Sandbox>,
    /// What the run used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// When the controller saw the approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_at: Option<Time>,
    /// When the run was bound to its pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    /// When the run ended. Its TTL counts from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
    /// Finished is True once the run has ended, whatever the outcome. FilesTransferred is there, as False, when inputs
    /// or outputs passed their deadline (TransferTimedOut) or the bucket did not take an output (TransferFailed), or
    /// when the run's changes to its workspace were not saved (WorkspaceNotSaved).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub conditions: Vec<Condition>,
}

impl RunStatus {
    /// Returns `None` for a reason that this release does not know.
    pub fn known_reason(&self) -> Option<Reason> {
        Reason::parse(&self.reason)
    }

    /// If the platform failed to transfer one of the run's files, returns the condition that says so.
    pub fn failed_transfer(&self) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == "FilesTransferred" && condition.status == "False")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    /// In one word. Later releases may add codes.
    #[schemars(length(max = 64))]
    pub code: String,
    /// The field of spec.limits that is at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub field: Option<String>,
    /// The most that the policy allows for that field, such as 600 or 2Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub max: Option<String>,
}

impl From<CauseCode> for Cause {
    fn from(code: CauseCode) -> Self {
        Self { code: code.to_string(), field: None, max: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HintCode {
    /// In one word. Later releases may add codes.
    #[schemars(length(max = 64))]
    pub code: String,
    /// The policy's runtime or package that the hint recommends.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub name: Option<String>,
}

pub(super) fn any_json(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"x-kubernetes-preserve-unknown-fields": true, "nullable": true})
}

/// One output file. Its content is in text, in base64 or under key, unless it was skipped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OutputFile {
    /// Relative to /work.
    #[schemars(length(max = 255))]
    pub path: String,
    /// In bytes.
    pub size: u64,
    /// The SHA-256 of the content, computed by the controller.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub sha256: Option<String>,
    /// From the first bytes for PNG, JPEG and PDF; otherwise from the extension.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    pub media_type: Option<String>,
    /// The content, if it is safe text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The content, if it is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base64: Option<String>,
    /// The content's key in the policy's bucket, if it is too large for the status.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub key: Option<String>,
    /// Why the content was not returned.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub skipped: Option<String>,
    /// Set on a smaller JPEG copy of a picture that was skipped as too large: that picture's path.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 255))]
    pub preview_of: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CodeError {
    /// The exception's class, or InvalidResult.
    #[serde(rename = "type")]
    #[schemars(length(max = 256))]
    pub kind: String,
    /// Its text, cleaned like stdout. An ellipsis ends one that was cut.
    #[schemars(length(max = 2048))]
    pub message: String,
    /// The script's last line in the traceback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sandbox {
    /// The pod's name in the sandbox namespace.
    #[schemars(length(max = 253))]
    pub pod: String,
    /// The pod's UID.
    #[serde(rename = "podUID")]
    #[schemars(length(max = 64))]
    pub pod_uid: String,
    /// The node that it ran on.
    #[schemars(length(max = 253))]
    pub node: String,
    /// Whether the pod came from the warm pool.
    pub warm: bool,
    /// The image, as the policy or the run names it.
    #[schemars(length(max = 512))]
    pub image: String,
    /// The image's digest, as the node reports it.
    #[serde(rename = "imageID")]
    #[schemars(length(max = 1024))]
    pub image_id: String,
    /// Separate if the pod was seen to have a kernel of its own; otherwise Shared.
    pub kernel: Kernel,
    /// The controls that were seen to hold before the code was sent.
    #[schemars(length(max = 32), inner(length(max = 64)))]
    pub controls: Vec<String>,
    /// The addresses that the pod failed to reach while the control pod on its node reached them, such as
    /// tcp://10.0.0.7:10250. The network's controls rest on these alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 64)))]
    pub probed: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Kernel {
    Separate,
    Shared,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    /// From when the controller saw the run until it bound it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queued_millis: Option<u64>,
    /// From the binding to the end, by the controller's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wall_millis: Option<u64>,
    /// CPU time, as the sandbox reports it. Nothing is charged by it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_millis: Option<u64>,
    /// Peak memory, as the sandbox reports it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_memory_bytes: Option<u64>,
    /// The charge by the policy's prices, as a decimal.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub cost: Option<String>,
}

/// A condition in the usual Kubernetes form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    #[schemars(length(max = 64))]
    pub kind: String,
    /// True or False.
    #[schemars(length(max = 7))]
    pub status: String,
    /// Why, in one word.
    #[schemars(length(max = 64))]
    pub reason: String,
    /// The cause and the remedy.
    #[schemars(length(max = 2048))]
    pub message: String,
    /// When status last changed.
    pub last_transition_time: Time,
    /// The generation of the spec that this is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}
