//! Reads JSON that a user or a run's code wrote.
//!
//! serde_json takes an object whose first key is [`RESERVED_KEY`] for JSON text in a wrapper. It then gives another value
//! than was written, or fails, and one such object would break a whole list or watch.

use serde::Deserializer;
use serde::de::Error;
use serde_json::Value;

pub const RESERVED_KEY: &str = "$serde_json::private::RawValue";

/// Reads a value in which every key is only a key. Use it with `deserialize_with`.
pub fn value<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    serde_transcode::transcode(deserializer, serde_json::value::Serializer).map_err(D::Error::custom)
}

/// Works like [`value`], for a field that may be absent. A null is a value.
pub fn present_value<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    value(deserializer).map(Some)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::SandboxRun;

    #[test]
    fn a_run_that_holds_the_reserved_key_is_read_as_it_was_written() {
        for inner in [json!("[1]"), json!("no JSON"), json!(7)] {
            let odd = json!({"in": {RESERVED_KEY: inner}});
            let stored = json!({
                "metadata": {},
                "spec": {"runtime": "python", "replies": [{"id": 1, "value": odd}]},
                "status": {"result": odd, "calls": [{"id": 1, "tool": "t", "arguments": odd, "argumentsJSON": ""}]},
            });
            let read = json!(serde_json::from_str::<SandboxRun>(&stored.to_string()).unwrap());
            for place in ["/spec/replies/0/value", "/status/result", "/status/calls/0/arguments"] {
                assert_eq!(read.pointer(place), Some(&odd), "{place}");
            }
        }
    }
}
