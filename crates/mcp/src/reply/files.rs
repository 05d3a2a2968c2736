//! The result of a tool that reads the workspace's files.

use rmcp::model::CallToolResult;
use sandboxrun_api::text::{excerpt, stored_len};
use serde_json::{Value, json};

use super::notice::NOTICE;

/// Limit: The text or the names in the reply of one of MCP's file tools.
pub const MAX_REPLY: usize = 48 << 10;

pub struct FileReply<'a> {
    pub workspace: &'a str,
    pub truncated: bool,
    /// The notes are the platform's own words.
    pub notes: Vec<String>,
    /// Everything that the code may have written goes here, names included.
    pub untrusted: Value,
}

impl FileReply<'_> {
    pub fn into_fields(self) -> Value {
        let Self { workspace, truncated, notes, untrusted } = self;
        let mut fields =
            json!({"workspace": workspace, "truncated": truncated, "notice": NOTICE, "untrusted": untrusted});
        if !notes.is_empty() {
            fields["notes"] = notes.into();
        }
        fields
    }

    pub fn into_result(self) -> CallToolResult {
        CallToolResult::structured(self.into_fields())
    }
}

/// Gives the first of `items` that fit in a reply, and whether any were left out.
pub fn first_that_fit(items: impl Iterator<Item = String>) -> (Vec<String>, bool) {
    let mut kept = Vec::new();
    let mut size = 0;
    for item in items {
        // In a JSON array, each item also takes two quotes and a comma.
        size += stored_len(&item) + 3;
        if size > MAX_REPLY {
            if kept.is_empty() {
                kept.push(excerpt(&item, MAX_REPLY / 6));
            }
            return (kept, true);
        }
        kept.push(item);
    }
    (kept, false)
}
