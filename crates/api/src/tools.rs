//! Calls from a run's code to its agent's tools. The run's status lists the calls, and its spec takes the replies.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::status::any_json;

const NAME: &str = r"^[A-Za-z][A-Za-z0-9_]*$";
/// Limit: The tools of one run.
pub const MAX_TOOLS: usize = 256;
/// Limit: The calls of one run that wait for a reply at once. Further calls wait in the pod.
pub const MAX_WAITING_CALLS: usize = 128;
/// Limit: The JSON text of the replies in a run's spec, together, as stored. A larger value goes through the bucket.
pub const MAX_INLINE_REPLY_BYTES: usize = 256 << 10;

/// A policy's rules for calls from code to its agent's tools.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToolCalls {
    /// How many calls one run may make. A further call fails in the code. Default: 1000.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100_000))]
    pub max_calls: Option<u32>,
    /// The only tools that a run may name. Default: any.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), inner(length(max = 64), pattern(NAME)))]
    pub names: Option<Vec<String>>,
}

impl ToolCalls {
    pub fn most_calls(&self) -> u32 {
        self.max_calls.unwrap_or(1000)
    }
}

/// A tool of the agent's that the code may call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tool {
    /// The name of the function in the module `agent_tools`.
    #[schemars(length(max = 64), pattern(NAME))]
    pub name: String,
    /// The names that the function's positional arguments get, in order. Without them, it takes only named arguments.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 64), pattern(r"^[A-Za-z_][A-Za-z0-9_]*$")))]
    pub parameters: Vec<String>,
}

/// A call that waits for its reply. The code chose the arguments, so they are untrusted data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Call {
    /// The calls of a run have rising ids, and no id is listed again once it has gone.
    pub id: u32,
    /// One of spec.tools.
    #[schemars(length(max = 64))]
    pub tool: String,
    /// The arguments by name. They are left out if they are large, or if the API server would alter a value.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "crate::json::present_value")]
    #[schemars(schema_with = "any_json")]
    pub arguments: Option<Value>,
    /// The same object exactly, as JSON text in ASCII. A program should read this.
    #[serde(rename = "argumentsJSON")]
    pub arguments_json: String,
}

/// The answer to one call. Give exactly one of value, valueJSON, sha256 and error.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reply {
    /// The call's id.
    #[schemars(range(min = 1, max = 100_000))]
    pub id: u32,
    /// What the call returns. It may be ten levels deep. The API server sorts its keys and rounds integers beyond 64 bits.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "crate::json::present_value")]
    #[schemars(schema_with = "any_json")]
    pub value: Option<Value>,
    /// What the call returns, as JSON text, which reaches the code exactly.
    #[serde(rename = "valueJSON", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_INLINE_REPLY_BYTES))]
    pub value_json: Option<String>,
    /// The SHA-256 of such text that was uploaded to the policy's bucket, as an input file is.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(r"^[0-9a-f]{64}$"))]
    pub sha256: Option<String>,
    /// The message of the exception that the call raises in the code.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096))]
    pub error: Option<String>,
}
