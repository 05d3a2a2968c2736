//! The labels and annotations that only the service puts on objects.

/// This label holds the tag of an object's caller, so that lists and watches can select by it.
pub const OWNER: &str = "sandboxrun.dev/owner";
/// This label stands for the MCP call that waits for a run.
pub const MCP_CALL: &str = "sandboxrun.dev/mcp-call";
/// This annotation holds the hash of the spec as it was asked for, by which a repeated request is known.
pub const REQUEST_HASH: &str = "sandboxrun.dev/request";
